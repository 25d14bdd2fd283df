package customer

import (
	"net/http"
	"path"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/capability"
	"mmgate/gateway/internal/mtproto"
)

// The site's own bound on requests does not cover the page.
const (
	maxRequests     = 256
	maxUserRequests = 8
	writeTimeout    = 30 * time.Second
)

// Account is all that a page may show. The operator's note is not part of it.
type Account struct {
	Name        string
	Status      string // as in api.User, like the rest
	Used        int64
	Quota       *int64
	QuotaPeriod string
	Expires     *time.Time
	Edges       []api.EdgeLinks
}

// Options is what a Server needs besides its Settings.
type Options struct {
	// Follow has the index told of all users' secrets, in place of an earlier one. With nil, none is told.
	Follow func(*capability.Index)
	// Account returns false if no user has the secret.
	Account func(mtproto.Secret) (Account, bool)
}

// Server serves the pages, and outlives reloads. Any goroutine may call Serve.
type Server struct {
	opts  Options
	state atomic.Pointer[state] // nil while the page is off

	rendering sync.Mutex // so that QR codes take at most one core from the clients

	mu       sync.Mutex
	requests int
	byUser   map[mtproto.Secret]int
}

// state is what a reload replaces.
type state struct {
	Settings
	index *capability.Index
}

// New returns a Server that is off.
func New(opts Options) *Server { return &Server{opts: opts, byUser: map[mtproto.Secret]int{}} }

// Configure applies to the requests that follow.
func (s *Server) Configure(settings Settings) {
	switch old := s.state.Load(); {
	case settings.URL != nil && old != nil:
		s.state.Store(&state{settings, old.index})
	case settings.URL != nil:
		index := capability.NewIndex(appendHint)
		s.opts.Follow(index)
		s.state.Store(&state{settings, index})
	case old != nil:
		s.state.Store(nil)
		s.opts.Follow(nil)
	}
}

// Serve stands in front of a site. It answers any address that ends in a user's token, whatever the
// host and the folder, so that old addresses outlive a new URL. The site gets the rest, without tokens.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, site http.Handler) {
	st := s.state.Load()
	if st == nil {
		site.ServeHTTP(w, r)
		return
	}
	secret, found := st.find(path.Base(r.URL.Path))
	answered := false
	if found && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		answered = s.servePage(w, r, secret)
	}
	if !answered {
		site.ServeHTTP(w, st.redact(r))
	}
}

// servePage writes nothing and returns false if the user has just been removed.
func (s *Server) servePage(w http.ResponseWriter, r *http.Request, secret mtproto.Secret) bool {
	if r.ProtoMajor == 2 { // HTTP/2 would buffer a body for as long as the answer takes
		_ = r.Body.Close()
	}
	h := w.Header()
	entered := s.enter(secret)
	if !entered {
		setPrivate(h)
		h.Set("Retry-After", "5")
		http.Error(w, "429 Too Many Requests", http.StatusTooManyRequests)
		return true
	}
	defer s.leave(secret)
	account, found := s.opts.Account(secret)
	if !found {
		return false
	}
	lang := chooseLanguage(r.Header.Get("Accept-Language"))
	page, err := s.render(&account, lang)
	setPrivate(h)
	if err != nil {
		http.Error(w, "500 Internal Server Error", http.StatusInternalServerError)
		return true
	}
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Language", lang.Tag.String())
	h.Set("Content-Length", strconv.Itoa(len(page)))
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // these fail if the visitor has left
	_, _ = w.Write(page)
	return true
}

func (s *Server) render(account *Account, lang *translation) ([]byte, error) {
	s.rendering.Lock()
	defer s.rendering.Unlock()
	return render(account, lang, time.Now())
}

// setPrivate keeps the page out of caches, search engines and frames, and its address out of other requests.
func setPrivate(h http.Header) {
	h.Set("Cache-Control", "no-store")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("X-Robots-Tag", "noindex, nofollow")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Security-Policy", contentPolicy)
}

// enter counts a request, unless there are too many. leave follows true.
func (s *Server) enter(secret mtproto.Secret) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests >= maxRequests || s.byUser[secret] >= maxUserRequests {
		return false
	}
	s.requests++
	s.byUser[secret]++
	return true
}

func (s *Server) leave(secret mtproto.Secret) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests--
	s.byUser[secret]--
	if s.byUser[secret] == 0 {
		delete(s.byUser, secret)
	}
}
