package middle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"mmgate/gateway/internal/telegram/egress"
)

const (
	maxDocument  = 1 << 20
	fetchTimeout = 20 * time.Second
)

func isURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

// public returns a source without what may be secret in a URL.
func public(source string) string {
	if !isURL(source) {
		return source
	}
	u, err := url.Parse(source)
	if err != nil {
		return "the URL"
	}
	return u.Scheme + "://" + u.Host + u.Path
}

// fetch reads a file or a URL. date is the web server's time, if it gave one.
func fetch(ctx context.Context, source string, way egress.Way) (body []byte, date time.Time, err error) {
	if !isURL(source) {
		body, err = readFile(source)
		return body, date, err
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return nil, date, errors.New("malformed URL")
	}
	transport := &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}
	if way.IsDirect() {
		transport.Proxy = http.ProxyFromEnvironment
	} else {
		transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, _, err := way.DialFrom(ctx, address)
			if err != nil {
				return nil, err
			}
			return conn, nil
		}
	}
	defer transport.CloseIdleConnections()
	resp, err := (&http.Client{Transport: transport}).Do(req)
	if err != nil {
		return nil, date, errors.Unwrap(err) // the wrapper repeats the URL
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, date, fmt.Errorf("HTTP status %d", resp.StatusCode)
	}
	date, _ = http.ParseTime(resp.Header.Get("Date")) // zero without one
	body, err = readBounded(resp.Body)
	return body, date, err
}

func readFile(path string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, errors.Unwrap(err)
	} else if !info.Mode().IsRegular() { // opening a FIFO would block
		return nil, errors.New("not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	return readBounded(f)
}

func readBounded(r io.Reader) ([]byte, error) {
	b, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if len(b) > maxDocument {
		return nil, errors.New("larger than 1 MiB")
	}
	return b, err
}

// save replaces a file, so that a crash or a full disk leaves the old content.
func save(path string, b []byte) error {
	return renameio.WriteFile(path, b, 0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
}
