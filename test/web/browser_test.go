package web

import (
	"cmp"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"mmgate/test/internal/browser"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
	"mmgate/test/internal/webapp"
)

func (r *rig) newTab() *browser.Tab {
	return browser.New(r.T, r.Client, browser.Site(mt.Domain, lab.Edge4))
}

// pingWithTDLib gives the real library a port on loopback, as the apps do.
func (r *rig) pingWithTDLib(app *webapp.App) {
	r.T.Helper()
	ln := r.Client.Listen("127.0.0.1:0")
	defer ln.Close()
	go app.Forward(ln)
	if result := r.Client.TDLib("127.0.0.1", ln.Addr().(*net.TCPAddr).Port, mt.Secure.LinkSecret(mt.Secret("alice"))); result.Code != 0 {
		r.T.Fatalf("TDLib: %s", result.Output())
	}
}

// transfer checks each byte of a download and an upload.
func (r *rig) transfer(app *webapp.App, down, up int) {
	r.T.Helper()
	conn := r.connect(app, "alice")
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(max(3*lab.Patience, time.Duration(down+up)*20*time.Microsecond)))
	lab.Check(r.T, errors.Join(conn.Download(down), conn.Upload(up), app.Err()))
}

func (r *rig) setCarrier(carrier string) {
	r.web = `carrier = "` + carrier + `"`
	r.configure()
	r.Cmd("reload")
}

// One browser serves several steps, since starting it costs the most.
func TestThePageInASystemBrowser(t *testing.T) {
	r := newRig(t).start("")
	tab := r.newTab()
	page := webapp.InParent(t, tab, r.Client, r.page("alice"))
	r.pingWithTDLib(page.App)
	r.transfer(page.App, 100_000_000, overWindow)
	if !slices.ContainsFunc(page.Controls(), func(c webapp.Control) bool { return c.T == "traffic" && c.Down > 0 }) {
		t.Errorf("the page reported no traffic")
	}
	r.waitEmpty()

	conn := r.connect(page.App, "alice")
	r.Cmd("user", "kick", "alice")
	testbed.WantCut(t, conn)
	r.connect(page.App, "alice")

	r.setCarrier("websocket")
	r.Cmd("upgrade")
	lab.Eventually(t, "the page to close at the upgrade", func() bool { return errors.Is(page.Err(), webapp.ErrPageClosed) })
	page = webapp.InParent(t, tab, r.Client, r.page("alice"))
	r.pingWithTDLib(page.App)
	r.transfer(page.App, overWindow, overWindow)

	// Only 127.0.0.1 may frame the page.
	webapp.LoadParent(t, tab, r.Client, "127.0.0.2", r.page("alice"))
	lab.Eventually(t, "the frame to be refused", func() bool { return strings.Contains(strings.Join(tab.Console(), ""), "frame-ancestors") })
	r.WaitMetric(0, "mmgate_web_sessions")
	if text := r.seen.String(); text != "" {
		t.Errorf("the operator's server was sent:\n%s", text)
	}
}

func TestThePageInAWebView(t *testing.T) {
	r := newRig(t)
	r.web = `path = "app"`
	r.start("")
	tab := r.newTab()
	page := webapp.InWebView(t, tab, r.page("alice"))
	if address := browser.Get(tab, chromedp.Location()); address != "https://"+mt.Domain+"/app/" {
		t.Errorf("the page has kept the address %s", address)
	}
	r.pingWithTDLib(page.App)
	r.transfer(page.App, 1<<20, 1<<20)

	tab.Do(chromedp.Evaluate[chromedp.Void](`TelegramWebProxy.onmessage({data: '{"t":"close"}'})`))
	r.WaitMetric(0, "mmgate_web_sessions")
	var states []string
	for _, c := range page.Controls() {
		states = append(states, cmp.Or(c.State, c.T))
	}
	if want := []string{"tproxy-android-init", "connecting", "connected"}; !slices.Equal(states, want) {
		t.Errorf("the app was told %q, want %q", states, want)
	}
}

// MMGATE_WEB_BYTES sets the size of the download.
func TestThePageOverAPoorMobilePath(t *testing.T) {
	t.Parallel()
	size, err := strconv.Atoi(cmp.Or(os.Getenv("MMGATE_WEB_BYTES"), "2000000"))
	lab.Check(t, err)
	internet := lab.NewInternet(t)
	phone, public := internet.Subscriber(lab.MobilePath)
	r := rigOn(testbed.On(t, phone, internet.CloudVM(), lab.Edge4)).start("")
	page := webapp.InParent(t, r.newTab(), phone, r.page("alice"))
	r.pingWithTDLib(page.App)
	r.transfer(page.App, size, 200_000)
	r.connect(page.App, "alice")
	if addrs := r.User("alice").Addrs; len(addrs) != 1 || addrs[0].String() != public {
		t.Errorf("alice is at %v, want %s", addrs, public)
	}
}

// A CDN in front of the gateway fails some requests of each lane: before or after the gateway has seen it, or in mid-answer.
func TestThePageLosesAndDoublesNothing(t *testing.T) {
	r := newRig(t).start("")
	var cut atomic.Int64
	cdn := &http.Server{Handler: &httputil.ReverseProxy{
		Rewrite:       func(p *httputil.ProxyRequest) { p.SetURL(&url.URL{Scheme: "https", Host: mt.Domain}) },
		FlushInterval: -1, ErrorLog: quiet,
		Transport: failing(r.transport(""), &cut),
	}, ErrorLog: quiet}
	ln := r.Client.Listen("127.0.0.3:443")
	go func() { _ = cdn.ServeTLS(ln, r.cert.CertFile, r.cert.KeyFile) }() // until it is closed
	defer cdn.Close()

	tab := browser.New(t, r.Client, browser.Site(mt.Domain, "127.0.0.3"))
	page := webapp.InParent(t, tab, r.Client, r.page("alice"))
	for deadline := time.Now().Add(lab.Patience); cut.Load() < 2; {
		if time.Now().After(deadline) {
			t.Fatal("no answer was large enough to be cut")
		}
		r.transfer(page.App, 3<<20, 1<<20)
	}
	r.waitEmpty()
}

var quiet = log.New(io.Discard, "", 0)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// failing counts in cut the answers that it has broken off after a whole frame and a part of the next.
func failing(next http.RoundTripper, cut *atomic.Int64) http.RoundTripper {
	const kept = 100_000
	var requests, large atomic.Int64
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.Header.Get("X-Lane-ID") == "" {
			return next.RoundTrip(r)
		}
		turn := requests.Add(1) % 7
		if turn == 0 {
			return nil, errLost
		}
		answer, err := next.RoundTrip(r)
		switch {
		case err != nil:
		case turn == 3:
			answer.Body.Close()
			return nil, errLost
		case answer.ContentLength > kept && large.Add(1)%2 == 1:
			cut.Add(1)
			answer.Body = struct {
				io.Reader
				io.Closer
			}{io.MultiReader(io.LimitReader(answer.Body, kept), slowFailure{}), answer.Body}
		}
		return answer, err
	})
}

// slowFailure gives the page time to read what came before it.
type slowFailure struct{}

func (slowFailure) Read([]byte) (int, error) {
	time.Sleep(200 * time.Millisecond)
	return 0, errLost
}
