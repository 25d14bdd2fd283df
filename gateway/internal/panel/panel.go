// Package panel is the operator's web pages. It has no rule of its own about users or backends:
// each page calls the API's handler in this process, and shows the answer.
package panel

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"mmgate/gateway/api"
)

// root is the path of every page, and of the session's cookie. Browsers send a cookie to all
// ports of a host, so with the path "/" it would reach a public site of the same name.
const root = "/panel/"

const (
	maxLoginForm = 4 << 10
	maxForm      = 128 << 10
	formTimeout  = time.Minute
	pageTimeout  = time.Minute      // for a browser to take a page
	fileTimeout  = 10 * time.Minute // for an upload or a download

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// Options are what a Panel needs for as long as it lasts.
type Options struct {
	Log *slog.Logger
	API http.Handler // asks for no token

	// Admitted is told the context of each request that has a session.
	Admitted func(context.Context)
}

// Settings are what a reload may change.
type Settings struct {
	Listen netip.AddrPort // invalid for none
	TLS    bool
	Token  string
	Fleet  bool // the gateway is an edge of one
}

// served reports whether there is a panel. In the clear it would give away the token and users' secrets.
func (s *Settings) served() bool {
	return s.Listen.IsValid() && s.Token != "" && (s.TLS || s.Listen.Addr().IsLoopback())
}

// Panel serves the pages. It outlives reloads.
type Panel struct {
	opts     Options
	settings atomic.Pointer[Settings]
	pages    http.Handler

	sessions sessions
	tries    throttle
	load     *load
	reports  *reports
	uploads  uploads
}

// New returns a Panel that serves nothing until Configure.
func New(opts Options) *Panel {
	client := api.NewHandlerClient(opts.API)
	p := &Panel{opts: opts, load: &load{client: client}, reports: newReports(client)}
	p.settings.Store(&Settings{})
	p.pages = p.routes()
	return p
}

// Configure applies to the requests that follow. A new token ends every session.
func (p *Panel) Configure(s Settings) {
	if old := p.settings.Swap(&s); old.Token != s.Token || old.TLS != s.TLS || !s.served() {
		p.sessions.clear()
	}
	p.load.record(s.served())
}

// Close ends the work in the background.
func (p *Panel) Close() {
	p.load.record(false)
	p.reports.close()
}

func (p *Panel) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", http.RedirectHandler(root, http.StatusSeeOther))
	mux.HandleFunc("GET /panel/static/{name}", serveStatic)
	mux.Handle("GET /panel/login", p.open(p.loginPage))
	mux.Handle("POST /panel/login", p.open(p.login))
	mux.Handle("POST /panel/import", p.private(p.importFile))
	for pattern, page := range map[string]func(*request) error{
		"POST /panel/logout":   p.logout,
		"GET /panel/{$}":       p.overview,
		"GET /panel/backend":   drainPage,
		"POST /panel/backend":  changeBackend,
		"GET /panel/users":     listUsers,
		"GET /panel/add":       addPage,
		"POST /panel/add":      addUser,
		"GET /panel/user":      p.userPage,
		"GET /panel/edit":      editPage,
		"POST /panel/edit":     editUser,
		"GET /panel/change":    changeUsers,
		"POST /panel/change":   changeUsers,
		"GET /panel/import":    importPage,
		"GET /panel/export":    exportPage,
		"POST /panel/export":   exportUsers,
		"GET /panel/usage":     p.usagePage,
		"GET /panel/usage.csv": p.usageCSV,
		"GET /panel/changes":   changesPage,
		"/panel/":              notFound,
	} {
		mux.Handle(pattern, p.private(withForm(page)))
	}
	return http.NewCrossOriginProtection().Handler(mux)
}

// Before serves the panel's paths, and leaves the rest to next. Where there is no panel, next gets every request.
func (p *Panel) Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ours := r.URL.Path == "/" || strings.HasPrefix(r.URL.Path+"/", root)
		// A connection may be older than the settings.
		private := r.TLS != nil || isLoopback(r.RemoteAddr)
		if !ours || !private || !p.settings.Load().served() {
			next.ServeHTTP(w, r)
			return
		}
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cache-Control", "no-store")
		h.Set("Referrer-Policy", "same-origin") // with none, an older browser's forms would lack their Origin
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		connection := http.NewResponseController(w)
		connection.SetWriteDeadline(time.Now().Add(pageTimeout))
		if r.ContentLength != 0 {
			connection.SetReadDeadline(time.Now().Add(formTimeout))
		}
		// Any web site can point its own name at 127.0.0.1. With TLS it would lack our certificate.
		if r.TLS == nil && !isLoopback(r.Host) {
			http.Error(w, "Without TLS the panel answers only as localhost or 127.0.0.1. Run mmgate panel to see how to reach it.", http.StatusMisdirectedRequest)
			return
		}
		p.pages.ServeHTTP(w, r)
	})
}

// isLoopback takes a host, with or without a port.
func isLoopback(addr string) bool {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		host = strings.Trim(addr, "[]")
	}
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
