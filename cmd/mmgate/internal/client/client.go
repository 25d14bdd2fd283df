// Package client calls the gateway's HTTP API for the commands.
package client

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

	"mmgate/gateway"
	"mmgate/gateway/api"
)

// patience is how long a Call may take, unless its context has a deadline of its own.
const patience = 5 * time.Minute

var (
	// ErrNoAnswer means that the gateway took the request, and did not answer in time.
	ErrNoAnswer = errors.New("the gateway does not answer; look at its log")

	// ErrOlderGateway means that the gateway does not know a route that this release has.
	ErrOlderGateway = errors.New("the running gateway is older than this command; run mmgate upgrade")
)

// Client reaches one gateway, or its store.
type Client struct {
	// Warn, if set, gets the warnings of each answer.
	Warn func([]string)

	transport http.RoundTripper
	close     func() error // nil while a gateway answers
}

// Connect returns a client of the running gateway. Each request has a connection
// of its own, so after an upgrade it reaches the successor. With no gateway a
// request fails with gateway.ErrNotRunning.
func Connect(cfg *gateway.Config) *Client {
	return &Client{transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return gateway.DialAdmin(ctx, cfg) },
	}}
}

// ConnectOrOpen is Connect, but with no gateway it opens the store. Close the client.
func ConnectOrOpen(ctx context.Context, cfg *gateway.Config) (*Client, error) {
	conn, err := gateway.DialAdmin(ctx, cfg)
	if err == nil {
		return Connect(cfg), conn.Close()
	} else if !errors.Is(err, gateway.ErrNotRunning) {
		return nil, err
	}
	handler, closeStore, err := gateway.OpenStore(cfg)
	if err != nil {
		return nil, err
	}
	return &Client{transport: inProcess{handler}, close: closeStore}, nil
}

// Running reports whether a gateway answers, rather than the store.
func (c *Client) Running() bool { return c.close == nil }

// Close closes the store, if the client has opened it.
func (c *Client) Close() error {
	if c.close == nil {
		return nil
	}
	return c.close()
}

// Path joins a route's beginning with segments that may hold any text.
func Path(prefix string, segments ...string) string {
	for _, segment := range segments {
		prefix += "/" + strings.ReplaceAll(url.PathEscape(segment), ".", "%2E")
	}
	return prefix
}

// Call makes a request and returns the envelope's data. body is nil, an
// io.Reader, or a value to send as JSON. A refusal is an *api.Error.
func Call[T any](ctx context.Context, c *Client, method, path string, body any) (T, error) {
	answer, err := CallEnvelope[T](ctx, c, method, path, body)
	return answer.Data, err
}

// CallEnvelope is Call for the whole envelope.
func CallEnvelope[T any](ctx context.Context, c *Client, method, path string, body any) (answer api.Envelope[T], _ error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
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

// Get is Call for a reading.
func Get[T any](ctx context.Context, c *Client, path string) (T, error) {
	return Call[T](ctx, c, http.MethodGet, path, nil)
}

// Open is Call for an answer that has no envelope. The caller closes it.
func (c *Client) Open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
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
	response, err := c.transport.RoundTrip(request)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, ErrNoAnswer
	case err != nil:
		return nil, err
	case response.StatusCode < http.StatusMultipleChoices:
		return response.Body, nil
	}
	defer response.Body.Close()
	var answer api.Envelope[any]
	if json.NewDecoder(response.Body).Decode(&answer) != nil || answer.Error == nil {
		return nil, fmt.Errorf("the gateway answered with status %d", response.StatusCode)
	}
	if strings.HasPrefix(answer.Error.Message, api.NoSuchRoute) {
		return nil, ErrOlderGateway
	}
	answer.Error.Status = response.StatusCode
	return nil, answer.Error
}
