package users

import (
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"testing"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/record"
)

func TestRefusedChanges(t *testing.T) {
	t.Parallel()
	listed := user("listed")
	listed.Source = "mmgate.toml"
	d := serve(t, Options{Sources: files.Sources{Inline: []record.User{listed}}})
	stale := d.Revision()
	d.add("ann", nil)
	ctx, revision := t.Context(), d.Revision()
	second := func(_ any, err error) error { return err }
	disable := Patch{Edit: func(u *record.User) error { u.Disabled = true; return nil }}

	wantKind(t, second(d.Create(ctx, user("ann"), "")), ErrExists, `"ann"`)
	wantKind(t, second(d.Create(ctx, user("listed"), "")), ErrExists, "mmgate.toml")
	wantKind(t, second(d.Create(ctx, record.User{Name: "bob", Secret: secretOf("ann")}, "")), ErrExists, `belongs to user "ann"`)
	wantKind(t, second(d.Create(ctx, user(""), "")), ErrInvalid, "empty")
	wantKind(t, second(d.Create(ctx, user("bob"), stale)), ErrRevision, revision)
	wantKind(t, second(d.Patch(ctx, "bob", disable)), ErrNotFound, `"bob"`)
	wantKind(t, second(d.Patch(ctx, "listed", disable)), ErrFileOwned, "mmgate.toml")
	wantKind(t, d.Delete(ctx, "listed", ""), ErrFileOwned, "mmgate.toml")
	wantKind(t, second(d.Import(ctx, []record.User{user("bob"), user("bob")}, false, "")), ErrInvalid, "twice")
	wantKind(t, second(d.Import(ctx, []record.User{user("bob"), {Name: "cat", Secret: secretOf("bob")}}, false, "")), ErrExists, `"bob"`)
	wantKind(t, second(d.Import(ctx, []record.User{user("bob"), {Name: "ann", RateUp: 1}}, false, "")), ErrExists, "overwrite")
	wantKind(t, second(d.Import(ctx, []record.User{{Name: "listed", RateUp: 1}}, true, "")), ErrFileOwned, "mmgate.toml")
	if d.Revision() != revision || d.names() != "ann listed" || d.StoreError() != nil {
		t.Errorf("refusals left users %q, store error %v", d.names(), d.StoreError())
	}

	check(t, second(d.Patch(ctx, "listed", Patch{ResetQuota: true, IfMatch: revision})))
	n, err := d.Import(ctx, []record.User{{Name: "bob"}, {Name: "ann", RateUp: 1}, user("listed")}, true, revision)
	if err != nil || n != (Imported{Added: 1, Updated: 1, Unchanged: 1, NewSecrets: 1}) || d.view("ann").Secret != secretOf("ann") {
		t.Errorf("imported %+v: %v", n, err)
	}
}

func TestEverySettingAndTotalSurvivesARestart(t *testing.T) {
	t.Parallel()
	path := storePath(t)
	want := record.User{
		Name: "=Аня \"x\"\n\x1b[0m\x00'", Secret: secretOf("x"), Period: record.Monthly, Expires: 1 << 37, AdTag: record.AdTag{1, 2},
		MaxConns: record.LimitOf(3), MaxAddrs: record.LimitOf(2), Quota: record.LimitOf(1<<63 - 1), RateUp: 1 << 30, RateDown: 1 << 31,
	}
	d := serve(t, Options{Path: path})
	d.add("", func(u *record.User) { *u = want })
	d.move(want.Name, "w", 5, 7)
	revision := d.Revision()
	d.close()

	d = open(t, Options{Path: path, Offline: true})
	if v := d.view(want.Name); v.User != want || v.Used != 12 || v.Total.Up != 5 || v.Total.Connects != 1 || d.Revision() != revision {
		t.Errorf("came back as %+v", v)
	}
}

