package site

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestOnePortServesUsersAndAFolder(t *testing.T) {
	w := newRig(t)
	w.page("shop/index.html", "shop")
	w.page("bare/a b.txt", "plain")
	w.page(".well-known/security.txt", "contact")
	for _, name := range []string{".env", ".git/config", "shop/.hidden", ".well-known/.hidden"} {
		w.page(name, "private")
	}
	www := filepath.Join(w.Dir, "www")
	for link, target := range map[string]string{"out": "../mmgate.toml", "absolute": filepath.Join(w.Dir, "mmgate.toml"), "up": "..", "in": "bare/a b.txt"} {
		lab.Check(t, os.Symlink(target, filepath.Join(www, link)))
	}
	lab.Check(t, syscall.Mkfifo(filepath.Join(www, "fifo"), 0o644))
	w.Run(config(`access_log = "stdout"`, folder+w.certFiles()+port80))
	w.Connect(testbed.Direct, "alice")

	for _, http2 := range []bool{true, false} {
		browser := w.browser("", http2)
		got := w.wantPage(browser, home, 200, frontPage)
		if got.ProtoAtLeast(2, 0) != http2 || got.TLS.CurveID != tls.X25519MLKEM768 {
			t.Errorf("%s with %v", got.Proto, got.TLS.CurveID)
		}
		if names := slices.Sorted(maps.Keys(got.Header)); fmt.Sprint(names) != "[Accept-Ranges Content-Length Content-Type Date Last-Modified]" {
			t.Errorf("the headers are %v", names)
		}
		for path, text := range map[string]string{"shop/": "shop", "bare/a%20b.txt": "plain", "in": "plain", ".well-known/security.txt": "contact"} {
			w.wantPage(browser, home+path, 200, text)
		}
		for _, path := range []string{
			"bare/", "bare", ".env", "%2eenv", ".git/config", "shop/.hidden", ".well-known/.hidden", ".well-known/../.env", "out", "absolute",
			"up/mmgate.toml", "../mmgate.toml", "%2e%2e%2fmmgate.toml", "fifo", "a%00", "index.html/",
		} {
			w.wantPage(browser, home+path, 404, "404 page not found\n")
		}
		if to := w.get(browser, home+"/shop?a=1").Header.Get("Location"); to != "/shop/?a=1" {
			t.Errorf("a folder leads to %q", to)
		}
		browser.CloseIdleConnections()
	}
	w.WaitLog("site")

	browser := w.browser("", true)
	w.page("404.html", "sold out")
	w.wantPage(browser, home+".env", 404, "sold out")
	if got := w.get(browser, home, "Cookie", strings.Repeat("a", 40<<10)); got.StatusCode != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("large headers got %s", got.Status)
	}
	if got := w.get(browser, "http://"+mt.Domain+"/a%2Fb?c=d", "X-Forwarded-For", "192.0.2.1"); got.StatusCode != http.StatusMovedPermanently || got.Header.Get("Location") != home+"a%2Fb?c=d" {
		t.Errorf("port 80 answers %s %v", got.Status, got.Header)
	}
	w.wantPage(browser, "http://"+mt.Domain+":443/", 400, "Client sent an HTTP request to an HTTPS server.\n")
}

// settingsOf returns the first frame that an HTTP/2 server sends.
func settingsOf(t *testing.T, conn *tls.Conn) (settings string) {
	_, err := io.WriteString(conn, http2.ClientPreface)
	lab.Check(t, err)
	framer := http2.NewFramer(conn, conn)
	lab.Check(t, framer.WriteSettings()) // without them the server closes the connection after 2 s
	frame, err := framer.ReadFrame()
	lab.Check(t, err)
	lab.Check(t, frame.(*http2.SettingsFrame).ForeachSetting(func(s http2.Setting) error {
		settings += s.String()
		return nil
	}))
	return settings
}

