package site

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	hubIP    = "10.8.0.1"
	longLife = 90 * 24 * time.Hour
	obtained = "obtained a certificate"
)

// serial returns the number of the certificate on a port, or "" if the handshake fails.
func (w *rig) serial(port int) string {
	conn, err := w.handshake(port, mt.Domain)
	conn.Close()
	if err != nil {
		return ""
	}
	return conn.ConnectionState().PeerCertificates[0].SerialNumber.String()
}

func TestInitGivesASiteWithACertificate(t *testing.T) {
	w := newRig(t)
	p := w.newPebble(lab.Client4).start(longLife)
	home := lab.Dir(t)
	w.Env = append(w.Env, "HOME="+home, "XDG_DATA_HOME="+home)
	lab.Check(t, os.Remove(filepath.Join(w.Dir, "mmgate.toml")))
	lab.WantText(t, w.Try("init", "--domain", mt.Domain, "--site", "nowhere").Output(), "nowhere cannot be opened as a folder")
	lab.WantText(t, w.Try("init", "--site", "www").Output(), "--site needs --domain")
	printed := w.Cmd("init", "--domain", mt.Domain, "--site", "www", "--acme-directory", p.directory, "--stun", "")
	lab.WantText(t, printed, "secret=ee", "webproxy?server="+mt.Domain)

	w.Start()
	w.WaitLog(obtained)
	w.wantPage(w.browser("", true), "https://"+mt.Domain, 200, frontPage)
	first := w.serial(443)
	w.Stop()
	lab.WantText(t, w.Try("doctor", "--timeout", "100ms").Output(), "stored, and valid until")
	w.Start()
	if serial := w.serial(443); serial != first || p.orders() != 1 {
		t.Errorf("after a restart the certificate is %q and was %q, from %d orders", serial, first, p.orders())
	}
	if strays, _ := os.ReadDir(home); len(strays) > 0 {
		t.Errorf("%v was written outside state_dir", strays)
	}
}

func TestAChallengeIsAnsweredBeforeRulesAndLimits(t *testing.T) {
	const denied = "deny = [\"" + lab.Client4 + "\"]\n"
	const tcp = "[[listen]]\naddr = \":443\"\nprotocol = \"tcp\"\nto = \"p\"\n"
	pool := testbed.Pool("p", `source = "gateway"`, testbed.DCAddr)
	for name, listeners := range map[string]string{
		"denied":               "[[listen]]\naddr = \":443\"\nto = \"p\"\n" + denied,
		"only for a balancer":  tcp + "sni = { \"*\" = \"p\" }\nproxy_protocol = [\"10.0.0.1\"]\nrequire_proxy_protocol = true\n",
		"a rule for the name":  tcp + "[[listen.rule]]\nname = \"" + mt.Domain + "\"\nrefuse = true\n",
		"port 80":              port80,
		"denied at port 80":    port80 + denied,
		"port 443 is far away": port80 + "[[listen]]\naddr = \":8443\"\nto = \"p\"\n",
	} {
		t.Run(name, func(t *testing.T) {
			w := newRig(t)
			p := w.newPebble(lab.Client4).start(longLife)
			w.Run(listeners + pool + "[mtproto]\nmodes = [\"secure\"]\n" + p.table())
			w.WaitLog(obtained)

			// The same address is still refused anything else.
			switch name {
			case "denied", "only for a balancer", "a rule for the name":
				if _, err := w.handshake(443, mt.Domain, "h2"); err == nil || strings.Contains(err.Error(), "timeout") {
					t.Errorf("a refused client's handshake ended with %v", err)
				}
			case "denied at port 80":
				for _, path := range []string{"/", "/.well-known/acme-challenge/x"} {
					conn := w.Client.Dial(lab.Addr(w.EdgeIP, 80))
					fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", path, mt.Domain)
					testbed.WantEnd(t, conn)
				}
			}
		})
	}
}

func TestAFullGatewayAnswersAChallenge(t *testing.T) {
	w := newRig(t)
	p := w.newPebble(lab.Client4).start(longLife)
	const limits = "[limits]\nconnections = 1\n"
	w.Run(config("", limits))
	user := w.Connect(testbed.Direct, "alice")
	w.Configure(config("", limits+folder+p.table()))
	w.Cmd("reload")
	w.WaitLog(obtained)
	lab.Check(t, user.Echo(100))
	w.WantRefused(testbed.Direct, "", "alice", "too_many_connections")
}

func TestACertificateIsRenewedWithoutAReload(t *testing.T) {
	w := newRig(t)
	p := w.newPebble(lab.Client4).start(12 * time.Second)
	w.Run(config("", folder+p.table()))
	w.WaitLog(obtained)
	first := w.serial(443)
	lab.Eventually(t, "another certificate", func() bool { return w.serial(443) != first })
	w.awaitSameFlight(mt.Domain)
}

