// Package store tests that users and their usage outlast changes of source, full
// disks and changes of release.
package store
