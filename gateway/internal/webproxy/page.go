package webproxy

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"mmgate/gateway/internal/reason"
)

//go:embed bridge.js
var script string

var scriptHash = sync.OnceValue(func() string {
	sum := sha256.Sum256([]byte(script))
	return base64.StdEncoding.EncodeToString(sum[:])
})

// servePage answers the app's first request. Clients without a web view take the page's only
// quoted word of 43 characters as the token.
func (s *Server) servePage(w http.ResponseWriter, r *http.Request, st *state) {
	text, _ := strings.CutPrefix(r.URL.RawQuery, "bridge=")
	capability, _ := parseCredential(text) // what does not parse fits nobody
	secret, ok := st.capabilities.find(&capability)
	if !ok {
		notFound(w)
		return
	}
	u := s.enter(secret)
	if u == nil {
		tryAgain(w)
		return
	}
	defer u.leave()
	from, done := s.Visitor(r)
	defer done()
	if why := s.Path.Refusal(secret); why != reason.None {
		s.Path.Refuse(secret, from, why, "with a WEB link")
		notFound(w)
		return
	}
	token := st.key.bootstrap(capability, secret, time.Now())
	page := `<!doctype html><meta charset="utf-8"><title></title><script data-token="` + token.encode() + `">` + script + "</script>\n"

	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Length", strconv.Itoa(len(page)))
	h.Set("Cache-Control", "no-store, no-transform") // a CDN that minified the script would break its hash
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Security-Policy", "default-src 'none'; base-uri 'none'; form-action 'none'; script-src 'sha256-"+scriptHash()+
		"'; connect-src 'self' wss://"+st.Host+"; frame-ancestors http://127.0.0.1:*; sandbox allow-same-origin allow-scripts")
	http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTime))
	_, _ = io.WriteString(w, page) // the app loads it again
}
