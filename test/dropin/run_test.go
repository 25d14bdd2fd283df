package dropin

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func relayTo(backend int, source string) string {
	return fmt.Sprintf(`drain_timeout = "1h"
		listen = { addr = ":8443", protocol = "tcp", to = "p" }
		pool.p = { backends = "127.0.0.1:%d", source = %q }`, backend, source)
}

func TestSignalsReloadDrainAndAbort(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.backend("a", "127.0.0.1:9001")
	gateway := r.Another(r.Edge, relayTo(9001, "gateway")).Start()
	old := r.send("", edge4, "")
	r.want(nameIn(r.answer(old)), "a")

	for i, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGUSR2} {
		name := fmt.Sprint("new", i)
		r.backend(name, lab.Addr("127.0.0.1", 9002+i))
		gateway.Configure(relayTo(9002+i, "gateway"))
		gateway.Signal(signal)
		lab.EventuallyEqual(t, "the backend", name, func() string { return nameIn(r.ask("", edge4, "")) })
	}

	gateway.Signal(syscall.SIGTERM)
	gateway.Await("the port to close", func() bool { return !r.Edge.Listening("tcp", port) })
	lab.Check(t, fake.RoundTrip(old, []byte("still served")))
	gateway.Signal(syscall.SIGINT)
	r.want(fmt.Sprint(gateway.Wait()), "0")
	r.want(r.answer(old), closed)
}

func TestStartNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	withoutCapabilities := []string{lab.Need(t, "setpriv"), "--bounding-set", "-all", "--inh-caps", "-all"}
	const setcap = `CAP_NET_ADMIN.*setcap cap_net_admin\S* /`
	for name, c := range map[string]struct {
		config string
		wrap   []string
		says   string
	}{
		"bad config":   {"state_dir = \"state\"\n" + relayTo(9001, "transparnet"), nil, `mmgate.toml:5: pool.p.source: .*write one of "transparent"`},
		"port taken":   {strings.Replace(relayTo(9001, "gateway"), "8443", "8000", 1), nil, `:8000.*in use`},
		"no routing":   {relayTo(9001, "transparent"), withoutCapabilities, setcap},
		"no borrowing": {"routing = \"off\"\n" + relayTo(9001, "transparent"), withoutCapabilities, setcap},
		"low port":     {strings.Replace(relayTo(9001, "gateway"), "8443", "443", 1), withoutCapabilities, `CAP_NET_BIND_SERVICE.*setcap`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gateway := testbed.New(t)
			gateway.Edge.Listen(":8000")
			gateway.Configure(c.config)
			gateway.Wrap = c.wrap
			status := gateway.Launch().Wait()
			if status != 1 || !regexp.MustCompile(c.says).MatchString(gateway.Log()) {
				t.Errorf("exit %d, want 1 and %s", status, c.says)
			}
		})
	}
	t.Run("go-mmproxy mode", func(t *testing.T) {
		got := lab.NewHost(t).Run(withoutCapabilities[0], append(withoutCapabilities[1:], underItsName(t))...)
		if got.Code != 1 || !regexp.MustCompile(`"level":"fatal".*`+setcap).MatchString(got.Stderr) {
			t.Errorf("exit %d:\n%s", got.Code, got.Output())
		}
	})
}

func TestSecondGatewayOnOnePortIsRefused(t *testing.T) {
	t.Parallel()
	r := startOurs(t)
	got := r.Edge.Run(lab.Binary(t), "-4", "127.0.0.1:9005")
	if got.Code != 1 || !strings.Contains(got.Stderr, "in use") {
		t.Errorf("exit %d:\n%s", got.Code, got.Output())
	}
	r.want(r.ask("", edge4, v1(visitor4, edge4)), "four "+visitor4)
}

// initialised returns a gateway whose config "mmgate init" wrote, and what that printed.
func (r *rig) initialised(files map[string]string, args ...string) (*testbed.Bed, string) {
	r.T.Helper()
	gateway := r.Another(r.Edge, "")
	lab.Check(r.T, os.Remove(filepath.Join(gateway.Dir, "mmgate.toml")))
	for name, text := range files {
		gateway.Write(name, text)
	}
	site := fake.NewSite(r.T, r.Edge.Listen("127.0.0.1:4443"))
	return gateway, gateway.Cmd(append([]string{"init", "--stun=", "--listen", "8443", "--mask", site.Addr()}, args...)...)
}

func TestLinkFromInitWorks(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	dc := fake.NewDC(t, r.Edge.Listen("127.0.0.1:4430"))
	gateway, printed := r.initialised(nil, "--domain", mt.Domain)
	link := regexp.MustCompile(`tg://proxy\?server=(\S+)&port=(\d+)&secret=ee([0-9a-f]{32})\S+`).FindStringSubmatch(printed)
	if link == nil {
		t.Fatalf("no link in %q", printed)
	}
	config, err := os.ReadFile(filepath.Join(gateway.Dir, "mmgate.toml"))
	lab.Check(t, err)
	gateway.Write("list", "proxy_for 2 127.0.0.1:9;\n") // so that nothing is fetched from Telegram
	path := gateway.Write("mmgate.toml", fmt.Sprintf("%s[telegram]\nmiddle_config = 'list'\nmiddle_secret = 'list'\ndc.2 = %q\n", config, dc.Addr()))

	quiet := gateway.Start()
	mt.Connect(t, r.Client.Dial(link[1]+":"+link[2]), mt.Options{Secret: link[3], DC: 2}).Close()
	if quiet.Stop(); strings.Contains(quiet.Log(), link[3]) {
		t.Error("run printed the secret without --links")
	}
	r.Edge.Mmgate("run", "--links", "-c", path).WaitLog("first: " + link[0] + "\n")
}

func TestInitFrontsWorkers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	secret, files := mt.Secret("alice"), map[string]string{}
	var workers []*fake.Telegram
	for _, port := range []int{8080, 8081} {
		files[fmt.Sprintf("config%d.py", port)] = fmt.Sprintf("PORT = %d\nUSERS = {'alice': %q}\nTLS_DOMAIN = %q\n", port, secret, mt.Domain)
		workers = append(workers, fake.NewWorker(t, r.Edge.Listen(lab.Addr("", port)), secret))
	}
	gateway, _ := r.initialised(files, "config8080.py", "config8081.py")
	gateway.Start()

	var want, got []string
	for _, edge := range []string{edge4, edge6} {
		for _, mode := range mt.Modes {
			conn := r.Client.Dial(edge)
			mt.Connect(t, conn, mt.Options{Secret: secret, Mode: mode})
			want = append(want, conn.LocalAddr().String())
		}
	}
	for _, worker := range workers {
		for _, visit := range worker.Visits.All() {
			got = append(got, visit.Peer)
		}
	}
	r.want(shares(got), shares(want))
}
