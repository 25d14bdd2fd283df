package users

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

func TestMain(m *testing.M) {
	// A quick run that is the same each time. The command line can ask for others, and for more.
	for name, value := range map[string]string{"seed": "1", "checks": "3", "steps": "100", "nofailfile": "true"} {
		_ = flag.Set("rapid."+name, value) // rapid defines them all
	}
	os.Exit(m.Run())
}

func TestDirectoryAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		m := newMachine(t, rt)
		rt.Repeat(map[string]func(*rapid.T){
			"": m.check, "add": m.add, "change": m.change, "extend": m.extend, "reset quota": m.resetQuota, "remove": m.remove,
			"import": m.importOne, "edit file": m.editFile, "traffic": m.traffic, "traffic for all": m.trafficForAll, "hang up": m.hangUp,
			"clock ahead": m.clockAhead, "clock back": m.clockBack, "read bills": m.readBills, "cancel": m.cancel,
			"pack": m.pack, "restart": m.restart, "upgrade": m.upgrade, "back up and restore": m.backUpAndRestore,
		})
		m.readBills(rt)
	})
}

// machine is a Directory and its model.
type machine struct {
	*Directory
	test    *testing.T
	t       *rapid.T
	dir     string
	wall    *clock
	model   map[string]*modelAccount
	held    []heldConn
	secrets int
	days    []time.Time // on which the clock has been
}

type heldConn struct {
	*conn
	user record.User
}

func newMachine(test *testing.T, t *rapid.T) *machine {
	m := &machine{test: test, t: t, dir: test.TempDir(), wall: clockAt(test, "2030-01-30 12:00:00"), model: map[string]*modelAccount{}}
	for _, name := range modelNames {
		m.model[name] = &modelAccount{}
	}
	m.must(os.Mkdir(m.path("store"), 0o700))
	m.open()
	t.Cleanup(func() {
		if m.Directory != nil {
			m.close()
		}
		m.must(os.RemoveAll(m.dir)) // now, since each store reserves room and a long run has thousands
	})
	return m
}

func (m *machine) path(names ...string) string { return filepath.Join(m.dir, filepath.Join(names...)) }

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// sources reads the model's file as it is now.
func (m *machine) sources() files.Sources {
	var users []record.User
	for _, name := range listedNames {
		if u := m.model[name].listed; u != nil {
			users = append(users, *u)
		}
	}
	return files.Sources{
		Files: []string{"config.py"},
		Load:  func(string) ([]byte, error) { return nil, nil },
		Parse: func(context.Context, string, []byte) (files.File, error) {
			return files.File{Users: slices.Clone(users)}, nil
		},
	}
}

func (m *machine) open() {
	d, err := Open(Options{Path: m.path("store", "users.db"), Sources: m.sources(), now: m.wall.now})
	m.must(err)
	d.Start()
	m.Directory = d
}

func (m *machine) close() {
	m.hangUp(m.t)
	d := m.Directory
	m.Directory = nil
	m.must(d.Close())
}

