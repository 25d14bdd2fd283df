package mask

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/subdomain"
)

const probeTimeout = 5 * time.Second

// probeResult is what a probe of one address showed.
type probeResult struct {
	addr      netip.AddrPort
	shape     mtproto.Shape
	measured  mtproto.Suite
	ecdsa     bool
	connected bool
	err       error
}

// rank orders results, the most useful first.
func (f probeResult) rank() int {
	switch {
	case f.err == nil:
		return 0
	case errors.Is(f.err, ErrLoop):
		return 3
	case f.connected:
		return 1
	}
	return 2
}

// sentProbe lets the gateway recognise a probe that arrives at one of its own listeners.
type sentProbe struct {
	random [32]byte
	looped atomic.Bool
}

// probe makes a TLS handshake with the site, as a browser would, and measures the site's part in it.
func (s *Site) probe(ctx context.Context, slot int, to dialFunc) (f probeResult) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := to.dial(ctx)
	if err != nil {
		return probeResult{err: err}
	}
	sent := new(sentProbe)
	recording := &recorder{Conn: conn, preamble: s.Preamble, onHello: func(hello []byte) {
		copy(sent.random[:], hello[mtproto.RandomAt:])
		s.probes[slot].Store(sent)
	}}
	name := s.Domain
	if s.OnlyBelow {
		name = subdomain.Random(s.Domain)
	}
	client := tls.Client(recording, &tls.Config{
		ServerName:         name,
		NextProtos:         []string{"h2", "http/1.1"},
		InsecureSkipVerify: true, // only sizes are read, and a local site may sign its own certificate
	})
	err = client.Handshake()
	state := client.ConnectionState()
	_ = client.Close()
	switch {
	case sent.looped.Load():
		return probeResult{err: ErrLoop}
	case err != nil:
		return probeResult{connected: true, err: fmt.Errorf("TLS handshake: %w", err)}
	case state.Version != tls.VersionTLS13:
		return probeResult{connected: true, err: errors.New("it does not speak TLS 1.3, as the answers to users do; choose a site that does")}
	}
	f = probeResult{shape: shapeOf(recording.received), ecdsa: state.PeerCertificates[0].PublicKeyAlgorithm == x509.ECDSA}
	f.measured = f.shape.Suite
	if s.followsClientOrder(ctx, to, recording.hello, f.measured) {
		f.shape.Suite = 0
	}
	return f
}

// followsClientOrder sends the hello again with the suites in another order.
// It matters because Safari's hello, which some clients imitate, puts AES-256 first.
func (s *Site) followsClientOrder(ctx context.Context, to dialFunc, hello []byte, chosen mtproto.Suite) bool {
	const aesFirst, chachaFirst, safari = "\x13\x01\x13\x02\x13\x03", "\x13\x03\x13\x01\x13\x02", "\x13\x02\x13\x03\x13\x01"
	if chosen == mtproto.AES256 {
		return false // crypto/tls never offers it first
	}
	conn, err := to.dial(ctx)
	if err != nil {
		return false
	}
	defer conn.Close()
	for _, order := range []string{aesFirst, chachaFirst} {
		hello = bytes.Replace(hello, []byte(order), []byte(safari), 1)
	}
	if _, err := conn.Write(append([]byte(s.Preamble), hello...)); err != nil {
		return false
	}
	record, err := readRecord(conn)
	return err == nil && shapeOf(record).Suite == mtproto.AES256
}

type dialFunc func(context.Context) (net.Conn, error)

func dialer(network, address string) dialFunc {
	return func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) }
}

// dial returns a connection whose reads and writes fail once ctx ends.
func (f dialFunc) dial(ctx context.Context) (net.Conn, error) {
	conn, err := f(ctx)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	return conn, nil
}
