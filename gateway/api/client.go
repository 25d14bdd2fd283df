package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// defaultTimeout is how long a Call may take, unless its context has a deadline of its own.
const defaultTimeout = 5 * time.Minute

var (
	// ErrNoAnswer means that the gateway took the request, and did not answer in time.
	ErrNoAnswer = errors.New("the gateway does not answer; look at its log")

	// ErrOlderGateway means that the gateway does not know a route that this release has.
	ErrOlderGateway = errors.New("the running gateway is older than this command; run mmgate upgrade")
)

// Client calls the API of one gateway.
type Client struct {
	// Transport carries the requests, whatever host their URL names.
	Transport http.RoundTripper

	// Warn, if set, gets the warnings of each answer.
	Warn func([]string)

	// Via, if set, is sent as ViaHeader.
	Via string
}

// NewClient returns a client that calls dial to reach the admin socket. Each request has a
// connection of its own, so that after an upgrade it reaches the new process.
func NewClient(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
	}}
}

// Path joins a route's beginning with segments that may hold any text.
func Path(prefix string, segments ...string) string {
	for _, segment := range segments {
		prefix += "/" + strings.ReplaceAll(url.PathEscape(segment), ".", "%2E")
	}
	return prefix
}

// Call makes a request and returns the envelope's data. body is nil, an
// io.Reader, or a value to send as JSON. A refusal is an *Error.
func Call[T any](ctx context.Context, c *Client, method, path string, body any) (T, error) {
	answer, err := CallEnvelope[T](ctx, c, method, path, body)
	return answer.Data, err
}

// CallEnvelope is Call for the whole envelope.
func CallEnvelope[T any](ctx context.Context, c *Client, method, path string, body any) (answer Envelope[T], _ error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
	}
	reader, err := c.Open(ctx, method, path, body)
	if err != nil {
		return answer, err
	}
	defer reader.Close()
	if err := json.NewDecoder(reader).Decode(&answer); err != nil {
		return answer, fmt.Errorf("read the gateway's answer: %w", err)
	}
	if c.Warn != nil {
		c.Warn(answer.Warnings)
	}
	return answer, nil
}

// Get is Call for a GET request.
func Get[T any](ctx context.Context, c *Client, path string) (T, error) {
	return Call[T](ctx, c, http.MethodGet, path, nil)
}

// Open is Call for an answer that has no envelope. The caller closes it.
func (c *Client) Open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	response, err := c.Send(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	var answer Envelope[any]
	err = json.NewDecoder(response.Body).Decode(&answer)
	if err != nil || answer.Error == nil {
		return nil, fmt.Errorf("the gateway answered with status %d", response.StatusCode)
	}
	if strings.HasPrefix(answer.Error.Message, NoSuchRoute) {
		return nil, ErrOlderGateway
	}
	answer.Error.Status = response.StatusCode
	return nil, answer.Error
}

// Send makes a request and returns the response as it is, whatever its status. The caller closes its body.
func (c *Client) Send(ctx context.Context, method, path string, body any) (*http.Response, error) {
	reader, isReader := body.(io.Reader)
	if body != nil && !isReader {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		reader = bytes.NewReader(encoded)
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://mmgate"+path, reader)
	if err != nil {
		return nil, err
	}
	if c.Via != "" {
		request.Header.Set(ViaHeader, c.Via)
	}
	response, err := c.Transport.RoundTrip(request)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, ErrNoAnswer
	}
	return response, err
}
