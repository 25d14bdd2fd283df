package front

import (
	"crypto/tls"
	"errors"
	"strings"

	"mmgate/gateway/internal/hop"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/sni"
	"mmgate/gateway/internal/tlsconfig"
	"mmgate/gateway/internal/tlsconn"
)

var errHandshakeTimeout = errors.New("it did not end within connect_timeout")

// tlsSetup is the part of a setup that TLS needs.
type tlsSetup struct {
	handshake      *tlsHandshake // in progress, with the client or the backend
	client, server relay.Session // nil for a plain socket
}

// startTLS follows admission on a listener that terminates TLS.
func (c *conn) startTLS() stage {
	if rule, _ := c.matchRules(rules.Unread, sni.Hello{}); rule != nil && rule.Refuse { // it costs no handshake
		return c.follow(rule)
	}
	c.joinWaiting()
	c.setup.reader.start()
	return stageTLS
}

// acceptTLS makes the handshake with the client. The reader brings its first bytes, and times all of it.
func (c *conn) acceptTLS() stage {
	u, r := c.setup, &c.setup.reader
	if r.input == nil && u.tls.handshake == nil {
		return r.needMore()
	}
	if r.timeout != reason.None {
		return c.close(r.timeout)
	}
	h := u.tls.handshake
	if h == nil {
		h = c.newTLSHandshake(r.fd, &r.seen)
		h.engine = c.handshakes.Server(c.listener.tlsConfig, h.report)
		h.step(r.input.Bytes())
		r.input = r.input.Consume(len(r.input.Bytes()))
	}
	session, err := h.advance()
	switch {
	case err != nil:
		c.record.traceFailure("failed TLS handshake with the client", err)
		return c.close(reason.TLSHandshake)
	case session != nil:
		u.tls.client = session
		c.endTLSHandshake()
		return c.routeTLSClient(session)
	case !h.busy && !c.handshaking.has(c): // from now on it holds a coroutine and keys while we wait for it
		c.handshaking.add(c, c.listener.snapshot.Config.Limits.TLSHandshakes, reason.TooManyHandshakes)
	}
	return stop
}

// routeTLSClient gives the rules what was negotiated, where other listeners give them what was offered.
func (c *conn) routeTLSClient(session *tlsconn.Conn) stage {
	state := session.State()
	hello := sni.Hello{Name: sni.Fold(state.ServerName), Version: state.Version}
	if state.NegotiatedProtocol != "" {
		hello.ALPN = []string{state.NegotiatedProtocol}
	}
	c.record.setTLS(&state)
	if c.setup.steered {
		c.record.setServerName(hello.Name)
		return stageHeaderDestination
	}
	return c.routeByRules(rules.TLS, hello)
}

// startBackendTLS begins the handshake with a backend that has taken the connection. A PROXY header
// goes first, in the clear.
func (c *conn) startBackendTLS(config *tls.Config) stage {
	d := &c.setup.dialer
	h := c.newTLSHandshake(d.fd, &d.seen)
	h.unsent = h.unsent.Append(c.proxyHeader())
	h.engine = c.handshakes.Client(config, h.report)
	if secret := c.hopSecret(); secret != nil {
		h.engine.Then = secret.Prove
	}
	h.step(nil)
	d.restartTimeout(c.pool.Settings.ConnectTimeout)
	return stageBackendTLS
}

// awaitBackendTLS treats a failed handshake as a failed dial.
func (c *conn) awaitBackendTLS() stage {
	u, d := c.setup, &c.setup.dialer
	var session *tlsconn.Conn
	err := errHandshakeTimeout
	if d.connected() {
		session, err = u.tls.handshake.advance()
	}
	if session == nil && err == nil {
		return stop
	}
	c.endTLSHandshake()
	if err != nil {
		d.close()
		if !errors.Is(err, hop.ErrSite) && !errors.Is(err, hop.ErrProof) {
			err = &tlsconfig.HandshakeError{Err: err}
		}
		return c.dialFailed(err)
	}
	u.tls.server = session
	c.pool.Pool.Succeeded(c.backend)
	if c.hopSecret() != nil && !u.handshake.Opened {
		c.loop.Cancel(&d.timer)
		return stageReply
	}
	return stageRelay
}

// usesTLS reports whether c has TLS state, which cannot move to another process.
func (c *conn) usesTLS() bool {
	return c.pipe.Encrypted() || c.setup != nil && c.setup.tls != tlsSetup{}
}

func (r *logRecord) setTLS(state *tls.ConnectionState) {
	if r == nil {
		return
	}
	r.entry.TLS = strings.TrimPrefix(tls.VersionName(state.Version), "TLS ")
	if len(state.PeerCertificates) > 0 {
		r.entry.ClientCert = state.PeerCertificates[0].Subject.String()
	}
}
