package cli

import (
	"bytes"
	"fmt"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestACustomerFromSaleToRemoval(t *testing.T) {
	o := running(t, "")
	matches(t, o.add("alice", "--quota 100kB --expires 2100-01-31T12:00:00Z --max-ips 2"),
		`^status ok`, `^used 0 B of 100 kB`, `^link tg://proxy\?server=`+lab.Edge4+"&port=443&secret="+mt.TLS.LinkSecret(mt.Secret("alice")))
	c := o.Connect(testbed.Spliced, "alice")
	matches(t, o.run("user ls --online"), `^alice ok 1 1/2 .* 100 kB 2100-0`)

	if c.Download(2<<20) == nil {
		t.Fatal("the quota did not hold")
	}
	o.WantRefused(testbed.Direct, "", "alice", "quota")
	matches(t, o.run("user why alice"), `^status the quota is spent.*--reset-quota`, `quota from `+lab.Client4)

	matches(t, o.run("user set alice --renew 30d --json"), `"used_bytes": 0,`, `"expiration_rfc3339": "2100-03-02T12:00:00Z"`)
	c = o.Connect(testbed.Spliced, "alice")
	matches(t, o.run("user set alice --disable"), `^status disabled`)
	testbed.WantCut(t, c)

	out := o.run("user set alice --enable --new-secret --quota none --expires never")
	matches(t, out, `^expires never`, `no quota`)
	newWorks := o.Serves(strings.TrimSpace(out[strings.LastIndex(out, "=")+1:]))
	oldWorks := o.Serves(mt.Secret("alice"))
	if !newWorks || oldWorks {
		t.Error("want the new link to work, and the old one not")
	}
	o.fails(1, "user rm nobody alice", `no user "nobody"`)
	matches(t, o.run("user ls --json"), `\A\[\]$`)
	matches(t, o.run("stats"), `^alice `)
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	o := running(t, "")
	o.Env = []string{"TZ=UTC"}
	matches(t, o.add("alice", "--quota 1.5GiB --quota-period monthly --rate-up 2MB/s --rate-down 10Mbit --max-conns 16 --expires 31.01.2100 --json"),
		`"data_quota_bytes": 1610612736,`, `"quota_period": "monthly"`, `"rate_limit_up_bps": 16000000,`, `"rate_limit_down_bps": 10000000,`,
		`"max_tcp_conns": 16,`, `"expiration_rfc3339": "2100-01-31T00:00:00Z"`)

	before := time.Now().Truncate(time.Second)
	expires := parse[struct {
		At time.Time `json:"expiration_rfc3339"`
	}](t, o.run("user set alice --expires 30d --json")).At
	if from := expires.Add(-30 * 24 * time.Hour); from.Before(before) || from.After(time.Now()) {
		t.Errorf("30d ends at %v", expires)
	}
	matches(t, o.Try("user", "set", "alice", "--expires", "2001-01-01").Stderr, `cannot connect: expired`)

	for flags, words := range map[string]string{
		"--quota 1,5GB": "no comma", "--expires 1m": "3mo", "--expires 01/02/2030": "2030-01-31", "--rate-up 10M": "bits a second",
		"--max-conns 0": "none", "--enable --disable": "enable", "--renew soon": "30d", "--secret=": "empty", "": "something to change",
	} {
		o.fails(2, "user set alice "+flags, words)
	}
	o.fails(1, "user add alice", "exists")
	o.fails(1, "user set alice --secret 1234", "32 hex digits")
}

func TestLinksAndTheirQRCode(t *testing.T) {
	o := running(t, "")
	o.add("alice", "")
	var want []string
	for _, mode := range mt.Modes {
		want = append(want, "tg://proxy?server="+lab.Edge4+"&port=443&secret="+mode.LinkSecret(mt.Secret("alice")))
	}
	if got := strings.Fields(o.run("user link alice")); !slices.Equal(got, want) {
		t.Errorf("piped links: %q, want %q", got, want)
	}
	matches(t, o.run("user link alice --web --png code.png"), `\Ahttps://t.me/proxy\?server=`)
	picture, err := os.ReadFile(filepath.Join(o.Dir, "code.png"))
	lab.Check(t, err)
	_, err = png.Decode(bytes.NewReader(picture))
	lab.Check(t, err)
	// The top of two finder patterns, dark on a light margin.
	matches(t, o.run("user link alice --qr"), `48;5;231m    █▀▀▀▀▀█ .* █▀▀▀▀▀█    \x1b\[0m$`, `^tg://`)
}

func TestWhyExplainsAClockThatIsAnHourOff(t *testing.T) {
	o := running(t, "")
	o.add("alice", "")
	matches(t, o.run("user why alice"), `No connection of this user has been refused`)
	if _, err := mt.Handshake(o.Client.Dial(lab.Edge4+":443"), mt.Options{Secret: mt.Secret("alice"), Time: time.Now().Add(-time.Hour)}); err == nil {
		t.Fatal("the hello was answered")
	}
	matches(t, o.run("user why alice"), `clock from `+lab.Client4, `set it automatically`)
}

func TestCommandsWhileTheGatewayIsNotRunning(t *testing.T) {
	o := stopped(t, "")
	o.add("alice", "--quota 1GB")
	matches(t, o.Try("user", "ls").Output(), `^alice ok`, `not running`)
	matches(t, o.run("user why alice"), `not running, so nobody can connect`)
	for _, line := range []string{"top", "backend ls", "backend drain 127.0.0.1:8080"} {
		o.fails(1, line, "start it with mmgate run")
	}
	o.fails(1, "fleet status", "fleet.redis")

	o.Start()
	c := o.Connect(testbed.Direct, "alice")
	c.Close()
	lab.Check(t, stopCleanly(o))
	matches(t, o.run("stats --csv"), fmt.Sprintf(`^user,alice,\d+,\d+,%d,1$`, testbed.WireBytes(c)))
	o.run("user set alice --disable")
	o.Start()
	o.WantRefused(testbed.Direct, "", "alice", "disabled")
}

func stopCleanly(o operator) error {
	if code := o.Stop(); code != 0 {
		return fmt.Errorf("the gateway exited with %d", code)
	}
	return nil
}

func TestDamagedStoreIsReportedAndLeftAlone(t *testing.T) {
	o := stopped(t, "")
	lab.Check(t, os.Mkdir(o.StateDir, 0o700))
	damage := strings.Repeat("not a database\n", 1000)
	path := lab.WriteFile(t, o.StateDir, "users.db", damage)
	o.fails(1, "user add alice", path)
	o.fails(1, "run", path)
	if now, err := os.ReadFile(path); string(now) != damage {
		t.Errorf("the store was changed: %v", err)
	}
}

func TestStateDirTooDeepForASocketAddress(t *testing.T) {
	o := stopped(t, "")
	o.Configure(fmt.Sprintf("state_dir = %q\n", strings.Repeat("deep/", 30)) + testbed.EveryPathConfig(""))
	o.Start()
	matches(t, o.run("backend ls"), `^workers 127.0.0.1:8080 up`)
}
