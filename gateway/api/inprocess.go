package api

import (
	"bytes"
	"io"
	"net/http"
)

// NewHandlerClient returns a client that calls a handler in this process, with no socket between.
func NewHandlerClient(handler http.Handler) *Client { return &Client{Transport: inProcess{handler}} }

// inProcess is a transport that calls a handler.
type inProcess struct{ http.Handler }

func (t inProcess) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body == nil {
		request.Body = http.NoBody
	}
	answer := &recording{header: http.Header{}, status: http.StatusOK}
	t.ServeHTTP(answer, request)
	return &http.Response{StatusCode: answer.status, Header: answer.header, Body: io.NopCloser(answer)}, nil
}

type recording struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *recording) Header() http.Header    { return r.header }
func (r *recording) WriteHeader(status int) { r.status = status }
