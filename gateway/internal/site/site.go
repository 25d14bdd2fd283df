// Package site serves the operator's own web site, on net/http: a folder, or the operator's server.
//
// It listens nowhere. The data path accepts a client, finds that it is no user, and hands it to Serve.
// Nothing that a visitor can see names this program: error pages and HTTP/2 settings are Go's own.
package site

import (
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/limit"
)

// Settings are the [site] table.
type Settings struct {
	Root           string         // an absolute path, or empty
	Upstream       *url.URL       // or nil
	TrustedProxies []netip.Prefix // senders whose X-Forwarded-For is believed
}

// Enabled reports whether there is a site.
func (s *Settings) Enabled() bool { return s.Root != "" || s.Upstream != nil }

// Options is what a Server keeps across reloads.
type Options struct {
	Log         *slog.Logger
	Certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	OnPanic     func(value any, stack []byte)

	// Challenge answers r and returns true if r is an ACME challenge of ours. It may be nil.
	Challenge func(w http.ResponseWriter, r *http.Request) bool
	// Wrap puts handlers in front of the site. They see each request first, with its visitor resolved,
	// and are outside the bound on strangers' requests. It may be nil.
	Wrap func(next http.Handler) http.Handler
}

// Server serves one config's site after another. Any goroutine may call its methods.
type Server struct {
	opts     Options
	tls      *tls.Config
	handler  http.Handler
	current  atomic.Pointer[content]
	requests requestLimit
	roomy    atomic.Int32 // strangers' connections that have Go's default sizes; see newSession

	mu       sync.Mutex
	sessions map[*session]struct{}
	draining bool
}

// content is one config's site.
type content struct {
	handler     http.Handler
	proxies     *limit.Set
	maxRequests int
	close       func()
}

// New returns a Server with no site. Close it when done.
func New(opts Options) *Server {
	s := &Server{opts: opts, sessions: map[*session]struct{}{}}
	s.tls = &tls.Config{GetCertificate: opts.Certificate, NextProtos: []string{"h2", "http/1.1"}, MinVersion: tls.VersionTLS12}
	s.handler = http.HandlerFunc(s.serveContent)
	if opts.Wrap != nil {
		s.handler = opts.Wrap(s.handler)
	}
	s.Configure(Settings{}, 1)
	return s
}

// Configure replaces the site. Open connections stay, and get the new one from their next request on.
func (s *Server) Configure(settings Settings, maxRequests int) {
	next := &content{handler: http.NotFoundHandler(), proxies: limit.NewSet(settings.TrustedProxies), maxRequests: maxRequests, close: func() {}}
	switch {
	case settings.Root != "":
		next.handler = &folder{path: settings.Root, log: s.opts.Log}
	case settings.Upstream != nil:
		next.handler, next.close = newUpstream(settings.Upstream, s.opts.Log)
	}
	if old := s.current.Swap(next); old != nil {
		old.close()
	}
}

// serveRequest is where every request on c begins.
func (s *Server) serveRequest(c *Conn, w http.ResponseWriter, r *http.Request) {
	defer s.reportPanic()
	if c.ChallengeOnly {
		w.Header().Set("Connection", "close")
	}
	if s.opts.Challenge != nil {
		answered := s.opts.Challenge(w, r)
		if answered {
			return
		}
	}
	proxies := s.current.Load().proxies
	visitor, forwarded := resolveVisitor(c, r, proxies)
	switch {
	case c.ChallengeOnly:
		panic(http.ErrAbortHandler)
	case headerBytes(r) > maxHeaderBytes:
		http.Error(w, "431 Request Header Fields Too Large", http.StatusRequestHeaderFieldsTooLarge)
	case forwarded && c.Denies != nil && c.Denies(visitor.Addr.Addr()):
		http.Error(w, "403 Forbidden", http.StatusForbidden)
	case c.Plain && (!forwarded || r.Header.Get("X-Forwarded-Proto") == "http"):
		redirectToHTTPS(w, r)
	default:
		s.handler.ServeHTTP(w, withVisitor(r, visitor))
	}
}

func (s *Server) serveContent(w http.ResponseWriter, r *http.Request) {
	site := s.current.Load()
	r, done := s.requests.admit(w, r, site.maxRequests)
	defer done()
	site.handler.ServeHTTP(w, r)
}

// reportPanic is needed because the log of net/http is discarded.
func (s *Server) reportPanic() {
	value := recover()
	if value == nil {
		return
	}
	if value != http.ErrAbortHandler { //nolint:errorlint // net/http compares it in the same way
		s.opts.OnPanic(value, debug.Stack())
	}
	panic(http.ErrAbortHandler)
}

func headerBytes(r *http.Request) int {
	n := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			n += len(name) + len(value)
		}
	}
	return n
}

// redirectToHTTPS does what an ordinary site's port 80 does.
func redirectToHTTPS(w http.ResponseWriter, r *http.Request) {
	host := (&url.URL{Host: r.Host}).Hostname()
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() {
		host = "[" + host + "]"
	}
	if host == "" {
		http.Error(w, "400 Bad Request", http.StatusBadRequest)
		return
	}
	to := url.URL{Scheme: "https", Host: host, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: r.URL.RawQuery}
	http.Redirect(w, r, to.String(), http.StatusMovedPermanently)
}
