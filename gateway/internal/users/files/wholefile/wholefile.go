// Package wholefile reads a file that is rewritten again and again, at a moment
// between two rewrites. The first half of a user file may well be valid, so
// parsing cannot tell that moment.
package wholefile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Settle is how long a file must be left alone to count as whole with no other sign.
	Settle = 500 * time.Millisecond

	// patience is how long Read looks for a whole version.
	patience = 3 * Settle

	// A writer that opens the file again within this time is taken to be still at work.
	// One that never pauses for so long is believed after pauseWait.
	pause     = 20 * time.Millisecond
	pauseWait = 300 * time.Millisecond
)

// ErrUnfinished means that the file's writer is still at work.
var ErrUnfinished = errors.New("it is still being written; try again")

// Read waits until a writer closes the file or renames it into place, or until it has
// settled, and returns what load then reads. lastSize is that of the last whole version.
func Read(ctx context.Context, path string, lastSize int64, load func(path string) ([]byte, error)) ([]byte, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return load(path) // which names the cause
	}
	events, err := watch(target)
	if err != nil { // such as a folder that may not be listed; the file's times must do
		return loadUnchanged(path, load)
	}
	defer events.close()

	var shorter []byte // the last version, if it was short enough to be the start of a rebuild
	var shorterAt int  // its number among the versions
	state := unknown
	for start := time.Now(); time.Since(start) < patience && ctx.Err() == nil; {
		if state == unknown || state == writing {
			if state, _ = events.next(Settle); state == unknown { // settled, or written by another host
				return loadUnchanged(path, load)
			}
			continue
		}
		content, err := load(path)
		wait, wasRenamed, at := pause, state == renamed, events.closes
		if wasRenamed || time.Since(start) > pauseWait {
			wait = 0
		}
		var written bool
		state, written = events.next(wait)
		switch {
		case written || err != nil || len(content) == 0: // a truncation shows before its event does
		case wasRenamed || int64(len(content)) >= lastSize:
			return content, nil
		case shorter != nil && at == shorterAt+1 && !extends(content, shorter): // its writer has begun anew, so it was whole
			return shorter, nil
		default:
			shorter, shorterAt = content, at
		}
	}
	return nil, unfinished(path)
}

func extends(content, start []byte) bool {
	return len(content) > len(start) && bytes.HasPrefix(content, start)
}

func unfinished(path string) error { return fmt.Errorf("%s: %w", path, ErrUnfinished) }

// loadUnchanged loads a file that keeps still for a pause.
func loadUnchanged(path string, load func(string) ([]byte, error)) ([]byte, error) {
	before := StampOf(path)
	content, err := load(path)
	time.Sleep(pause)
	if StampOf(path) != before {
		return nil, unfinished(path)
	}
	return content, err
}

// Stamp changes whenever the file that a path leads to does.
type Stamp struct {
	Size int64

	device, inode     uint64
	modified, changed unix.Timespec
}

// StampOf returns the file's stamp, which is zero if there is no file.
func StampOf(path string) Stamp {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return Stamp{}
	}
	return Stamp{st.Size, st.Dev, st.Ino, st.Mtim, st.Ctim}
}
