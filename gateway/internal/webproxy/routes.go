package webproxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/internal/reason"
)

// transferTime is how long a request's body, or an answer, may take.
const transferTime = 2 * time.Minute

// Serve stands in front of a site. A request without a true capability or token goes to the site
// untouched, and one with either never does.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, site http.Handler) {
	st := s.state.Load()
	if st == nil {
		site.ServeHTTP(w, r)
		return
	}
	token, hasToken := tokenOf(r)
	var n *session
	if hasToken {
		n = s.find(token)
	}
	if n == nil && !st.holdsCredential(r) {
		site.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	if s.Draining() {
		w.Header().Set("Connection", "close") // so that the next request goes to the successor
	}
	route, _ := strings.CutPrefix(r.URL.Path, st.base())
	switch route = r.Method + " " + route; {
	case n != nil:
		s.serveSession(w, r, route, n)
	case route == routePage:
		s.servePage(w, r, st)
	case route == routeCreate && hasToken:
		s.createSession(w, r, st, token)
	default:
		notFound(w)
	}
}

const (
	routePage      = "GET "
	routeCreate    = "POST api/v1/session"
	routeDelete    = "DELETE api/v1/session"
	routeUp        = "POST api/v1/up"
	routeDown      = "POST api/v1/down"
	routeWebSocket = "GET api/v1/ws"
)

func tokenOf(r *http.Request) (credential, bool) {
	if text, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		return parseCredential(text)
	}
	return parseCredential(strings.TrimPrefix(r.Header.Get("Sec-WebSocket-Protocol"), subprotocolPrefix))
}

func notFound(w http.ResponseWriter) { w.WriteHeader(http.StatusNotFound) }

func tryAgain(w http.ResponseWriter) {
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(http.StatusServiceUnavailable)
}

func (s *Server) createSession(w http.ResponseWriter, r *http.Request, st *state, bootstrap credential) {
	secret, ok := st.capabilities.findToken(&bootstrap, bootstrapLabel)
	if !ok || !bootstrap.fresh(time.Now()) || s.Path.Refusal(secret) != reason.None {
		notFound(w)
		return
	}
	u := s.enter(secret)
	if u == nil {
		tryAgain(w)
		return
	}
	defer u.leave()
	http.NewResponseController(w).SetReadDeadline(time.Now().Add(transferTime))
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(len(helloFrame))+1))
	if err != nil {
		tryAgain(w)
		return
	}
	from, done := s.Visitor(r)
	defer done()
	if !bytes.Equal(body, helloFrame) {
		s.Path.Refuse(secret, from, reason.BadProtocol, "WEB: the session does not start with HELLO of version 1")
		notFound(w)
		return
	}
	n := s.open(st, st.key.session(bootstrap, secret), secret, from)
	if n == nil {
		tryAgain(w)
		return
	}
	h := w.Header()
	h.Set("Content-Type", "application/octet-stream")
	h.Set("X-Session-Token", n.token.encode())
	h.Set("X-Down-Cursor", "0")
	h.Set("X-Carrier-Mode", n.carrier.wireName())
	_, _ = w.Write(welcomeFrame) // the page asks again
}

func (s *Server) serveSession(w http.ResponseWriter, r *http.Request, route string, n *session) {
	entered := n.user.enter()
	if !entered {
		tryAgain(w)
		return
	}
	defer n.user.leave()
	from, done := s.Visitor(r)
	defer done()
	n.hearFrom(from)

	var err error
	switch {
	case route == routeUp && n.carrier == HTTPS:
		err = serveUp(w, r, n, from)
	case route == routeDown && n.carrier == HTTPS:
		err = serveDown(w, r, n, from)
	case route == routeWebSocket && n.carrier == WebSocket:
		serveWebSocket(w, r, n, from)
	case route == routeDelete:
		n.close()
		w.WriteHeader(http.StatusNoContent)
	default:
		notFound(w)
	}
	switch {
	case err == nil:
	case errors.Is(err, errBusy), errors.Is(err, errCutBody):
		tryAgain(w)
	case errors.Is(err, errSessionClosed), errors.Is(err, errHeader):
		notFound(w)
	default:
		n.fail(err, from)
		notFound(w)
	}
}

var errHeader = errors.New("a request lacks its lane or its number")

// numbersOf returns a request's lane, and the number in another header.
func numbersOf(r *http.Request, header string) (lane uint32, number uint64, err error) {
	id, laneErr := strconv.ParseUint(r.Header.Get("X-Lane-Id"), 10, 24)
	number, err = strconv.ParseUint(r.Header.Get(header), 10, 63)
	if laneErr != nil || err != nil {
		return 0, 0, errHeader
	}
	return uint32(id), number, nil
}

func serveUp(w http.ResponseWriter, r *http.Request, n *session, from Visitor) error {
	lane, seq, err := numbersOf(r, "X-Up-Seq")
	if err != nil {
		return err
	}
	http.NewResponseController(w).SetReadDeadline(time.Now().Add(transferTime))
	if r.ContentLength > smallBuffer { // HTTP/2 answers each part of the body with new credit
		uncork := from.Cork()
		defer uncork()
	}
	body, err := n.readBatch(r.Body, r.ContentLength, func() error { return errBusy })
	if err != nil {
		return err
	}
	defer n.user.free(body)
	frames, err := parseBatch(body.b)
	if err != nil {
		return err
	}
	if err := n.receiveOnLane(lane, seq, frames, from); err != nil {
		return err
	}
	w.Header().Set("X-Up-Ack", strconv.FormatUint(seq, 10))
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func serveDown(w http.ResponseWriter, r *http.Request, n *session, from Visitor) error {
	lane, cursor, err := numbersOf(r, "X-Down-Cursor")
	if err != nil {
		return err
	}
	b, err := n.poll(r.Context(), lane, cursor, from)
	h := w.Header()
	if errors.Is(err, errLaneClosed) {
		h.Set("X-Lane-Closed", "1")
	} else if err != nil {
		return err
	}
	if b == nil {
		h.Set("X-Down-Cursor", strconv.FormatUint(cursor, 10))
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	h.Set("X-Down-Cursor", strconv.FormatUint(cursor+1, 10))
	h.Set("Content-Type", "application/octet-stream")
	h.Set("Content-Length", strconv.Itoa(b.size))
	http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTime + b.slowestFetch()))
	_ = n.send(b, from, func(chunk []byte) error { // the page asks for the batch again
		_, err := w.Write(chunk)
		return err
	})
	return nil
}
