// Package install tests "mmgate init --start", and "make install" and the files of "make release",
// built from a fresh clone.
package install
