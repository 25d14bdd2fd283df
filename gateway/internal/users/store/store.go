// Package store keeps users and their usage in one SQLite file.
//
// Several processes may have the file open at once. Each follows the others by
// asking for the rows written since the revision that it last saw.
package store

import (
	"context"
	"database/sql"
	_ "embed" // for the schema
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
)

// Version is the schema that this release reads and writes.
const Version = 1

const (
	applicationID = 0x6d6d6774 // "mmgt"

	// Open checks every page of a file up to this size. A larger one would delay
	// the start, and its damage is found when a query meets it.
	checkAtOpen = 8 << 20

	readOnly  = "mode=ro&_pragma=busy_timeout(10000)"
	readWrite = "mode=rw&_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=synchronous(FULL)" +
		"&_pragma=journal_size_limit(16777216)&_pragma=temp_store(MEMORY)"
)

//go:embed schema.sql
var schema string

//go:embed additions.sql
var additions string

// Store is an open store. Its methods may be called from any goroutine.
type Store struct {
	path   string
	file   fs.FileInfo // to notice when path stops leading to it
	lock   *os.File
	writer *sql.DB // one connection
	reader *sql.DB
	damage atomic.Pointer[error]

	full, keepsReserve atomic.Bool // see reserve.go

	head, usersOf, totalsOf *sql.Stmt
}

// Open opens the store at path, creating it if there is no file. It writes
// nothing to a file that is damaged, foreign or newer.
func Open(path string) (*Store, error) {
	for full := false; ; full = true {
		s := &Store{path: path}
		s.full.Store(full)
		err := s.open()
		if err == nil {
			return s, nil
		}
		_ = s.Close() // the first error is the one to report
		err = explain(path, err)
		if !errors.Is(err, ErrFull) {
			return nil, err
		}
		if released := s.releaseStep(opening); !released {
			return nil, err
		}
	}
}

func (s *Store) open() (err error) {
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	if s.lock, err = lockShared(s.path); err != nil {
		return err
	}
	if s.file, err = os.Stat(s.path); errors.Is(err, fs.ErrNotExist) {
		if err := create(s.path); err != nil {
			return err
		}
		s.file, err = os.Stat(s.path)
	}
	if err != nil {
		return err
	}
	if s.reader, err = connect(s.path, readOnly); err != nil {
		return err
	}
	if err := inspect(s.reader, s.file.Size() <= checkAtOpen); err != nil {
		return err
	}
	for stmt, text := range map[**sql.Stmt]string{
		&s.head:     "SELECT rev FROM meta",
		&s.usersOf:  "SELECT " + userColumns + " FROM users WHERE name = ?",
		&s.totalsOf: "SELECT " + totalsColumns + " FROM totals WHERE name = ?",
	} {
		if *stmt, err = s.reader.PrepareContext(context.Background(), text); err != nil {
			return err
		}
	}
	if s.writer, err = connect(s.path, readWrite); err != nil {
		return err
	}
	s.writer.SetMaxOpenConns(1)
	// This also connects now, since descriptors may have run out by the first write.
	_, err = s.writer.ExecContext(context.Background(), additions)
	return err
}

func connect(path, query string) (*sql.DB, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: abs, RawQuery: query}).String())
}

func checkNoLogIsLeft(path string) error {
	if wal, err := os.Stat(path + "-wal"); err == nil && wal.Size() > 0 {
		if _, err := os.Stat(path); err != nil { // or another process has just made both
			return fmt.Errorf("it is missing, but its log %s-wal is there; put the file back, or move the log away to start with no users", path)
		}
	}
	return nil
}

// create puts a whole new store at path in one step. An empty file there is
// therefore damage, and never mistaken for a first start.
func create(path string) error {
	if err := checkNoLogIsLeft(path); err != nil {
		return err
	}
	temp, err := tempBeside(path)
	if err != nil {
		return err
	}
	defer removeWithLogs(temp)
	if err := execute(temp, "BEGIN;"+schema+additions+"COMMIT; PRAGMA journal_mode = WAL"); err != nil {
		return err
	}
	if err := os.Link(temp, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncPath(filepath.Dir(path))
}

// execute runs a script on a file that nobody else has open.
func execute(path, script string, args ...any) error {
	db, err := connect(path, readWrite)
	if err != nil {
		return err
	}
	_, err = db.ExecContext(context.Background(), script, args...)
	return errors.Join(err, db.Close())
}

// inspect reports whether db is a store that this release may use.
func inspect(db *sql.DB, everyPage bool) error {
	ctx := context.Background()
	var id, version int
	err := db.QueryRowContext(ctx, "SELECT * FROM pragma_application_id, pragma_user_version").Scan(&id, &version)
	switch {
	case err != nil:
		return err
	case id != applicationID || version < 1:
		return fmt.Errorf("it is empty, or not an mmgate store: %w", ErrDamaged)
	case version > Version:
		return fmt.Errorf("it has schema version %d and this release reads up to %d: %w", version, Version, ErrNewer)
	case !everyPage:
		return nil
	}
	var verdict string
	if err := db.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&verdict); err != nil {
		return err
	}
	if verdict != "ok" {
		return fmt.Errorf("%q: %w", verdict, ErrDamaged)
	}
	return nil
}

// Check reads every page of the store at path, and changes nothing.
func Check(path string) error {
	if _, err := os.Stat(path); err != nil {
		return explain(path, err)
	}
	if err := inspectFile(path, true); err != nil {
		return explain(path, err)
	}
	return nil
}

// Path returns the file's name.
func (s *Store) Path() string { return s.path }

// Close closes the store, and so ends this process's claim to be alive.
func (s *Store) Close() error {
	// The last connection to close folds the log into the file, unless it is read-only.
	order := []*sql.DB{s.reader, s.writer}
	if s.damage.Load() != nil {
		order = []*sql.DB{s.writer, s.reader}
	}
	var errs []error
	for _, db := range order {
		if db != nil {
			errs = append(errs, db.Close())
		}
	}
	if s.keepsReserve.Load() {
		s.reclaimLog()
	}
	if s.lock != nil {
		errs = append(errs, s.lock.Close())
	}
	return errors.Join(errs...)
}
