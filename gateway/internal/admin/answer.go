package admin

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users"
)

const (
	jsonType = "application/json; charset=utf-8"

	// writeTimeout is how long a client may leave an answer unread.
	writeTimeout = 30 * time.Second
)

// Raw is an answer without the envelope. Write is always called, once. If it
// fails the connection is broken off, so that nobody takes a part for the whole.
type Raw struct {
	ContentType string
	Write       func(io.Writer) error
}

func rawBytes(contentType string, body []byte) Raw {
	return Raw{contentType, func(w io.Writer) error {
		_, err := w.Write(body)
		return err
	}}
}

// list is data that is encoded an item at a time, since it may have a million.
type list iter.Seq[any]

// Errorf returns a refusal with its HTTP status and the API's code.
func Errorf(status int, code, format string, args ...any) error {
	return &api.Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return Errorf(http.StatusBadRequest, "bad_request", format, args...)
}

var errNotRunning = Errorf(http.StatusServiceUnavailable, "not_running", "this needs the gateway, which is not running; start it with mmgate run")

var errorKinds = []struct {
	kind   error
	status int
	code   string
}{
	{users.ErrNotFound, http.StatusNotFound, "not_found"},
	{upstream.ErrNotFound, http.StatusNotFound, "not_found"},
	{users.ErrInvalid, http.StatusBadRequest, "bad_request"},
	{users.ErrExists, http.StatusConflict, "user_exists"},
	{users.ErrRevision, http.StatusConflict, "revision_conflict"},
	{users.ErrFileOwned, http.StatusConflict, "file_owned"},
	{users.ErrKeyReused, http.StatusUnprocessableEntity, "idempotency_key_reused"},
	{users.ErrFleet, http.StatusServiceUnavailable, "fleet_unavailable"},
	{users.ErrStore, http.StatusServiceUnavailable, "store_failing"},
}

func classify(err error) *api.Error {
	if e, ok := errors.AsType[*api.Error](err); ok {
		return e
	}
	for _, k := range errorKinds {
		if errors.Is(err, k.kind) {
			return &api.Error{Status: k.status, Code: k.code, Message: err.Error()}
		}
	}
	return &api.Error{Status: http.StatusInternalServerError, Code: "internal_error", Message: err.Error()}
}

// handler turns what handle returns into an HTTP answer.
func (s *Server) handler(handle func(*Request) (any, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, httpRequest *http.Request) {
		r := &Request{Request: httpRequest, writer: w, status: http.StatusOK}
		if r.ContentLength != 0 {
			// This also bounds the wait for a body that nobody asks for. The server lifts it at the body's end.
			http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
		}
		answer := s.answer(r, handle)
		w.Header().Set("Content-Type", answer.ContentType)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store") // links hold secrets
		w.WriteHeader(r.status)
		out := bufio.NewWriterSize(patientWriter{w}, 32<<10)
		if err := errors.Join(answer.Write(out), out.Flush()); err != nil {
			panic(http.ErrAbortHandler)
		}
	})
}

func (s *Server) answer(r *Request, handle func(*Request) (any, error)) Raw {
	id := s.requests.Add(1)
	// A reading carries the revision from before it, so that If-Match never vouches for more than was seen.
	revision := s.revision()
	data, err := handle(r)
	if err != nil {
		r.discardBody()
		refusal := classify(err)
		r.status = refusal.Status
		return Raw{jsonType, func(w io.Writer) error {
			return newEncoder(w).Encode(map[string]any{"ok": false, "error": refusal, "request_id": id})
		}}
	}
	if r.Method != http.MethodGet {
		revision = s.revision()
	}
	switch data := data.(type) {
	case Raw:
		return data
	case list:
		return Raw{jsonType, func(w io.Writer) error { return writeList(w, data, revision, r.total) }}
	}
	return Raw{jsonType, func(w io.Writer) error {
		return newEncoder(w).Encode(api.Envelope[any]{OK: true, Data: data, Revision: revision, Warnings: r.warnings})
	}}
}

func (s *Server) revision() string { return s.opts.Users.Revision() }

func newEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false) // links have & in them
	return encoder
}

// writeList and writeArray rely on w to remember an error until the next item or the end.
func writeList(w io.Writer, items list, revision string, total *int) error {
	fmt.Fprint(w, `{"ok":true,"data":`)
	if err := writeArray(w, items); err != nil {
		return err
	}
	if total != nil {
		fmt.Fprintf(w, `,"total":%d`, *total)
	}
	_, err := fmt.Fprintf(w, `,"revision":%q}`+"\n", revision)
	return err
}

// writeArray writes an item on each line.
func writeArray(w io.Writer, items list) error {
	fmt.Fprint(w, "[")
	encoder, comma := newEncoder(w), ""
	for item := range items {
		fmt.Fprint(w, comma)
		if err := encoder.Encode(item); err != nil {
			return err
		}
		comma = ","
	}
	_, err := fmt.Fprint(w, "]")
	return err
}

// patientWriter lets an answer take as long as it needs, while the client keeps reading.
type patientWriter struct{ http.ResponseWriter }

func (w patientWriter) Write(p []byte) (int, error) {
	http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout))
	return w.ResponseWriter.Write(p)
}
