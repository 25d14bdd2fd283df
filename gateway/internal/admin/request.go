package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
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
	status   int
	warnings []string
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
	return body, nil
}

// object reads a body that is a JSON object. An empty body is an empty object.
func (r *Request) object() (map[string]json.RawMessage, error) {
	body, err := r.body(maxBody)
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if err != nil || len(body) == 0 {
		return nil, err
	}
	if !utf8.Valid(body) { // the decoder would quietly change a name
		return nil, badRequest("the body is not UTF-8")
	}
	var fields map[string]json.RawMessage
	err = json.Unmarshal(body, &fields)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, badRequest("the body is not JSON, at byte %d: %v", syntax.Offset, err)
	} else if err != nil || fields == nil {
		return nil, badRequest("the body must be a JSON object")
	}
	return fields, nil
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
