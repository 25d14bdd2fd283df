// Package install tests "make install" and the Debian packages, built from a fresh clone.
package install
