package telegram

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"syscall"

	"golang.org/x/net/proxy"
	"golang.org/x/sys/unix"
)

// A SOCKS5 proxy carries direct connections to the DCs.
type SOCKS5 struct{ url *url.URL }

// ParseSOCKS5 reads socks5://[user:password@]host[:port]. Its error does not
// repeat the URL, which may hold a password.
func ParseSOCKS5(raw string) (*SOCKS5, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "socks5" && u.Scheme != "socks5h" || u.Hostname() == "" {
		return nil, errors.New("not a SOCKS5 URL: write socks5://user:password@host:1080, with special characters percent-encoded")
	}
	return &SOCKS5{u}, nil
}

// URL returns the proxy's URL, password included, or nil for a nil proxy.
func (s *SOCKS5) URL() *url.URL {
	if s == nil {
		return nil
	}
	return s.url
}

// Connect connects to one of r's addresses through the proxy, and blocks until it
// has or ctx ends. The caller owns the descriptor, which is non-blocking and
// has TCP_NODELAY set.
func (s *SOCKS5) Connect(ctx context.Context, r Route) (fd int, winner netip.AddrPort, err error) {
	conn, winner, err := Race(ctx, r.Addrs, s.connect)
	if err != nil {
		return -1, winner, fmt.Errorf("reach DC %d through the SOCKS5 proxy %s (check telegram.socks5): %w", r.DC, s.url.Host, err)
	}
	fd, err = Detach(conn)
	return fd, winner, err
}

func (s *SOCKS5) connect(ctx context.Context, addr netip.AddrPort) (*net.TCPConn, error) {
	var hop firstHop
	d, err := proxy.FromURL(s.url, &hop)
	if err != nil {
		return nil, err
	}
	if _, err := d.(proxy.ContextDialer).DialContext(ctx, "tcp", addr.String()); err != nil {
		return nil, err
	}
	return hop.conn, nil
}

// firstHop dials the proxy and keeps the socket, which package proxy returns
// only inside a wrapper.
type firstHop struct{ conn *net.TCPConn }

func (h *firstHop) Dial(network, addr string) (net.Conn, error) {
	return h.DialContext(context.Background(), network, addr)
}

func (h *firstHop) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, network, addr)
	h.conn, _ = c.(*net.TCPConn)
	return c, err
}

// Detach takes a socket away from Go's poller. It closes conn, also when it
// fails, and returns a non-blocking descriptor that the caller owns.
func Detach(conn *net.TCPConn) (fd int, err error) {
	defer conn.Close()
	var raw syscall.RawConn
	if raw, err = conn.SyscallConn(); err != nil {
		return -1, err
	}
	var dupErr error
	err = raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return -1, fmt.Errorf("duplicate a socket: %w", err)
	}
	return fd, nil
}
