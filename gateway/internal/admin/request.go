package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"mmgate/gateway/internal/users"
)

const (
	maxBody     = 64 << 10
	bodyTimeout = time.Minute
	maxWarnings = 100
)

// Request is one request to the API.
type Request struct {
	*http.Request
	writer   http.ResponseWriter
	local    bool // came over the admin socket
	status   int
	total    *int           // of a list that may be paged
	receipt  *users.Receipt // nil without an Idempotency-Key
	warnings []string
	bodyRead bool
}

// Warnf adds a warning to an answer that succeeds.
func (r *Request) Warnf(format string, args ...any) {
	if len(r.warnings) < maxWarnings {
		r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
	} else if len(r.warnings) == maxWarnings {
		r.warnings = append(r.warnings, "further warnings are left out")
	}
}

// body reads the whole body, of at most limit bytes.
func (r *Request) body(limit int64) ([]byte, error) {
	tooLarge := Errorf(http.StatusRequestEntityTooLarge, "payload_too_large", "the body is over %d bytes; send less at a time", limit)
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(r.writer, r.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge
	} else if err != nil {
		return nil, badRequest("cannot read the body: %v", err)
	}
	r.bodyRead = true
	r.hashRequest(body)
	return body, nil
}

// discardBody reads the rest of a refused request's body, if its declared length is within bounds. If the
// connection closed while the client was still sending, it would see a broken pipe instead of the refusal.
func (r *Request) discardBody() {
	const most, wait = 64 << 20, 5 * time.Second
	if r.bodyRead || r.ContentLength <= 0 || r.ContentLength > most || r.Header.Get("Expect") != "" {
		return
	}
	http.NewResponseController(r.writer).SetReadDeadline(time.Now().Add(wait))
	_, _ = io.CopyN(io.Discard, r.Body, most) // the refusal is sent either way
}

// object reads a body that is a JSON object. An empty body is an empty object.
func (r *Request) object() (map[string]json.RawMessage, error) {
	body, err := r.body(maxBody)
	if err != nil {
		return nil, err
	}
	return parseObject(body)
}

func parseObject(body []byte) (map[string]json.RawMessage, error) {
	fields := map[string]json.RawMessage{}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if len(body) == 0 {
		return fields, nil
	}
	if !utf8.Valid(body) { // the decoder would quietly change a name
		return nil, badRequest("the body is not UTF-8")
	}
	err := json.Unmarshal(body, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, badRequest("the body is not JSON, at byte %d: %v", syntax.Offset, err)
	}
	// Decoding into the map would keep only the last of two fields with one name.
	decoder := json.NewDecoder(bytes.NewReader(body))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil, badRequest("the body must be a JSON object")
	}
	for decoder.More() {
		token, _ := decoder.Token() // the syntax has been checked
		name, _ := token.(string)
		if _, twice := fields[name]; twice {
			return nil, badRequest("the field %.64q is given twice", name)
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return nil, badRequest("the body is not JSON: %v", err)
		}
		fields[name] = value
	}
	return fields, nil
}

// checkNoBody passes what HTTP libraries send for nothing: no bytes, {} or null.
func (r *Request) checkNoBody() error {
	body, err := r.body(maxBody)
	if err != nil || string(bytes.TrimSpace(body)) == "null" {
		return err
	}
	fields, err := parseObject(body)
	if len(fields) > 0 {
		return badRequest("unknown field %.64q; this route takes no body", slices.Min(slices.Collect(maps.Keys(fields))))
	}
	return err
}

// checkQuery refuses a parameter that is in neither list, and a second value for one of the first.
func (r *Request) checkQuery(single, repeatable []string) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return badRequest("the query is malformed: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case slices.Contains(repeatable, name):
		case !slices.Contains(single, name):
			return badRequest("unknown query parameter %.64q; this route takes %s", name, cmp.Or(strings.Join(slices.Concat(single, repeatable), ", "), "none"))
		case len(query[name]) > 1:
			return badRequest("the query parameter %q is given twice", name)
		}
	}
	return nil
}

// ifMatch returns the revision that a change depends on, or "".
func (r *Request) ifMatch() string {
	if revision := strings.Trim(r.Header.Get("If-Match"), `" `); revision != "*" {
		return revision
	}
	return ""
}

// flag reads a query parameter that is true or false.
func (r *Request) flag(name string) (bool, error) {
	query := r.URL.Query()
	if query.Get(name) == "" {
		return query.Has(name), nil
	}
	on, err := strconv.ParseBool(query.Get(name))
	if err != nil {
		return false, badRequest("%s must be true or false", name)
	}
	return on, nil
}

func (r *Request) wrongMethod(allowed []string) error {
	list := strings.Join(allowed, ", ")
	r.writer.Header().Set("Allow", list)
	return Errorf(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes %s", list)
}

func (r *Request) unauthorized(key string) error {
	r.writer.Header().Set("WWW-Authenticate", "Bearer")
	r.writer.Header().Set("Connection", "close")
	return Errorf(http.StatusUnauthorized, "unauthorized", "send %s in the Authorization header", key)
}