func TestHTTP2HasGosSettingsUntilThereIsACrowd(t *testing.T) {
	w := newRig(t)
	w.Run(config("", folder+w.certFiles()))
	plain := &http.Server{TLSConfig: &tls.Config{Certificates: []tls.Certificate{w.ca.For(mt.Domain).TLS}}}
	listener := w.Edge.Listen(":8443")
	go func() { _ = plain.ServeTLS(listener, "", "") }()
	defer plain.Close()
	settings := func(port int) string {
		conn, err := w.handshake(port, mt.Domain, "h2")
		lab.Check(t, err)
		return settingsOf(t, conn)
	}
	if ours, gos := settings(443), settings(8443); ours != gos {
		t.Errorf("ours are %s, and Go's %s", ours, gos)
	}
	for range 70 {
		settings(443)
	}
	lab.WantText(t, settings(443), "MAX_FRAME_SIZE = 16384")
}

// serveUpstream starts a server that tells what it knows of each request, echoes after an upgrade,
// and at /slow never finishes its answer.
func (w *rig) serveUpstream() (table string) {
	server := &http.Server{Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Upgrade") == "websocket":
			conn, stream, _ := http.NewResponseController(out).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, stream)
		case r.URL.Path == "/slow":
			_ = http.NewResponseController(out).Flush()
			<-r.Context().Done()
		default:
			r.Header.Del("User-Agent")
			r.Header.Del("Accept-Encoding")
			fmt.Fprint(out, r.Host, r.RequestURI, " ", r.Header)
		}
	})}
	listener := w.Edge.Listen("127.0.0.1:3000")
	go func() { _ = server.Serve(listener) }()
	w.T.Cleanup(func() { server.Close() })
	return "[site]\nupstream = \"http://127.0.0.1:3000\"\n"
}

func seenAs(visitor, uri string) string {
	return fmt.Sprintf("%[1]s%[3]s map[X-Forwarded-For:[%[2]s] X-Forwarded-Host:[%[1]s] X-Forwarded-Proto:[https] X-Real-Ip:[%[2]s]]", mt.Domain, visitor, uri)
}

func TestAnUpstreamLearnsTheVisitorsAddress(t *testing.T) {
	w := newRig(t)
	site := w.serveUpstream()
	w.Run(config("", site+w.certFiles()))
	browser := w.browser("", true)
	got := w.get(browser, home+"a?b;c", "X-Forwarded-For", "192.0.2.1", "X-Real-IP", "192.0.2.1", "Forwarded", "for=192.0.2.1",
		"X_Forwarded_For", "192.0.2.1", "CF-Connecting-IP", "192.0.2.1", "X-Forwarded-Port", "1")
	if want := seenAs(lab.Client4, "/a?b;c"); got.text != want {
		t.Errorf("the upstream saw %s, want %s", got.text, want)
	}

	conn, err := w.handshake(443, mt.Domain)
	lab.Check(t, err)
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	stream := bufio.NewReader(conn)
	response, err := http.ReadResponse(stream, nil)
	lab.Check(t, err)
	_, _ = io.WriteString(conn, "ping\n")
	if echo, err := stream.ReadString('\n'); response.StatusCode != http.StatusSwitchingProtocols || echo != "ping\n" {
		t.Errorf("after %s came %q, %v", response.Status, echo, err)
	}

	w.Configure(config("", strings.Replace(site, "3000", "3001", 1)+w.certFiles()))
	w.Cmd("reload")
	w.wantPage(browser, home+"?token=private", 502, "")
	w.WaitLog("upstream does not answer")
	if strings.Contains(w.Log(), "private") {
		t.Error("the log has a visitor's query")
	}
	_, _ = io.WriteString(conn, "again\n")
	if echo, err := stream.ReadString('\n'); echo != "again\n" {
		t.Errorf("after a reload came %q, %v", echo, err)
	}
	lab.WantText(t, w.Try("doctor", "--timeout", "1s").Output(), "visitors get 502")
}