func TestUsersAreServedWhileTheAuthorityFails(t *testing.T) {
	w := newRig(t)
	p := w.newPebble(lab.Client4)
	w.Run(config("", folder+p.table()))
	w.WaitLog("could not be obtained")
	w.Connect(testbed.Direct, "alice")
	lab.WantText(t, w.Try("status").Output(), "no certificate "+mt.Domain+" yet", "connection refused", "tls.acme_directory")

	p.pointAt("")
	p.start(longLife)
	w.Cmd("reload")
	w.WaitLog("the authority says")
	lab.WantText(t, w.Try("doctor", "--timeout", "1s").Output(), "no certificate "+mt.Domain+" yet", "point the DNS records")

	p.pointAt(w.EdgeIP)
	w.Cmd("reload")
	w.WaitLog(obtained)
	w.wantPage(w.browser("", true), home, 200, frontPage)
	w.awaitSameFlight(mt.Domain)
	w.WaitMetric(0, "mmgate_certificate_failing")
}

func TestAnOrderSurvivesAnUpgrade(t *testing.T) {
	w := newRig(t)
	p := w.newPebble(lab.Client4).start(longLife)

	// The gateway reaches the authority through a relay, which holds its first connection until the upgrade is over.
	relay, upgraded := w.Client.Listen(":14001"), make(chan struct{})
	began := make(chan struct{}, 100)
	var dials sync.WaitGroup // they must end before the host does
	defer dials.Wait()
	defer relay.Close()
	dials.Go(func() {
		for {
			conn, err := relay.Accept()
			if err != nil {
				return
			}
			began <- struct{}{}
			if server, err := w.Client.TryDial("tcp", "", "127.0.0.1:14000"); err == nil {
				go passOn(conn, server, upgraded)
			}
		}
	})
	p.directory = strings.Replace(p.directory, "14000", "14001", 1)
	w.Run(config("", folder+p.table()))
	lab.Eventually(t, "the order to begin", func() bool { return len(began) > 0 })
	w.Cmd("upgrade")
	close(upgraded)
	lab.Eventually(t, "the successor to have the certificate", func() bool { return w.serial(443) != "" })
	lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(w.Pids()) })
	if p.orders() != 1 {
		t.Errorf("there were %d orders", p.orders())
	}
}

func passOn(conn, server net.Conn, when <-chan struct{}) {
	defer conn.Close()
	defer server.Close()
	<-when
	go func() { _, _ = io.Copy(server, conn) }()
	_, _ = io.Copy(conn, server)
}

func TestAnyEdgeOfAFleetAnswersAChallenge(t *testing.T) {
	for kind, listener := range map[string]string{"tls-alpn-01": "[[listen]]\naddr = \":443\"\n", "http-01": port80} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			hub := lab.NewHost(t)
			bridge := hub.Bridge("10.8.0.0/24")
			hub.Redis(6379)
			var edges []*rig
			for range 2 {
				host := lab.NewHost(t)
				edges = append(edges, rigOn(testbed.On(t, hub, host, bridge.Join(host).IP4)))
			}
			p := edges[0].newPebble(hubIP).start(longLife) // the name points at this edge alone
			for i, e := range edges {
				e.Env = edges[0].Env
				e.Run(listener + "[mtproto]\nmodes = [\"secure\"]\n" + p.table() + fmt.Sprintf("[fleet]\nname = \"edge-%d\"\nredis = \"redis://%s:6379\"\n", i, hubIP))
			}
			for _, e := range edges {
				e.WaitLog(obtained)
			}
			if p.orders() != 2 {
				t.Errorf("there were %d orders", p.orders())
			}
		})
	}
}

func TestATCPListenerUsesACertificateFromACME(t *testing.T) {
	w := newRig(t)
	p := w.newPebble(lab.Client4).start(longLife)
	backend := w.Edge.Listen("127.0.0.1:3000")
	go func() {
		if conn, err := backend.Accept(); err == nil {
			_, _ = io.WriteString(conn, "hello")
			conn.Close()
		}
	}()
	w.Run(testbed.Listener(443, "tcp", "p") + "tls = true\n" + testbed.Pool("p", `source = "gateway"`, "127.0.0.1:3000") + p.table())
	w.WaitLog(obtained)
	text, err := io.ReadAll(tls.Client(w.Client.Dial(lab.Addr(w.EdgeIP, 443)), &tls.Config{ServerName: mt.Domain, RootCAs: w.roots}))
	if string(text) != "hello" {
		t.Errorf("got %q, %v", text, err)
	}
}
