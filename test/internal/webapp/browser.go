package webapp

import (
	"context"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/coder/websocket"

	"mmgate/test/internal/browser"
	"mmgate/test/internal/lab"
)

var (
	//go:embed parent.js
	parentScript string
	//go:embed webview.js
	webViewScript string
)

// ErrPageClosed ends an App whose page has asked to be loaded again.
var ErrPageClosed = errors.New("the page has closed")

// A Page is an App that talks to the real bridge page.
type Page struct {
	*App
	controlMu sync.Mutex
	controls  []Control
}

// A Control is a message of the page's that is not a frame.
type Control struct {
	T, State, Nonce string
	V, Up, Down     int
}

// Controls returns those that have come so far.
func (p *Page) Controls() []Control {
	p.controlMu.Lock()
	defer p.controlMu.Unlock()
	return append([]Control(nil), p.controls...)
}

func (p *Page) control(text string) (c Control) {
	err := json.Unmarshal([]byte(text), &c)
	p.controlMu.Lock()
	defer p.controlMu.Unlock()
	p.controls = append(p.controls, c)
	if c.T == "close" {
		err = ErrPageClosed
	}
	if err != nil {
		p.fail(err)
	}
	return c
}

func (p *Page) awaitWelcome(t testing.TB) *Page {
	t.Helper()
	lab.Eventually(t, "WELCOME", func() bool { return p.welcomed() || p.Err() != nil })
	lab.Check(t, p.Err())
	return p
}

// InParent frames the bridge page in one on host's loopback, as an app does in the system's browser.
func InParent(t testing.TB, tab *browser.Tab, host *lab.Host, address string) *Page {
	t.Helper()
	p := LoadParent(t, tab, host, "127.0.0.1", address)
	p.send(Frame(Hello, 0, 1))
	return p.awaitWelcome(t)
}

// LoadParent returns once a parent page at ip has offered its port to the bridge page.
func LoadParent(t testing.TB, tab *browser.Tab, host *lab.Host, ip, address string) *Page {
	t.Helper()
	sockets, ln := make(chan *websocket.Conn, 1), host.Listen(net.JoinHostPort(ip, "0"))
	routes := http.NewServeMux()
	routes.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<!doctype html><body><script>"+parentScript+"</script>")
	})
	routes.HandleFunc("/app", func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			sockets <- conn
		}
	})
	go func() { _ = http.Serve(ln, routes) }() // until the test closes ln
	tab.Do(chromedp.Navigate(fmt.Sprintf("http://%s/?page=%s", ln.Addr(), url.QueryEscape(address))))
	lab.Eventually(t, "the parent page's WebSocket", func() bool { return len(sockets) > 0 })

	p, ready := &Page{}, make(chan struct{})
	defer close(ready)
	p.App = overWebSocket(t.Context(), <-sockets, func(text string) {
		<-ready
		p.control(text)
	})
	return p
}

// InWebView loads the bridge page as the main frame, with an object put into it as the apps do.
// Frames cross in base64, as they do in Telegram Desktop. A tab can do this once.
func InWebView(t testing.TB, tab *browser.Tab, address string) *Page {
	t.Helper()
	nonce := strings.Repeat("n", 43)
	ctx, cancel := context.WithCancel(tab.Context)
	t.Cleanup(cancel)
	p := &Page{App: newApp(func(frame []byte) {
		_, _ = chromedp.Run(ctx, chromedp.Evaluate[any]("toPage('"+base64.StdEncoding.EncodeToString(frame)+"'), 1")) // a lost frame fails the test
	})}
	calls := chromedp.Events(ctx, runtime.BindingCalled)
	_, err := chromedp.Call(ctx, runtime.AddBinding, runtime.AddBindingParams{Name: "toApp"})
	lab.Check(t, err)
	_, err = chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: webViewScript})
	lab.Check(t, err)
	go func() {
		for call, err := range calls {
			if err != nil {
				return
			}
			p.fromWebView(call.Payload, nonce)
		}
	}()
	tab.Do(chromedp.Navigate(address + "#android=" + nonce))
	return p.awaitWelcome(t)
}

func (p *Page) fromWebView(message, nonce string) {
	if strings.HasPrefix(message, "{") {
		if c := p.control(message); c == (Control{T: "tproxy-android-init", V: 1, Nonce: nonce}) {
			p.send(Frame(Hello, 0, 1))
		}
		return
	}
	batch, err := base64.StdEncoding.DecodeString(message)
	if frames, _ := Split(batch); err != nil || len(frames) != 1 {
		p.fail(fmt.Errorf("a message to the web view is not one frame: %.40q", message))
		return
	}
	p.receive(batch)
}
