package api

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// startWithFile starts a gateway whose users are in config.py.
func startWithFile(t *testing.T, text string) *bot {
	b := newBot(t, "[users]\nfiles = [\"config.py\"]")
	b.Write("config.py", text)
	b.Start()
	return b
}

func usersFile(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		fmt.Fprintf(&text, "    %q: %q,\n", name, mt.Secret(name))
	}
	return "USERS = {\n" + text.String() + "}\n"
}

func manyUsers(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("user_", i))
	}
	return names
}

func (b *bot) waitServed(name string) {
	b.t.Helper()
	lab.Eventually(b.t, name+" to be listed", func() bool { return b.do("GET", userPath(name), "").Status == 200 })
	lab.Eventually(b.t, name+" to be served", func() bool { return b.Serves(mt.Secret(name)) })
}

func TestBadFileKeepsTheLastGoodUsers(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]struct{ text, place string }{
		"empty":        {"", "config.py"},
		"half written": {usersFile("bob", "alice")[:30], "config.py:2"},
		"broken":       {usersFile("bob") + "PORT = = 1\n", "config.py:4"},
	} {
		t.Run(name, func(t *testing.T) {
			b := startWithFile(t, usersFile("alice"))
			c := b.Connect(testbed.Spliced, "alice")
			lab.Check(t, os.WriteFile(filepath.Join(b.Dir, "config.py"), []byte(bad.text), 0o600))
			b.WaitLog(bad.place)
			b.WaitMetric(1, "mmgate_user_files_failing")
			b.Signal(syscall.SIGUSR2) // as bots do
			b.WaitMetric(1, "mmgate_reloads_total")
			if warnings := b.must("GET", "/v1/health", "").Warnings; !strings.Contains(fmt.Sprint(warnings), "config.py") {
				t.Errorf("health warns of %q, want the file", warnings)
			}
			lab.Check(t, c.Echo(100))
			b.Connect(testbed.Direct, "alice")
			equal(t, "users", b.Metric("mmgate_users"), 1)
			equal(t, "the all-zero secret is served", b.Serves(strings.Repeat("0", 32)), false)

			b.Write("config.py", usersFile("bob"))
			testbed.WantCut(t, c)
			b.waitServed("bob")
			b.WaitMetric(0, "mmgate_user_files_failing")
		})
	}
}

func TestFileIsNoticedHoweverItIsReplaced(t *testing.T) {
	b := startWithFile(t, usersFile("first"))
	path, elsewhere := filepath.Join(b.Dir, "config.py"), lab.Dir(t)
	linkTo := func(target string) {
		lab.Check(t, os.Symlink(target, path+".new"))
		lab.Check(t, os.Rename(path+".new", path))
	}
	b.Write("config.py", usersFile("renamed"))
	b.waitServed("renamed")
	linkTo(lab.WriteFile(t, elsewhere, "a.py", usersFile("linked")))
	b.waitServed("linked")
	lab.WriteFile(t, elsewhere, "a.py", usersFile("behind the link"))
	b.waitServed("behind the link")
	linkTo(lab.WriteFile(t, elsewhere, "b.py", usersFile("relinked")))
	b.waitServed("relinked")
	b.WaitMetric(1, "mmgate_users")
}

func TestPastedSecretsAreRepairedWithAWarning(t *testing.T) {
	short := mt.Secret("short")[1:]
	b := startWithFile(t, fmt.Sprintf(`USERS = {"short": %q, "with_dd": %q, "with_ee": %q}`,
		short, mt.Secure.LinkSecret(mt.Secret("with_dd")), mt.TLS.LinkSecret(mt.Secret("with_ee"))))
	for name, secret := range map[string]string{"short": "0" + short, "with_dd": mt.Secret("with_dd"), "with_ee": mt.Secret("with_ee")} {
		equal(t, name+" is served", b.Serves(secret), true)
		b.WaitLog(name)
		if strings.Contains(b.Log(), secret[1:]) {
			t.Errorf("the secret of %s is in the log", name)
		}
	}
}

func TestOneBadValueAmongManyRefusesThatUserAlone(t *testing.T) {
	b := startWithFile(t, usersFile(manyUsers(2500)...)+`USER_DATA_QUOTA = {"user_7": "plenty", "user_8": 10 * 1024**3}`)
	b.WaitLog("user_7")
	equal(t, "the user with the bad quota is served", b.Serves(mt.Secret("user_7")), false)
	equal(t, "the next one's quota", *b.user("user_8").Quota, 10<<30)
	b.Connect(testbed.Rekeyed, "user_2499")
}

func TestRemovedCustomersRetriesCostLittleAndLockNobodyOut(t *testing.T) {
	const retries = 50
	others := manyUsers(2500)
	b := startWithFile(t, usersFile(append(others, "gone")...))
	c := b.Connect(testbed.Direct, "gone")
	b.Write("config.py", usersFile(others...))
	testbed.WantCut(t, c)
	b.WaitMetric(float64(len(others)), "mmgate_users")
	before := b.Metric("mmgate_scans_total")
	for range retries {
		equal(t, "the removed customer is served", b.Serves(mt.Secret("gone")), false)
	}
	if scans := b.Metric("mmgate_scans_total") - before; scans > retries/10 {
		t.Errorf("%d retries cost %v scans", retries, scans)
	}
	b.Connect(testbed.Direct, "user_1234") // from the same address
}

func TestChangeToAFilesUserIsRefusedWithTheFilesName(t *testing.T) {
	b := startWithFile(t, usersFile("alice")+`USER_MAX_TCP_CONNS = {"alice": 1}`)
	path := filepath.Join(b.Dir, "config.py")
	equal(t, "source", b.user("alice").Source, path)
	b.refused("DELETE", "/v1/users/alice", "", 409, "file_owned", path)
	b.refused("POST", "/v1/users/alice/disable", "", 409, "file_owned", path)
	b.refused("PATCH", "/v1/users/alice", `{"max_tcp_conns": 5}`, 409, "file_owned", path)
	b.must("POST", "/v1/users/alice/reset-quota", "")
	b.Connect(testbed.Spliced, "alice")
	b.WantRefused(testbed.Spliced, "", "alice", "user_connections")

	b.add("bob")
	b.Write("config.py", usersFile("carol"))
	b.waitServed("carol")
	b.Connect(testbed.Direct, "bob")
}
