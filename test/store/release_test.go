package store

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"mmgate/gateway/api"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// fixture returns a file that the first release wrote. They are never made again.
// users.json and usage.json are its API's answers about that store.
func fixture(t *testing.T, name string) string {
	b, err := os.ReadFile(filepath.Join("testdata", "first-release", name))
	lab.Check(t, err)
	return string(b)
}

// wantAnswer compares a list with the first release's, after tidy has blanked what may differ.
func wantAnswer[T any](b *testbed.Bed, path, recorded string, tidy func(*T)) {
	b.T.Helper()
	var got, want api.Envelope[[]T]
	lab.Check(b.T, json.Unmarshal([]byte(b.Call("GET", path, "")), &got))
	lab.Check(b.T, json.Unmarshal([]byte(recorded), &want))
	for _, list := range [][]T{got.Data, want.Data} {
		for i := range list {
			tidy(&list[i])
		}
	}
	if !reflect.DeepEqual(got.Data, want.Data) || got.Revision != want.Revision {
		gotText, _ := json.Marshal(got)
		b.T.Errorf("%s: got %s\nwant %s", path, gotText, recorded)
	}
}

func TestTheFirstReleasesFilesOpenWhole(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"users.db", "backup.db"} {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			b := testbed.New(t).WithTelegram()
			b.Env = []string{"TZ=UTC"}
			if from == "users.db" {
				b.Configure(testbed.Config{Tables: listsFile, Users: testbed.Secrets("alice")}.String())
				b.Write("config.py", fixture(t, "config.py"))
				lab.Check(t, os.Mkdir(b.StateDir, 0o700))
				lab.WriteFile(t, b.StateDir, "users.db", fixture(t, from))
			} else { // on a host that has neither the file nor alice
				b.Configure(testbed.Config{}.String())
				b.Cmd("restore", b.Write(from, fixture(t, from)))
			}
			lab.WriteFile(t, b.StateDir, "hints.bin", fixture(t, "hints.bin"))
			b.Start()

			wantAnswer(b, "/v1/users", fixture(t, "users.json"), func(u *api.User) {
				u.Source = ""
				if u.QuotaPeriod == "monthly" {
					u.LastReset = 0
				}
			})
			wantAnswer(b, "/v1/usage?from=2020-01-01&by=day,user,worker", fixture(t, "usage.json"), func(*api.Usage) {})
			if hints := b.Metric("mmgate_hints"); hints != 10 {
				t.Errorf("%v hints were read, want two for each of the five users who had connected and are kept", hints)
			}
			for _, name := range []string{"alice", "carol", "dave", "Иван"} {
				b.Connect(testbed.Direct, name)
			}
			b.WantRefused(testbed.Direct, "", "banned", "disabled")
			b.WantRefused(testbed.Direct, "", "spent", "quota")
		})
	}
}

func TestUpgradesBetweenReleasesLoseNothing(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	current, link := b.Binary, filepath.Join(b.Dir, "mmgate")
	previous := lab.Earlier(t)
	install := func(binary string) {
		b.Configure(testbed.Config{Tables: listsFile}.String())
		if binary != current { // the first release has no STUN
			config, err := os.ReadFile(filepath.Join(b.Dir, "mmgate.toml"))
			lab.Check(t, err)
			b.Write("mmgate.toml", strings.Replace(string(config), "stun = []\n", "", 1))
		}
		lab.Check(t, os.Symlink(binary, link+".new"))
		lab.Check(t, os.Rename(link+".new", link))
	}
	b.Binary = link
	b.Write("config.py", configPy("carol", "dave"))
	install(previous)
	b.Start()
	b.AddUser("ann", `"data_quota_bytes": 50000000000, "expiration_rfc3339": "2099-01-01T00:00:00Z"`)

	var clients sync.WaitGroup
	var done atomic.Bool
	defer clients.Wait()
	defer done.Store(true)
	conns := map[string][]*mt.Conn{}
	upgradeUnderLoad := func() {
		for _, name := range []string{"ann", "carol"} {
			c := b.Connect(testbed.Direct, name)
			conns[name] = append(conns[name], c)
			clients.Go(func() { echoUntil(t, c, &done) })
		}
		install(current)
		b.Cmd("upgrade")
	}
	dave, kept := b.Connect(testbed.Direct, "dave"), b.Connect(testbed.Direct, "ann")

	upgradeUnderLoad()
	lab.Check(t, kept.Download(4<<20)) // the first release now takes its quota in grants
	b.Cmd("user", "set", "ann", "--note", "paid in cash", "--domain", "ann.example.org")
	b.Cmd("user", "adopt")
	b.Cmd("user", "rm", "dave")
	testbed.WantCut(t, dave) // by the first process

	closed := b.Connect(testbed.Direct, "ann")
	conns["ann"] = append(conns["ann"], kept, closed)
	install(previous)
	b.Cmd("upgrade")
	testbed.WantEnd(t, closed.Conn) // the first release cannot take it
	if strings.Contains(b.Log(), "does not answer") {
		t.Error("the first release waited for this one at its start")
	}
	b.Cmd("user", "set", "ann", "--extend", "1d")
	upgradeUnderLoad()

	done.Store(true)
	clients.Wait()
	for name, all := range conns {
		var moved int64
		for _, c := range all {
			moved += testbed.WireBytes(c)
			c.Close()
		}
		lab.EventuallyEqual(t, "the used quota of "+name, moved, func() int64 { return b.User(name).Used })
	}
	if ann := b.User("ann"); ann.Note != "paid in cash" || ann.Domain == nil || ann.Expires.Day() != 2 {
		t.Errorf("ann is %+v", ann)
	}
}
