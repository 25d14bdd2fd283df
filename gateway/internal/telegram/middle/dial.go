package middle

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"mmgate/gateway/internal/publicip"
	"mmgate/gateway/internal/telegram/cbc"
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

func (d *dialer) dial(ctx context.Context, server netip.AddrPort) (opened, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, server)
	if err != nil {
		return opened{}, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	defer stop()
	local := conn.LocalAddr().(*net.TCPAddr).AddrPort()
	public, stunErr := d.public(ctx, local.Addr().Unmap())
	s := rpc.Session{Client: netip.AddrPortFrom(public, local.Port()), Server: server, Secret: d.secret}
	o := opened{TCPConn: conn, public: s.Client.Addr(), nat: s.Client.Addr() != local.Addr().Unmap()}
	if err = d.exchangeNonces(conn, &s); err == nil {
		o.Crypto, err = shakeHands(conn, &s)
	}
	if fault, ok := errors.AsType[*Fault](err); ok && fault.Cause == NAT && stunErr != nil {
		fault.Err = fmt.Errorf("%w; the public address could not be learnt: %w", fault.Err, stunErr)
	}
	if err != nil {
		_ = conn.Close()
		return opened{}, err
	}
	return o, nil
}

// public returns our end of a link as the server sees it. With an error it returns local, which is
// still right for a server on the same network.
func (d *dialer) public(ctx context.Context, local netip.Addr) (netip.Addr, error) {
	switch {
	case local.Is4() && d.public4.IsValid():
		return d.public4, nil
	case local.Is6() && d.public6.IsValid():
		return d.public6, nil
	}
	learnt, err := publicip.Lookup(ctx, d.stun, local)
	if err != nil {
		return local, err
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