func TestANewUserOfAnOldNameHasAnUnusedQuota(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	d.add("ann", nil)
	d.move("ann", "", 100, 0)
	check(t, d.Flush())
	d.move("ann", "", 10, 0)
	check(t, d.Delete(t.Context(), "ann", ""))
	d.add("ann", func(u *record.User) { u.Secret = mtproto.Secret{} })
	d.move("ann", "", 1, 0)
	check(t, d.Flush())
	if v := d.view("ann"); v.Used != 1 || v.Total.Up != 111 || v.Secret == (mtproto.Secret{}) {
		t.Errorf("used %d of a total %d", v.Used, v.Total.Up)
	}
}

// secretSet is a SecretFeed.
type secretSet struct{ sync.Map }

func (s *secretSet) Set(secret mtproto.Secret, domain string) { s.Store(secret, domain) }
func (s *secretSet) Remove(secret mtproto.Secret)             { s.Delete(secret) }
func (s *secretSet) Load(all iter.Seq2[mtproto.Secret, string]) {
	s.Clear()
	for secret, domain := range all {
		s.Set(secret, domain)
	}
}

func manyUsers(n int) []record.User {
	users := make([]record.User, n)
	for i := range users {
		users[i] = user(fmt.Sprint("user_", i))
	}
	return users
}

func TestTheFeedHasExactlyTheUsersSecrets(t *testing.T) {
	t.Parallel()
	var feed secretSet
	d := serve(t, Options{Secrets: &feed, Sources: files.Sources{Inline: []record.User{user("listed")}}})
	agree := func(want int) {
		t.Helper()
		n := 0
		for secret := range feed.Range {
			if n++; d.BySecret(secret.(mtproto.Secret)) == nil {
				t.Fatal("the feed has a secret that is nobody's")
			}
		}
		if n != want || d.Len() != want {
			t.Fatalf("%d secrets for %d users, want %d", n, d.Len(), want)
		}
	}
	agree(1)
	d.add("ann", nil)
	d.edit("ann", func(u *record.User) { u.Secret, u.Disabled = mtproto.Secret{}, true })
	agree(2)
	check(t, d.Delete(t.Context(), "ann", ""))
	agree(1)
	commit, err := d.Prepare(files.Sources{Inline: manyUsers(replaceAbove + 1)})
	check(t, err)
	commit()
	agree(replaceAbove + 1)
}

// watchedFeed calls onNew for each secret that it is about to learn.
type watchedFeed struct {
	secretSet
	onNew func(mtproto.Secret)
}

func (f *watchedFeed) Set(secret mtproto.Secret, domain string) {
	if _, known := f.LoadOrStore(secret, domain); !known {
		f.onNew(secret)
	}
}

func TestASecretWorksBeforeItIsShown(t *testing.T) {
	t.Parallel()
	var feed watchedFeed
	d := serve(t, Options{Secrets: &feed})
	learnt := 0
	feed.onNew = func(secret mtproto.Secret) {
		learnt++
		if v, err := d.View("ann"); err == nil && v.Secret == secret {
			t.Error("the user was shown while a handshake with their secret would have failed")
		}
		if d.BySecret(secret) == nil {
			t.Error("the feed has a secret that is nobody's")
		}
	}
	d.add("ann", nil)
	d.edit("ann", func(u *record.User) { u.Secret = mtproto.Secret{1} })
	if learnt != 2 {
		t.Errorf("the feed learnt %d secrets, want 2", learnt)
	}
}

func TestASecretIsFoundWhileItsUserIsEdited(t *testing.T) {
	t.Parallel()
	d := serve(t, Options{})
	d.add("ann", nil)
	secret := secretOf("ann")
	var done atomic.Bool
	var lookups sync.WaitGroup
	defer lookups.Wait()
	defer done.Store(true)
	lookups.Go(func() {
		for !done.Load() {
			if d.BySecret(secret) == nil {
				t.Error("a handshake would have found no user")
				return
			}
		}
	})
	for i := range 300 {
		d.edit("ann", func(u *record.User) { u.RateUp = int64(i + 1) })
	}
}