func TestForwardedAddressesAreBelievedFromListedProxies(t *testing.T) {
	w := newRig(t)
	site := w.serveUpstream() + fmt.Sprintf("trusted_proxies = [%q, \"10.0.0.0/8\"]\n", lab.Client4)
	limits := "max_conns_per_ip = 1\ndeny = [\"192.0.2.66\"]\n"
	text := config(limits, site+w.certFiles()+port80+limits)
	w.Run(strings.Replace(text, `public_host = "`+lab.Edge4, `public_host = "`+mt.Domain, 1))
	for _, url := range []string{home, "http://" + mt.Domain + "/"} {
		for forwarded, visitor := range map[string]string{
			"192.0.2.1": "192.0.2.1", "192.0.2.9, 192.0.2.1, 10.1.1.1": "192.0.2.1", "[2001:db8::1]:5": "2001:db8::1", "192.0.2.1, junk": lab.Client4,
		} {
			if got := w.get(w.browser("", true), url, "X-Forwarded-For", forwarded); got.text != seenAs(visitor, "/") {
				t.Errorf("%s with %q: %s", url, forwarded, got.text)
			}
		}
		if got := w.get(w.browser("", true), url, "X-Forwarded-For", "192.0.2.66"); got.StatusCode != http.StatusForbidden {
			t.Errorf("a denied visitor got %s", got.Status)
		}
	}
	lab.WantText(t, w.Try("doctor", "--timeout", "1s").Output(), "terminates TLS", "public_host")
}

func TestVisitorsStayUnderTheLimitsForStrangers(t *testing.T) {
	w := newRig(t)
	tables := w.serveUpstream() + w.certFiles() + "[limits]\nmasked = 2\n"
	w.Run("loops = 1\n" + config("", tables))
	var conns []*tls.Conn
	for range 3 {
		conn, err := w.handshake(443, mt.Domain)
		lab.Check(t, err)
		conns = append(conns, conn)
	}
	testbed.WantEnd(t, conns[0])
	w.WaitRefused(1, "too_many_masked")
	conns[1].Close()
	conns[2].Close()
	w.WaitMetric(0, "mmgate_connections")

	// One connection's stalled requests give way too.
	browser := w.browser("", true)
	var stalled []*http.Response
	for range 2 {
		response, err := browser.Get(home + "slow")
		lab.Check(t, err)
		defer response.Body.Close()
		stalled = append(stalled, response)
	}
	w.wantPage(browser, home, 200, seenAs(lab.Client4, "/"))
	if _, err := io.ReadAll(stalled[0].Body); err == nil || !strings.Contains(err.Error(), "stream error") {
		t.Errorf("the oldest request ended with %v", err)
	}
	stalled[1].Body.Close()

	w.Configure("loops = 1\n" + config("max_conns_per_ip = 1", tables))
	w.Cmd("reload")
	conn, err := w.handshake(443, mt.Domain)
	lab.Check(t, err)
	w.WantRefused(testbed.Direct, "", "alice", "address_connections")
	conn.Close()
	lab.Eventually(t, "the address's place to be free", func() bool { return w.Serves(mt.Secret("alice")) })

	w.Configure("loops = 1\n" + config(`idle_timeout = "200ms"`, tables))
	w.Cmd("reload")
	conn, _ = w.handshake(443, mt.Domain)              // which a stalled host may not finish in that time
	conn.SetDeadline(time.Now().Add(lab.Patience / 2)) // the wait for headers would end it later
	testbed.WantEnd(t, conn)
}

