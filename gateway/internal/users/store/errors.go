package store

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// The failures that callers tell apart. Each text ends with the fix.
var (
	ErrDamaged = errors.New("the file is damaged and is left as it is; stop the gateway and run mmgate restore with a backup, " +
		"or move the file away to start with no users")
	ErrNewer = errors.New("a later release of mmgate wrote it, and it is left as it is; run that release, or restore an older backup")
	ErrFull  = errors.New("the disk is full or failing; free some space")
	ErrBusy  = errors.New("another program has kept it locked for 10 s; close that program, such as an sqlite3 shell, and try again")
	ErrInUse = errors.New("a gateway has it open; stop the gateway first")
	errGone  = errors.New("the file was removed or replaced while in use; save the users with mmgate user export, then restart the gateway")
)

// explain names the file and the fix. It also makes damage stick, so that no later write can add to it.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	err = explain(s.path, err)
	if errors.Is(err, ErrDamaged) {
		s.damage.CompareAndSwap(nil, &err)
	}
	return err
}

func explain(path string, err error) error {
	code := 0
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		code = e.Code() & 0xff
	}
	switch {
	case code == sqlite3.SQLITE_CORRUPT, code == sqlite3.SQLITE_NOTADB:
		return fmt.Errorf("store %s: %w: %w", path, err, ErrDamaged)
	case code == sqlite3.SQLITE_FULL, code == sqlite3.SQLITE_IOERR, errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fmt.Errorf("store %s: %w: %w", path, err, ErrFull)
	case code == sqlite3.SQLITE_BUSY:
		return fmt.Errorf("store %s: %w: %w", path, err, ErrBusy)
	case code == sqlite3.SQLITE_READONLY, errors.Is(err, unix.EACCES):
		return fmt.Errorf("store %s: %w; run as the user that owns state_dir", path, err)
	}
	return fmt.Errorf("store %s: %w", path, err)
}
