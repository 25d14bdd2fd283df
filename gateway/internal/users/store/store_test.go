package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"mmgate/gateway/internal/users/record"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func content(t *testing.T, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	check(t, err)
	return b
}

// bill adds the user and their totals in one transaction.
func bill(s *Store, name string) error {
	_, err := s.Write(func(tx *Tx) error {
		tx.PutUser(&User{User: record.User{Name: name}, Layer: Own})
		tx.PutTotals(&Totals{Name: name, Slot: tx.Origin(), Mine: true})
		return nil
	})
	return err
}

// closed returns the path of a store that has the users.
func closed(t *testing.T, names ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "users.db")
	s, err := Open(path)
	check(t, err)
	for _, name := range names {
		check(t, bill(s, name))
	}
	check(t, s.Close())
	return path
}

func everything(t *testing.T, path string) *Changes {
	t.Helper()
	s, err := Open(path)
	check(t, err)
	defer s.Close()
	c, err := s.Changes(Everything)
	check(t, err)
	return c
}

func keepAll(*User) bool { return true }

func TestADamagedStoreIsRefusedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	good := content(t, closed(t, "ann"))
	const page = 4096
	for name, bad := range map[string][]byte{
		"empty":      {},
		"text":       []byte("USERS = {}\n"),
		"cut short":  good[:len(good)/2],
		"no header":  append(make([]byte, page), good[page:]...),
		"a bad page": bytes.Join([][]byte{good[:3*page], bytes.Repeat([]byte{0xff}, page), good[4*page:]}, nil),
	} {
		path := filepath.Join(t.TempDir(), "users.db")
		check(t, os.WriteFile(path, bad, 0o600))
		if _, err := Open(path); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", name, err)
		}
		if _, err := Restore(path, filepath.Join(t.TempDir(), "users.db"), keepAll); err == nil {
			t.Errorf("%s: restored", name)
		}
		if !bytes.Equal(content(t, path), bad) {
			t.Errorf("%s: the file was changed", name)
		}

		kept, err := Restore(closed(t, "bob"), path, keepAll)
		check(t, err)
		if !bytes.Equal(content(t, kept), bad) || everything(t, path).Users[0].Name != "bob" {
			t.Errorf("%s: a restore did not keep the old file, or bring the new", name)
		}
	}
}

func TestANewerStoreIsRefusedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	newer, ours := closed(t, "ann"), closed(t, "bob")
	check(t, execute(newer, fmt.Sprint("PRAGMA user_version = ", Version+1)))
	before := content(t, newer)
	_, opening := Open(newer)
	_, from := Restore(newer, ours, keepAll)
	_, over := Restore(ours, newer, keepAll)
	for _, err := range []error{opening, from, over} {
		if !errors.Is(err, ErrNewer) {
			t.Errorf("got %v", err)
		}
	}
	if !bytes.Equal(content(t, newer), before) || everything(t, ours).Users[0].Name != "bob" {
		t.Error("a file was changed")
	}
}

func TestALogWithoutItsStoreIsNoFirstStart(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "users.db")
	check(t, os.WriteFile(path+"-wal", []byte("frames"), 0o600))
	if _, err := Open(path); err == nil || string(content(t, path+"-wal")) != "frames" {
		t.Errorf("got %v", err)
	}
}

func TestABackupDuringWritesIsConsistentAndPrivate(t *testing.T) {
	t.Parallel()
	path, backup := closed(t, "ann"), filepath.Join(t.TempDir(), "a backup?.db")
	s, err := Open(path)
	check(t, err)
	defer s.Close()
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		for i := range 100 {
			if err := bill(s, fmt.Sprint(i)); err != nil {
				t.Error(err)
			}
		}
	})
	for range 3 { // each replaces the last
		check(t, s.Backup(t.Context(), backup))
		restored := filepath.Join(t.TempDir(), "state", "users.db")
		_, err := Restore(backup, restored, keepAll)
		check(t, err)
		if c := everything(t, restored); len(c.Users) == 0 || len(c.Users) != len(c.Totals) {
			t.Errorf("%d users with %d totals", len(c.Users), len(c.Totals))
		}
		for _, file := range []string{path, path + "-wal", backup, restored} {
			if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
				t.Errorf("%s: %v, %v", file, info, err)
			}
		}
	}
	if _, err := Restore(backup, path, keepAll); !errors.Is(err, ErrInUse) {
		t.Errorf("a restore over an open store got %v", err)
	}
	for _, precious := range []string{path, closed(t), filepath.Dir(path)} {
		if err := s.Backup(t.Context(), precious); err == nil || !strings.Contains(err.Error(), "is not a backup") {
			t.Errorf("a backup over %s got %v", precious, err)
		}
	}
}
