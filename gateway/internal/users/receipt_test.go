package users

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"
	"time"

	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// memoryFleet stands for Redis: a log of rows, whose length is the mark.
type memoryFleet struct {
	log       []store.User
	afterStep func() error // its error is the answer to a proposal that was stored
}

type memoryEdge struct {
	*memoryFleet
	dir testDir
}

func (f *memoryFleet) join(d testDir) { d.replica.SetFleet(memoryEdge{f, d}) }

func (e memoryEdge) CatchUp(context.Context) (int64, error) {
	return int64(len(e.log)), e.dir.replica.Merge(slices.Clone(e.log), nil, false)
}

func (e memoryEdge) Propose(_ context.Context, mark int64, rows []store.User) (int64, error) {
	if mark != int64(len(e.log)) {
		return 0, ErrStale
	}
	e.log = append(e.log, rows...)
	mark = int64(len(e.log))
	if after := e.afterStep; after != nil {
		e.afterStep = nil
		return mark, after()
	}
	return mark, nil
}

func pickAll(all iter.Seq[View]) (names []string, _ error) {
	for v := range all {
		names = append(names, v.Name)
	}
	return names, nil
}

func keyed(t *testing.T, key string, request byte) context.Context {
	return WithReceipt(t.Context(), &Receipt{Key: key, Request: [32]byte{request}})
}

const farOff = 1 << 36

var renewal = Patch{Extend: time.Hour, ResetQuota: true}

func TestARetryRenewsOnceAcrossProcessesAndRestarts(t *testing.T) {
	t.Parallel()
	opts := Options{Path: storePath(t)}
	first, second := serve(t, opts), serve(t, opts)
	first.add("ann", func(u *record.User) { u.Expires = farOff })
	renewal := renewal
	renewal.IfMatch = first.Revision()
	renew := func(d testDir) {
		t.Helper()
		n, err := d.PatchMany(keyed(t, "k", 1), pickAll, renewal)
		if v := d.view("ann"); err != nil || n != 1 || v.Expires != farOff+3600 {
			t.Fatalf("renewed %d users, by %d s: %v", n, v.Expires-farOff, err)
		}
	}
	renew(first)
	first.move("ann", "", 9, 0)
	renew(second)
	first.close()
	second.close()
	d := open(t, Options{Path: opts.Path, Offline: true})
	renew(d)
	d.wantUsed("ann", 9)
	wantKind(t, d.Delete(keyed(t, "k", 2), "ann", ""), ErrKeyReused, "new key")

	// A refusal leaves the key free.
	wantKind(t, d.Delete(keyed(t, "other", 3), "bob", ""), ErrNotFound, "bob")
	check(t, d.Delete(keyed(t, "other", 4), "ann", ""))
	check(t, d.Delete(keyed(t, "other", 4), "ann", ""))
}

func TestARetryRenewsOnceInAFleet(t *testing.T) {
	t.Parallel()
	fleet, here, there := new(memoryFleet), serve(t, Options{}), serve(t, Options{})
	fleet.join(here)
	fleet.join(there)
	here.add("ann", func(u *record.User) { u.Expires = farOff })
	here.move("ann", "", 9, 0)
	fleet.afterStep = func() error { return errors.New("no answer") }
	_, err := here.Patch(keyed(t, "k", 1), "ann", renewal)
	wantKind(t, err, ErrFleet, "did not confirm")
	for _, d := range []testDir{here, there} {
		if v, err := d.Patch(keyed(t, "k", 1), "ann", renewal); err != nil || v.Expires != farOff+3600 || v.Used != 0 {
			t.Errorf("renewed by %d s, with %d used: %v", v.Expires-farOff, v.Used, err)
		}
	}
	check(t, here.Delete(keyed(t, "rm", 2), "ann", ""))
	check(t, there.Delete(keyed(t, "rm", 2), "ann", ""))
}

func TestAChangeOfManyHappensOnceWhenAnotherEdgeCutsIn(t *testing.T) {
	t.Parallel()
	fleet, d := new(memoryFleet), serve(t, Options{})
	fleet.join(d)
	users := manyUsers(proposalSize + 1)
	for i := range users {
		users[i].Expires = farOff
	}
	_, err := d.Import(t.Context(), users, false, "")
	check(t, err)
	fleet.afterStep = func() error {
		fleet.log = append(fleet.log, store.User{User: user("newcomer"), Layer: store.Shared, Version: 1})
		return nil
	}
	_, err = d.PatchMany(t.Context(), pickAll, Patch{Extend: time.Hour})
	check(t, err)
	for _, u := range users {
		if got := d.view(u.Name).Expires - farOff; got != 3600 {
			t.Fatalf("%s was extended by %d s", u.Name, got)
		}
	}
}

func TestAChangeOfManyIsAllOrNothing(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{Sources: listFiles(writeFile(t, tempFile(t), "zoe."))})
	d.add("ann", nil)
	revision := d.Revision()
	_, err := d.DeleteMany(t.Context(), pickAll, "")
	wantKind(t, err, ErrFileOwned, "zoe")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	wantKind(t, d.Delete(cancelled, "ann", ""), context.Canceled, "nothing was changed")
	if d.Revision() != revision || d.StoreHealth() != nil {
		t.Errorf("the users are %q, and the store's health is %v", d.names(), d.StoreHealth())
	}
}
