package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Backup writes a consistent copy of the store to one file, while others go on
// writing. It replaces an earlier backup at that path, and no other file.
func (s *Store) Backup(ctx context.Context, to string) error {
	if old, err := os.Stat(to); err == nil {
		if os.SameFile(old, s.file) || !old.Mode().IsRegular() || old.Size() > 0 && !isBackup(to) {
			return fmt.Errorf("%s exists and is not a backup; choose another name", to)
		}
	}
	temp, err := tempBeside(to)
	if err != nil {
		return fmt.Errorf("write the backup %s: %w", to, err)
	}
	defer removeWithLogs(temp)
	if _, err := s.reader.ExecContext(ctx, "VACUUM INTO ?", temp); err != nil {
		return fmt.Errorf("copy to %s: %w", to, s.explain(err))
	}
	if err := execute(temp, "DELETE FROM processes; DELETE FROM presence; REPLACE INTO notes VALUES ('backup', datetime())"); err != nil {
		return explain(to, err)
	}
	return publish(temp, to)
}

func isBackup(path string) bool {
	db, err := connect(path, readOnly)
	if err != nil {
		return false
	}
	defer func() { _ = db.Close() }() // it wrote nothing
	return inspect(db, false) == nil &&
		db.QueryRowContext(context.Background(), "SELECT value FROM notes WHERE key = 'backup'").Scan(new(string)) == nil
}

func publish(temp, path string) error {
	if err := syncPath(temp); err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	return syncPath(filepath.Dir(path))
}

// Restore makes the backup the store at path, which nobody may have open. A
// store that was there is kept under the name that is returned.
//
// File users that the new host's own sources will not list become the store's
// own, so that their links go on working. keep names those that stay listed.
func Restore(backup, path string, keep func(*User) bool) (kept string, err error) {
	if err := Check(backup); err != nil {
		if errors.Is(err, ErrDamaged) {
			return "", fmt.Errorf("%s is damaged, or is not an mmgate backup; nothing was changed", backup)
		}
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", explain(path, err)
	}
	lock, err := lockAlone(path)
	if err != nil {
		return "", explain(path, err)
	}
	defer func() { _ = lock.Close() }() // it holds no data
	if err := Check(path); errors.Is(err, ErrNewer) {
		return "", fmt.Errorf("%w; to restore over it, move it away first", err)
	}

	temp, err := tempBeside(path)
	if err != nil {
		return "", explain(path, err)
	}
	defer removeWithLogs(temp)
	if err := prepareCopy(backup, temp, keep); err != nil {
		return "", explain(path, err)
	}
	if kept, err = setAside(path); err != nil {
		return "", explain(path, err)
	}
	return kept, publish(temp, path)
}

func prepareCopy(backup, temp string, keep func(*User) bool) error {
	ctx := context.Background()
	db, err := connect(backup, readOnly)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }() // it wrote nothing
	if _, err := db.ExecContext(ctx, "VACUUM INTO ?", temp); err != nil {
		return err
	}
	all, err := (&Store{path: backup, reader: db}).changes(Everything)
	if err != nil {
		return err
	}
	if err := moveListed(temp, all.Users, keep); err != nil {
		return err
	}
	// The host that the backup came from may still be billing under the old origin.
	return execute(temp, renewOrigin+"; DELETE FROM processes; DELETE FROM presence; DELETE FROM notes WHERE key = 'backup'; PRAGMA journal_mode = WAL")
}

// moveListed makes the file users that keep rejects the own users of the store at path.
func moveListed(path string, users []User, keep func(*User) bool) (err error) {
	own := map[string]*User{}
	for i := range users {
		if u := &users[i]; u.Layer == Own && !u.Deleted {
			own[u.Name] = u
		}
	}
	s := &Store{path: path}
	if s.file, err = os.Stat(path); err != nil {
		return err
	}
	if s.writer, err = connect(path, readWrite); err != nil {
		return err
	}
	_, err = s.Write(func(tx *Tx) error {
		for i := range users {
			u := &users[i]
			if u.Layer != FromFile || u.Deleted || keep(u) {
				continue
			}
			moved := User{User: u.User, Layer: Own, Restored: true}
			if hidden := own[u.Name]; hidden != nil { // its limits were in force too, and must outlast the file's return
				moved.User, moved.Restored = u.Narrow(&hidden.User), hidden.Restored
			}
			moved.Source = ""
			tx.PutUser(&moved)
			tx.exec("DELETE FROM users WHERE name = ? AND layer = ?", u.Name, int(FromFile))
		}
		return nil
	})
	return errors.Join(err, s.Close())
}

// setAside renames the store at path, with its log, if there is one.
func setAside(path string) (string, error) {
	kept := path + ".before-restore-" + time.Now().UTC().Format("20060102-150405.000")
	found := false
	for _, suffix := range logSuffixes {
		err := os.Rename(path+suffix, kept+suffix)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		found = found || err == nil
	}
	if !found {
		return "", nil
	}
	return kept, nil
}
