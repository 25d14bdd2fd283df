package users

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
)

var (
	home = netip.MustParseAddr("192.0.2.1")
	work = netip.MustParseAddr("2001:db8::1")
	cafe = netip.MustParseAddr("192.0.2.3")
)

func secretOf(text string) mtproto.Secret {
	sum := sha256.Sum256([]byte(text))
	return mtproto.Secret(sum[:16])
}

func user(name string) record.User { return record.User{Name: name, Secret: secretOf(name)} }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantKind(t testing.TB, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want %q with %q", err, kind, text)
	}
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(60 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// testDir is a Directory with helpers that fail the test.
type testDir struct {
	*Directory
	t     testing.TB
	close func()
}

func storePath(t testing.TB) string { return filepath.Join(t.TempDir(), "users.db") }

// open opens a directory that has not started to serve.
func open(t testing.TB, opts Options) testDir {
	t.Helper()
	if opts.Path == "" {
		opts.Path = storePath(t)
	}
	d, err := Open(opts)
	check(t, err)
	closeOnce := sync.OnceFunc(func() { check(t, d.Close()) })
	t.Cleanup(closeOnce)
	return testDir{d, t, closeOnce}
}

func serve(t testing.TB, opts Options) testDir {
	t.Helper()
	d := open(t, opts)
	d.Start()
	return d
}

func (d testDir) add(name string, edit func(*record.User)) {
	d.t.Helper()
	u := user(name)
	if edit != nil {
		edit(&u)
	}
	_, err := d.Create(d.t.Context(), u, "")
	check(d.t, err)
}

func (d testDir) edit(name string, edit func(*record.User)) {
	d.t.Helper()
	_, err := d.Patch(d.t.Context(), name, Patch{Edit: func(u *record.User) error { edit(u); return nil }})
	check(d.t, err)
}

func (d testDir) view(name string) View {
	d.t.Helper()
	v, err := d.View(name)
	check(d.t, err)
	return v
}

func (d testDir) names() string {
	var names []string
	for v := range d.All() {
		names = append(names, v.Name)
	}
	return strings.Join(names, " ")
}

// conn stands for a connection.
type conn struct {
	presence.Lease
	cut atomic.Uint32
}

func (c *conn) Cut(why reason.Reason) { c.cut.Store(uint32(why)) }

func (c *conn) why() reason.Reason { return reason.Reason(c.cut.Load()) }

// drain moves bytes as fast as it may until the connection is cut, and returns how many.
func (c *conn) drain() (total int64) {
	for c.why() == reason.None {
		n, wait := c.Allow(false, 256<<10)
		if n > 0 {
			c.Spend(false, n)
			total += int64(n)
		}
		time.Sleep(wait)
	}
	return total
}

func (d testDir) try(name string, from netip.Addr) (*conn, reason.Reason) {
	d.t.Helper()
	c := new(conn)
	return c, d.ByName(name).Admit(&c.Lease, from, d.view(name).Secret, c)
}

func (d testDir) connect(name string, from netip.Addr) *conn {
	d.t.Helper()
	c, why := d.try(name, from)
	if why != reason.None {
		d.t.Fatalf("%s from %v is refused: %v", name, from, why)
	}
	return c
}

func (d testDir) refused(name string, from netip.Addr, want reason.Reason) {
	d.t.Helper()
	if _, why := d.try(name, from); why != want {
		d.t.Fatalf("%s from %v: got %v, want %v", name, from, why, want)
	}
}

// move bills one whole connection.
func (d testDir) move(name, worker string, up, down int) {
	d.t.Helper()
	c := d.connect(name, home)
	c.BillTo(worker)
	c.Spend(true, up)
	c.Spend(false, down)
	c.Release()
}

func wantCut(t testing.TB, c *conn, want reason.Reason) {
	t.Helper()
	eventually(t, "the connection is cut", func() bool { return c.why() != reason.None })
	if c.why() != want {
		t.Fatalf("cut for %v, want %v", c.why(), want)
	}
}

// clock is a wall clock that moves only when it is told to.
type clock struct{ atomic.Pointer[time.Time] }

func clockAt(t testing.TB, text string) *clock {
	c := new(clock)
	c.set(t, text)
	return c
}

func (c *clock) set(t testing.TB, text string) {
	at, err := time.Parse(time.DateTime, text)
	check(t, err)
	c.Store(&at)
}

func (c *clock) now() time.Time { return *c.Load() }

// listFiles reads files that hold names, each with an optional "=seed" for its secret, and end in a full stop.
func listFiles(paths ...string) files.Sources {
	return files.Sources{Files: paths, Load: os.ReadFile, Parse: func(_ context.Context, path string, b []byte) (f files.File, _ error) {
		text, whole := strings.CutSuffix(string(b), ".")
		if !whole {
			return f, fmt.Errorf("%s:1: cut short", path)
		}
		for word := range strings.FieldsSeq(text) {
			name, seed, ok := strings.Cut(word, "=")
			if !ok {
				seed = name
			}
			f.Users = append(f.Users, record.User{Name: name, Secret: secretOf(seed)})
		}
		f.Port = 8000 + len(f.Users)
		return f, nil
	}}
}

func writeFile(t testing.TB, path, text string) string {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Import is ImportEntries for users with no usage.
func (d testDir) Import(ctx context.Context, users []record.User, overwrite bool, ifMatch string) (Imported, error) {
	entries := make([]Entry, len(users))
	for i := range users {
		entries[i].User = users[i]
	}
	return d.ImportEntries(ctx, entries, ImportOptions{Overwrite: overwrite, IfMatch: ifMatch})
}
