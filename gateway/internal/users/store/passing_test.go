package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"mmgate/gateway/internal/users/record"
)

func TestCancelledReadsDoNotDamageTheStore(t *testing.T) {
	t.Parallel()
	s, err := Open(closed(t))
	check(t, err)
	defer s.Close()
	_, err = s.Write(func(tx *Tx) error {
		for i := range 1000 {
			tx.AddUsage(&Usage{Day: 1, Name: fmt.Sprint(i), Traffic: Traffic{Up: 1}})
		}
		return nil
	})
	check(t, err)
	start := time.Now()
	_, err = s.Usage(t.Context(), Query{ByUser: true})
	check(t, err)
	const steps = 60
	whole, backup := time.Since(start), filepath.Join(t.TempDir(), "backup")
	for i := range steps {
		ctx, cancel := context.WithTimeout(t.Context(), whole*time.Duration(i)/steps)
		_, reporting := s.Usage(ctx, Query{ByUser: true})
		_, _, sending := s.Outbox(ctx, 0, 1000, false)
		if err := errors.Join(reporting, sending, s.Backup(ctx, backup)); errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
		cancel()
		_, err := s.Changes(0)
		check(t, err)
	}
	check(t, bill(s, "ann"))
}

func TestALockedStoreWorksOnceItIsFree(t *testing.T) {
	t.Parallel()
	path := closed(t)
	shell, err := connect(path, readWrite)
	check(t, err)
	defer shell.Close()
	lock, err := shell.BeginTx(t.Context(), nil)
	check(t, err)

	s, err := Open(path)
	check(t, err)
	defer s.Close()
	_, err = s.writer.ExecContext(t.Context(), "PRAGMA busy_timeout = 1")
	check(t, err)
	if err := bill(s, "ann"); !errors.Is(err, ErrBusy) {
		t.Errorf("got %v", err)
	}
	check(t, lock.Rollback())
	check(t, bill(s, "ann"))
}

func TestOnlyTheLatestReceiptsAreKept(t *testing.T) {
	t.Parallel()
	s, err := Open(closed(t))
	check(t, err)
	defer s.Close()
	_, err = s.Write(func(tx *Tx) error {
		tx.PutReceipt(Receipt{Key: []byte("oldest"), Request: []byte{1}})
		tx.PutReceipt(Receipt{Key: []byte("old"), Request: []byte{1}})
		tx.exec("INSERT INTO receipts VALUES (?, 'many later', '', '')", MaxReceipts)
		tx.PutReceipt(Receipt{Key: []byte("new"), Request: []byte{1}})
		return nil
	})
	check(t, err)
	for key, want := range map[string]bool{"oldest": false, "old": true, "new": true} {
		if r, err := s.Receipt([]byte(key)); err != nil || (r != nil) != want {
			t.Errorf("the receipt %q is %v: %v", key, r, err)
		}
	}
}

func TestANoteIsKeptBesideALaterReleasesSettings(t *testing.T) {
	t.Parallel()
	path := closed(t)
	s, err := Open(path)
	check(t, err)
	want := User{User: record.User{Name: "ann", Note: "\"Аня\"\n<b>\x00"}, Layer: Own, Extra: `{"later":[1]}`}
	_, err = s.Write(func(tx *Tx) error {
		tx.PutUser(&want)
		return nil
	})
	check(t, errors.Join(err, s.Close()))
	if got := everything(t, path).Users[0]; got != want {
		t.Errorf("read %+v", got)
	}
}
