package panel

import (
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"mmgate/gateway/api"
)

// request is one request for a page.
type request struct {
	*http.Request
	w       http.ResponseWriter
	session *session // nil before the login
	api     *api.Client

	idempotencyKey string // for the calls to the API that follow

	mu      sync.Mutex
	notices []notice // for the page that is shown next
}

// notice is a line at the top of a page.
type notice struct {
	Tone string // "ok", "warn" or "bad"
	Text string
}

// open serves a page to anyone.
func (p *Panel) open(page func(*request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, httpRequest *http.Request) {
		httpRequest.Body = http.MaxBytesReader(w, httpRequest.Body, maxLoginForm)
		r := &request{Request: httpRequest, w: w}
		r.serve(withForm(page))
	})
}

// private serves a page to those who have logged in.
func (p *Panel) private(page func(*request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, httpRequest *http.Request) {
		r := &request{Request: httpRequest, w: w}
		if cookie, err := r.Cookie(r.cookieName()); err == nil {
			r.session = p.sessions.find(cookie.Value, r.refresh() == "", time.Now())
		}
		if r.session == nil {
			r.askToLogIn()
			return
		}
		p.opts.Admitted(r.Context())
		r.api = api.NewHandlerClient(http.HandlerFunc(func(w http.ResponseWriter, call *http.Request) {
			if r.idempotencyKey != "" {
				call.Header.Set("Idempotency-Key", r.idempotencyKey)
			}
			p.opts.API.ServeHTTP(w, call)
		}))
		r.api.Warn, r.api.Via = r.warn, api.ViaPanel
		r.serve(page)
	})
}

func withForm(page func(*request) error) func(*request) error {
	return func(r *request) error {
		r.Body = http.MaxBytesReader(r.w, r.Body, maxForm)
		if err := r.ParseForm(); err != nil {
			return badRequest("the form cannot be read: %v", err)
		}
		return page(r)
	}
}

func (r *request) serve(page func(*request) error) {
	err := page(r)
	if err == nil {
		return
	}
	status := statusOf(err)
	if err := r.render(status, "error", http.StatusText(status), err.Error()); err != nil {
		http.Error(r.w, err.Error(), http.StatusInternalServerError)
	}
}

func statusOf(err error) int {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Status
	}
	return http.StatusInternalServerError
}

func badRequest(format string, args ...any) error {
	return &api.Error{Status: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}

func notFound(*request) error {
	return &api.Error{Status: http.StatusNotFound, Message: "there is no such page"}
}

// refresh is what the script wants of a page that it shows already: "live", "all", or "" for a person's own request.
func (r *request) refresh() string { return r.Header.Get("X-Refresh") }

func (r *request) notify(tone, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := (notice{tone, text}); !slices.Contains(r.notices, n) {
		r.notices = append(r.notices, n)
	}
}

func (r *request) warn(warnings []string) {
	for _, text := range warnings {
		r.notify("warn", text)
	}
}

// redirect leaves the notices with the session, so that they stay out of the address.
func (r *request) redirect(address string) error {
	if r.session != nil {
		r.session.notices.Store(&r.notices)
	}
	http.Redirect(r.w, r.Request, address, http.StatusSeeOther)
	return nil
}

func (r *request) download(name, contentType string, write func(io.Writer) error) error {
	r.w.Header().Set("Content-Type", contentType)
	r.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(fileTimeout))
	if err := write(r.w); err != nil {
		panic(http.ErrAbortHandler) // so that nobody takes a part for the whole
	}
	return nil
}

// address returns a page's address. pairs are names and values; an empty value is left out.
// A user's name is always such a value, since a browser would resolve a path that ends in "..".
func address(page string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	if len(query) == 0 {
		return root + page
	}
	return root + page + "?" + query.Encode()
}