func TestVisitorsAreEndedGracefully(t *testing.T) {
	for _, how := range []string{"upgrade", "stop"} {
		t.Run(how, func(t *testing.T) {
			w := newRig(t)
			w.Run("drain_timeout = \"1h\"\n" + config("", w.serveUpstream()+w.certFiles()))
			idle, err := w.handshake(443, mt.Domain, "h2")
			lab.Check(t, err)
			settingsOf(t, idle)
			frames := http2.NewFramer(idle, idle)
			lab.Check(t, frames.WriteSettings())
			for acknowledged := false; !acknowledged; {
				frame, err := frames.ReadFrame()
				lab.Check(t, err)
				acknowledged = frame.Header().Type == http2.FrameSettings
			}
			endless, err := w.browser("", false).Get(home + "slow")
			lab.Check(t, err)
			defer endless.Body.Close()

			if how == "upgrade" {
				w.Cmd("upgrade")
				lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(w.Pids()) })
				w.wantPage(w.browser("", true), home, 200, seenAs(lab.Client4, "/"))
			} else if code := w.Stop(); code != 0 {
				t.Errorf("exit %d", code)
			}
			for {
				frame, err := frames.ReadFrame()
				lab.Check(t, err)
				if away, ok := frame.(*http2.GoAwayFrame); ok && away.ErrCode == http2.ErrCodeNo {
					break
				}
			}
		})
	}
}

func TestUsersAreAnsweredInTheSitesShape(t *testing.T) {
	w := newRig(t)
	long := func(name string, n int) []string {
		return append([]string{name}, slices.Repeat([]string{strings.Repeat("x", 50) + ".example"}, n)...)
	}
	bare, below := w.ca.For(mt.Domain), w.ca.For(long("*."+mt.Domain, 10)...)
	c := testbed.Config{MTProto: `domain = "*.` + mt.Domain + `"`, Users: testbed.Secrets("alice")}
	c.Tables = folder + "[tls]\ncerts = [" + bare.TOML() + "]\n"
	w.Run(withoutMask(c))
	before := w.awaitSameFlight(mt.Domain)
	lab.WantText(t, w.Try("doctor", "--timeout", "1s").Output(), "no certificate covers *."+mt.Domain)

	c.Tables = folder + "[tls]\ncerts = [" + bare.TOML() + ", " + below.TOML() + "]\n"
	w.Configure(withoutMask(c))
	w.Cmd("reload")
	if size := w.awaitSameFlight("u1." + mt.Domain); size < before+500 {
		t.Errorf("a name below the domain is answered with %d bytes, and the domain with %d", size, before)
	}
	w.awaitSameFlight(mt.Domain)

	renewed := w.ca.For(long(mt.Domain, 20)...)
	lab.Check(t, os.Rename(renewed.KeyFile, bare.KeyFile))
	lab.Check(t, os.Rename(renewed.CertFile, bare.CertFile))
	lab.Eventually(t, "the new certificate's size", func() bool { return w.awaitSameFlight(mt.Domain) > before+1000 })
}

func TestMistakesInTheSitesConfigAreNamed(t *testing.T) {
	w := newRig(t)
	certs := w.certFiles()
	for tables, want := range map[string]string{
		"[site]\n" + certs: "nothing to serve",
		folder:             "has no certificate",
		folder + "upstream = \"http://a\"\n" + certs:                   "keep one of the two",
		"[site]\nroot = \".\"\n" + certs:                               "would publish",
		"[site]\nroot = \"nowhere\"\n" + certs:                         "cannot be opened as a folder",
		"[site]\nupstream = \"127.0.0.1:3000\"\n" + certs:              `like "http://127.0.0.1:3000"`,
		"[site]\nupstream = \"http://localhost\"\n" + certs + port80:   "is this gateway itself",
		folder + "[tls]\nacme = [\"*.example.org\"]\n":                 "needs a DNS challenge",
		folder + certs + "acme_directory = \"http://127.0.0.1/dir\"\n": "not an ACME directory",
		folder + certs + port80 + "to = \"telegram\"\n":                `does not apply to an "http" listener`,
	} {
		w.Configure(config("", tables))
		if result := w.Try("check"); result.Code == 0 || !strings.Contains(result.Output(), want) {
			t.Errorf("%s: exit %d, %s; want %q", tables, result.Code, result.Output(), want)
		}
	}
}
