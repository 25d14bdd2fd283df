package middle

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/publicip"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/rpc"
)

const (
	dialTimeout = 10 * time.Second // for the connection and both exchanges
	maxSkew     = 30 * time.Second // what the servers allow
)

var started = time.Now()

// Crypto is what a handshake agrees on.
type Crypto struct {
	Send     *cbc.Encrypter
	Receive  *cbc.Decrypter
	Checksum rpc.Checksum
}

// A dialer opens links. It is a snapshot, so that dialling takes no lock.
type dialer struct {
	secret     []byte
	public4    netip.Addr
	public6    netip.Addr
	stun       []string
	webSkew    time.Duration // our clock less that of the web server with the lists
	hasWebSkew bool
}

// An opened connection has finished its handshake.
type opened struct {
	*net.TCPConn
	Crypto
	public netip.Addr
	nat    bool
}

// race opens a link by one way to the first of the servers that completes a handshake.
func (d *dialer) race(ctx context.Context, way egress.Way, servers []netip.AddrPort) (opened, netip.AddrPort, error) {
	conn, server, err := telegram.Race(ctx, way.Reachable(servers), func(ctx context.Context, server netip.AddrPort) (opened, error) {
		return d.dial(ctx, way, server)
	})
	if err != nil && !way.IsDirect() {
		fault := faultOf(err)
		err = &Fault{fault.Cause, fmt.Errorf("%v: %w", way, fault.Err)}
	}
	return conn, server, err
}

func (d *dialer) dial(ctx context.Context, way egress.Way, server netip.AddrPort) (opened, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, source, err := way.DialFrom(ctx, server.String())
	if err != nil {
		return opened{}, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	defer stop()
	public, unknown := d.public(ctx, way, source, server)
	if way.IsProxied() && unknown != nil {
		_ = conn.Close()
		return opened{}, &Fault{SOCKS5, unknown}
	}
	s := rpc.Session{Client: netip.AddrPortFrom(public, source.Port()), Server: server, Secret: d.secret}
	o := opened{TCPConn: conn, public: public, nat: public != conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()}
	if err = d.exchangeNonces(conn, &s); err == nil {
		o.Crypto, err = shakeHands(conn, &s)
	}
	if fault, ok := errors.AsType[*Fault](err); ok && fault.Cause == NAT && unknown != nil {
		fault.Err = fmt.Errorf("%w; the public address could not be learnt: %w", fault.Err, unknown)
	}
	if err != nil {
		_ = conn.Close()
		return opened{}, err
	}
	return o, nil
}

// public returns our end of a link as the server sees it. With an error it returns source's address,
// which is still right for a server on the same network.
func (d *dialer) public(ctx context.Context, way egress.Way, source, server netip.AddrPort) (netip.Addr, error) {
	configured, direct := way.PublicIP, d.public4
	if server.Addr().Is6() {
		configured, direct = way.PublicIPv6, d.public6
	}
	if way.IsDirect() {
		configured = cmp.Or(configured, direct)
	}
	ip := source.Addr()
	switch proxied := way.IsProxied(); {
	case source.Port() == 0:
		return ip, errors.New("the proxy does not report the address and port that it connects from")
	case configured.IsValid():
		return configured, nil
	case proxied && (!hostaddr.IsPublic(ip) || ip.Is6() != server.Addr().Is6()):
		return ip, fmt.Errorf("the proxy reports that it connects to %v from %v, which is not its public address", server, ip)
	case proxied:
		return ip, nil
	}
	learnt, err := publicip.LookupThrough(ctx, d.stun, ip, way.Bind.Device)
	if err != nil {
		return ip, err
	}
	return learnt, nil
}

func exchange(conn net.Conn, send []byte, answerLen int) ([]byte, error) {
	if _, err := conn.Write(send); err != nil {
		return nil, err
	}
	answer := make([]byte, answerLen)
	n, err := io.ReadFull(conn, answer)
	return answer[:n], err
}

func (d *dialer) exchangeNonces(conn net.Conn, s *rpc.Session) error {
	s.ClientNonce.Time = uint32(time.Now().Unix())
	_, _ = rand.Read(s.ClientNonce.Random[:]) // never fails
	answer, err := exchange(conn, s.ClientNonce.Frame(s.Secret), rpc.NonceLen)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("%v accepted the connection and stayed silent", s.Server)
	} else if err != nil {
		return d.hungUp(s.Server)
	}
	if s.ServerNonce, err = rpc.ParseNonce(answer, s.Secret); errors.Is(err, rpc.ErrSecret) {
		return &Fault{Secret, fmt.Errorf("%v: %w", s.Server, err)}
	} else if err != nil {
		return fmt.Errorf("%v is not a middle proxy: %w", s.Server, err)
	}
	if skew := time.Duration(int32(s.ClientNonce.Time-s.ServerNonce.Time)) * time.Second; skew.Abs() > maxSkew {
		return &Fault{Clock, fmt.Errorf("our clock differs from that of %v by %v", s.Server, skew)}
	}
	return nil
}

// hungUp explains a close in answer to our nonce. Servers do that for a wrong
// time and for a wrong secret alike; the web server's clock tells them apart.
func (d *dialer) hungUp(server netip.AddrPort) error {
	switch {
	case !d.hasWebSkew:
		return &Fault{ClockOrSecret, fmt.Errorf("%v hung up on our first message", server)}
	case d.webSkew.Abs() > maxSkew:
		return &Fault{Clock, fmt.Errorf("%v hung up on our first message, and our clock differs from that of the list's server by %v",
			server, d.webSkew.Round(time.Second))}
	}
	return &Fault{Secret, fmt.Errorf("%v hung up on our first message, and our clock agrees with that of the list's server", server)}
}

// shakeHands is the first use of the keys. They depend on our address as the
// server sees it, so this is where a NAT shows.
func shakeHands(conn net.Conn, s *rpc.Session) (Crypto, error) {
	c := Crypto{Send: cbc.NewEncrypter(s.SendKey()), Receive: cbc.NewDecrypter(s.ReceiveKey())}
	us := rpc.NewProcessID(netip.AddrPortFrom(s.Client.Addr(), 0), uint16(os.Getpid()), uint32(started.Unix()))
	hello := rpc.Handshake(us, rpc.NewProcessID(s.Server, 0, 0))
	c.Send.Encrypt(hello)
	answer, readErr := exchange(conn, hello, rpc.HandshakeLen)
	checksum, err := rpc.ParseHandshake(answer[:c.Receive.Decrypt(answer)], us)
	if _, refused := errors.AsType[rpc.RefusedError](err); refused {
		return c, fmt.Errorf("%v: %w", s.Server, err)
	}
	if err != nil || readErr != nil {
		return c, &Fault{NAT, fmt.Errorf("%v derived other keys than we did, so it does not see us as %v", s.Server, s.Client)}
	}
	c.Checksum = checksum
	return c, nil
}
