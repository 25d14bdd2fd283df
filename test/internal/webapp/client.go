package webapp

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/coder/websocket"

	"mmgate/test/internal/lab"
)

// PageOf returns the address that an app loads for a tg://webproxy link.
func PageOf(link string) (string, error) {
	u, err := url.Parse(link)
	if err != nil || u.Host != "webproxy" {
		return "", fmt.Errorf("%q is not a WEB link", link)
	}
	server, text := u.Query().Get("server"), u.Query().Get("secret")
	host, path, below := strings.Cut(server, "/")
	secret, err := hex.DecodeString(text)
	message := "tdesktop-web-proxy-bridge-v1\n" + host
	if below {
		message = "tdesktop-web-proxy-bridge-v2\n" + host + "\n" + path
		secret, err = base64.RawURLEncoding.DecodeString(text)
		if len(secret) == 0 || secret[0] != 0x70 {
			return "", fmt.Errorf("the secret of %q is not marked", link)
		}
		secret = secret[1:]
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(message))
	return "https://" + server + "/?bridge=" + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)), err
}

// Transport reaches every name at addr, from an address of host or "". It speaks HTTP/2 where it can.
func Transport(host *lab.Host, from, addr string, roots *x509.CertPool) *http.Transport {
	return &http.Transport{
		ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: roots},
		HTTP2: &http.HTTP2Config{MaxReadFrameSize: 16 << 10}, // as browsers have it
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, err := host.TryDial("tcp", from, addr)
			if err == nil {
				conn.SetDeadline(noDeadline)
			}
			return conn, err
		},
	}
}

// A Client speaks the session routes itself.
type Client struct {
	Transport http.RoundTripper
	Page      string // from PageOf

	Bootstrap, Token, Carrier string // set by Login

	ctx  context.Context
	stop context.CancelFunc
}

// NewClient returns a client that has sent nothing. Stop it when done.
func NewClient(transport http.RoundTripper, page string) *Client {
	c := &Client{Transport: transport, Page: page}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Stop ends the client's requests, and tells the server nothing.
func (c *Client) Stop() { c.stop() }

// An Answer is a whole response. Its Status is 0 if Err is set.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
	Err    error
}

func (a Answer) String() string {
	return fmt.Sprintf("status %d, %d bytes, error %v", a.Status, len(a.Body), a.Err)
}

// Do sends a request, with headers given as names and values in turn.
func (c *Client) Do(method, address string, body []byte, headers ...string) Answer {
	ctx, cancel := context.WithTimeout(c.ctx, lab.Patience)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return Answer{Err: err}
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := c.Transport.RoundTrip(r)
	if err != nil {
		return Answer{Err: err}
	}
	defer response.Body.Close()
	read := bytes.NewBuffer(make([]byte, 0, max(response.ContentLength, 0)+bytes.MinRead))
	if _, err := read.ReadFrom(response.Body); err != nil {
		return Answer{Err: err}
	}
	return Answer{Status: response.StatusCode, Header: response.Header, Body: read.Bytes()}
}

// Route returns the address of a route, such as "session".
func (c *Client) Route(name string) string {
	base, _, _ := strings.Cut(c.Page, "?")
	return base + "api/v1/" + name
}

var quotedToken = regexp.MustCompile(`"([\w-]{43})"`)

// Login loads the page, and trades its token for a session.
func (c *Client) Login() error {
	page := c.Do(http.MethodGet, c.Page, nil)
	token := quotedToken.FindSubmatch(page.Body)
	if token == nil {
		return fmt.Errorf("the page has no token: %v", page)
	}
	c.Bootstrap = string(token[1])
	answer := c.Create()
	if !bytes.Equal(answer.Body, Frame(Welcome, 0)) {
		return fmt.Errorf("no session: %v", answer)
	}
	c.Token, c.Carrier = answer.Header.Get("X-Session-Token"), answer.Header.Get("X-Carrier-Mode")
	return nil
}

// Create asks for the session of the bootstrap token.
func (c *Client) Create() Answer {
	return c.Do(http.MethodPost, c.Route("session"), Frame(Hello, 0, 1), "Authorization", "Bearer "+c.Bootstrap, "Content-Type", "application/octet-stream")
}

// Delete ends the session.
func (c *Client) Delete() Answer {
	return c.Do(http.MethodDelete, c.Route("session"), nil, "Authorization", "Bearer "+c.Token)
}

// Up sends frames on a lane.
func (c *Client) Up(lane uint32, seq int, frames ...[]byte) Answer {
	return c.Do(http.MethodPost, c.Route("up"), bytes.Join(frames, nil), "Authorization", "Bearer "+c.Token,
		"Content-Type", "application/octet-stream", "X-Lane-ID", fmt.Sprint(lane), "X-Up-Seq", strconv.Itoa(seq))
}

// Down polls a lane.
func (c *Client) Down(lane uint32, cursor int) Answer {
	return c.Do(http.MethodPost, c.Route("down"), nil, "Authorization", "Bearer "+c.Token, "X-Lane-ID", fmt.Sprint(lane), "X-Down-Cursor", strconv.Itoa(cursor))
}

// Start logs in, and carries an App's streams as the page would.
func (c *Client) Start() (app *App, err error) {
	if err := c.Login(); err != nil {
		return nil, err
	}
	switch c.Carrier {
	case "https-lanes":
		app = newLanes(c).app
	case "websocket":
		conn, _, err := websocket.Dial(c.ctx, c.Route("ws"), &websocket.DialOptions{ //nolint:bodyclose // Dial owns it
			HTTPClient: &http.Client{Transport: c.Transport}, Subprotocols: []string{"tproxy-v1." + c.Token},
		})
		if err != nil {
			return nil, err
		}
		app = overWebSocket(c.ctx, conn, func(string) {})
	default:
		return nil, fmt.Errorf("the carrier %q is unknown", c.Carrier)
	}
	app.receive(Frame(Welcome, 0))
	return app, nil
}

// overWebSocket takes binary messages as batches, and gives the others to onText.
func overWebSocket(ctx context.Context, conn *websocket.Conn, onText func(string)) *App {
	conn.SetReadLimit(2 << 20)
	app := newApp(func(frame []byte) { _ = conn.Write(ctx, websocket.MessageBinary, frame) }) // the reader fails too
	go func() {
		defer conn.CloseNow() //nolint:errcheck // it is over either way
		var message bytes.Buffer
		for {
			kind, r, err := conn.Reader(ctx)
			if message.Reset(); err == nil {
				_, err = io.Copy(&message, r)
			}
			switch {
			case err != nil:
				app.fail(err)
				return
			case kind == websocket.MessageText:
				onText(message.String())
			default:
				app.receive(bytes.Clone(message.Bytes()))
			}
		}
	}()
	return app
}
