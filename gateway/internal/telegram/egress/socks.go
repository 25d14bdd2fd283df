package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"

	"golang.org/x/net/proxy"

	"mmgate/transparent"
)

// SOCKS5 is a proxy and its login. The zero value is none.
type SOCKS5 struct {
	Host           string // with the port
	user, password string
}

// ParseSOCKS5 reads socks5://[user:password@]host:port. Its error does not
// repeat the URL, which may hold a password.
func ParseSOCKS5(raw string) (SOCKS5, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "socks5" && u.Scheme != "socks5h" || u.Hostname() == "" {
		return SOCKS5{}, errors.New("not a SOCKS5 URL: write socks5://user:password@host:1080, with special characters percent-encoded")
	}
	password, _ := u.User.Password()
	return SOCKS5{u.Host, u.User.Username(), password}, nil
}

// HasLogin reports whether the proxy's URL held a secret.
func (s SOCKS5) HasLogin() bool { return s.user != "" || s.password != "" }

// String leaves the login out.
func (s SOCKS5) String() string { return s.Host }

// GoString does so for %#v.
func (s SOCKS5) GoString() string { return s.Host }

// dial also returns the address that the proxy says it connects from, if that is an IP address.
func (s SOCKS5) dial(ctx context.Context, bind transparent.Bind, address string) (*net.TCPConn, netip.AddrPort, error) {
	var auth *proxy.Auth
	if s.HasLogin() {
		auth = &proxy.Auth{User: s.user, Password: s.password}
	}
	hop := firstHop{bind: bind}
	d, err := proxy.SOCKS5("tcp", s.Host, auth, &hop)
	if err != nil {
		return nil, netip.AddrPort{}, err
	}
	conn, err := d.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, netip.AddrPort{}, err
	}
	bound, _ := netip.ParseAddrPort(conn.(interface{ BoundAddr() net.Addr }).BoundAddr().String())
	return hop.conn, bound, nil
}

// firstHop dials the proxy and keeps the socket, which package proxy returns
// only inside a wrapper.
type firstHop struct {
	bind transparent.Bind
	conn *net.TCPConn
}

func (h *firstHop) Dial(network, addr string) (net.Conn, error) {
	return h.DialContext(context.Background(), network, addr)
}

func (h *firstHop) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	c, err := h.bind.DialContext(ctx, network, addr)
	h.conn, _ = c.(*net.TCPConn)
	return c, err
}