// await is for what the directory does by itself: following another process, and the clock.
func (m *machine) await(what, want string, get func() string) {
	m.t.Helper()
	deadline := time.Now().Add(15 * time.Second)
	for got := get(); got != want; got = get() {
		if time.Now().After(deadline) {
			m.t.Fatalf("%s at %v:\n%s\nbut the model has:\n%s", what, m.wall.now(), got, want)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func userLine(u *record.User, status reason.Reason, used int64) string {
	return fmt.Sprintf("%s: %v, secret %.6s, expires %d, used %d of %d, %d connections\n",
		u.Name, status, u.Secret.Hex(), u.Expires, used, bound(u.Quota), bound(u.MaxConns))
}

// check compares every user, and sees that exactly those connections are cut which the model no longer allows.
func (m *machine) check(t *rapid.T) {
	var want strings.Builder
	for _, name := range modelNames {
		a := m.model[name]
		if u := a.user(); u != nil {
			want.WriteString(userLine(u, a.status(m.wall.now()), a.used))
			a.lastSecret = u.Secret
		}
		a.conns = 0
	}
	m.await("the users", want.String(), func() string {
		var got strings.Builder
		for v := range m.All() {
			got.WriteString(userLine(&v.User, v.Status, v.Used))
		}
		return got.String()
	})
	var kept []heldConn
	for _, c := range m.held {
		a := m.model[c.user.Name]
		stays := a.admits(m.wall.now()) && a.user().Secret == c.user.Secret
		m.await("a connection of "+c.user.Name+" stays", fmt.Sprint(stays), func() string { return fmt.Sprint(c.why() == reason.None) })
		if stays {
			kept = append(kept, c)
			a.conns++
		} else {
			c.Release()
		}
	}
	m.held = kept
}

func (m *machine) readBills(*rapid.T) {
	want, got := map[string]int64{}, map[string]int64{}
	rows, err := m.Usage(m.test.Context(), store.Query{ByUser: true})
	m.must(err)
	for _, row := range rows {
		got[row.Name] += row.Bytes()
	}
	for name, a := range m.model {
		if a.billed > 0 {
			want[name] = a.billed
		}
	}
	if !maps.Equal(got, want) {
		m.t.Fatalf("the history has %v, but the model has %v", got, want)
	}
}

func (m *machine) traffic(t *rapid.T) {
	m.connect(t, rapid.SampledFrom(modelNames).Draw(t, "name"))
}

func (m *machine) trafficForAll(t *rapid.T) {
	for _, name := range modelNames {
		m.connect(t, name)
	}
}

// connect tries the name's latest secret. A client who gets in moves what they are allowed, and may stay.
func (m *machine) connect(t *rapid.T, name string) {
	a, c := m.model[name], new(conn)
	account := m.BySecret(a.lastSecret)
	admitted := account != nil && account.Admit(&c.Lease, home, a.lastSecret, c) == reason.None
	if want := a.admits(m.wall.now()); admitted != want {
		t.Fatalf("%s: admitted is %v, but the model has %v", name, admitted, want)
	}
	if !admitted {
		return
	}
	m.held = append(m.held, heldConn{c, *a.user()})
	a.conns++
	size := rapid.IntRange(1, 4000).Draw(t, "bytes")
	n, _ := c.Allow(false, size)
	if want := min(int64(size), a.room()); int64(n) != want {
		t.Fatalf("%s may move %d of %d bytes, but the model has %d", name, n, size, want)
	}
	c.Spend(false, n)
	a.bill(int64(n))
	if rapid.Bool().Draw(t, "leaves") {
		c.Release()
		m.held = m.held[:len(m.held)-1]
	}
}

func (m *machine) hangUp(*rapid.T) {
	for _, c := range m.held {
		c.Release()
	}
	m.held = nil
}

func (m *machine) pack(*rapid.T) {
	m.must(m.Flush())
	m.table.accounts.minute.Add(idleMinutes)
	m.packIdle(m.test.Context())
}

func (m *machine) restart(*rapid.T) {
	m.close()
	m.open()
}

// upgrade starts a successor beside the directory, which still has clients and usage that it has not saved.
func (m *machine) upgrade(t *rapid.T) {
	old := m.Directory
	m.open()
	m.hangUp(t)
	m.must(old.Close())
	m.MoveEnded()
}

func (m *machine) backUpAndRestore(*rapid.T) {
	backup := m.path("backup.db")
	m.must(m.Flush())
	m.must(m.Store().Backup(m.test.Context(), backup))
	m.close()
	m.must(os.RemoveAll(m.path("store")))
	m.must(os.Mkdir(m.path("store"), 0o700))
	_, err := store.Restore(backup, m.path("store", "users.db"), func(*store.User) bool { return true })
	m.must(err)
	m.open()
}

var clockJumps = []time.Duration{time.Minute, 7 * time.Hour, 24 * time.Hour, 31 * 24 * time.Hour, 365 * 24 * time.Hour}

func (m *machine) clockAhead(t *rapid.T) { m.jump(rapid.SampledFrom(clockJumps).Draw(t, "by")) }
func (m *machine) clockBack(t *rapid.T)  { m.jump(-rapid.SampledFrom(clockJumps).Draw(t, "by")) }

// jump moves the clock. A later period that is new starts a quota afresh, whatever went before. In an earlier
// one, or one that has been seen, nobody can tell which clock was right: then no more may count than was moved.
func (m *machine) jump(by time.Duration) {
	from := m.wall.now()
	to := from.Add(by)
	m.days = append(m.days, from)
	m.wall.Store(&to)
	m.must(m.Flush()) // as it would within seconds, which saves when the jump was noticed
	for name, a := range m.model {
		start := modelPeriods[name].Start(to)
		seen := slices.ContainsFunc(m.days, func(day time.Time) bool { return modelPeriods[name].Start(day) == start })
		v, err := m.View(name)
		switch {
		case err != nil || start == modelPeriods[name].Start(from):
		case by > 0 && !seen:
			a.used = 0
		case v.Used > a.sinceReset:
			m.t.Fatalf("%s has used %d bytes, of %d since the last reset", name, v.Used, a.sinceReset)
		default:
			a.used = v.Used
		}
	}
}
