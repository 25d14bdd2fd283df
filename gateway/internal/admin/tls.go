package admin

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"strings"

	"mmgate/gateway/internal/connlimit"
)

// optionalTLS asks for each connection whether it speaks TLS, so that a reload can turn that on and keep the socket.
type optionalTLS struct {
	net.Listener
	config func() *tls.Config // returns nil for plain HTTP
}

func (l optionalTLS) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if config := l.config(); err == nil && config != nil {
		return tls.Server(conn, config), nil
	}
	return conn, err
}

func withoutTLS() *tls.Config { return nil }

// limited returns what Serve's listener accepted, from under any TLS.
func limited(conn net.Conn) *connlimit.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*connlimit.Conn)
}

// serverLog takes net/http's messages. Anyone can fail a handshake, so that is no warning.
type serverLog struct{ *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	level, text := slog.LevelWarn, strings.TrimSpace(string(line))
	if strings.HasPrefix(text, "http: TLS handshake error") {
		level = slog.LevelDebug
	}
	l.Log(context.Background(), level, text)
	return len(line), nil
}
