package admin

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"syscall"

	"mmgate/gateway/internal/config"
)

// Services runs a Server on the sockets that a config names: the API, the metrics and the verify
// service. It outlives reloads.
type Services struct {
	server  *Server
	sockets Sockets
	remote  http.Handler // of admin.listen
	tls     *tls.Config

	mu      sync.Mutex
	stops   map[string]func() // of the running services, by key
	retired bool
}

// Sockets keeps listening sockets, so that an upgrade can pass them on.
type Sockets interface {
	// Listener returns the socket that was inherited under key, or else calls listen.
	Listener(key string, listen func() (net.Listener, error)) (net.Listener, error)
}

// NewServices opens no socket yet. remote answers on admin.listen, with those certificates if admin.tls is set.
func NewServices(server *Server, sockets Sockets, remote http.Handler, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) *Services {
	return &Services{
		server: server, sockets: sockets, remote: remote, stops: map[string]func(){},
		tls: &tls.Config{GetCertificate: certificate, NextProtos: []string{"http/1.1"}},
	}
}

func (a *Services) adminTLS() *tls.Config {
	if a.server.settings.Load().Admin.TLS {
		return a.tls
	}
	return nil
}

// An endpoint is one listening socket and what answers on it.
type endpoint struct {
	key    string // in sockets, where a successor finds it again
	listen func() (net.Listener, error)
	serve  func(net.Listener) (stop func())
}

// Prepare opens the sockets that cfg needs and we lack. Nothing is answered on them before commit.
func (a *Services) Prepare(cfg *config.Config) (commit, undo func(), err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	wanted, opened := map[string]endpoint{}, map[string]net.Listener{}
	undo = func() {
		for _, ln := range opened {
			ln.Close()
		}
	}
	for _, service := range a.endpoints(cfg) {
		wanted[service.key] = service
		if a.stops[service.key] != nil {
			continue
		}
		ln, err := a.sockets.Listener(service.key, service.listen)
		if err != nil {
			undo()
			return nil, nil, err
		}
		opened[service.key] = ln
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.server.Configure(SettingsOf(cfg))
		for key, ln := range opened {
			a.stops[key] = wanted[key].serve(ln)
		}
		for key, stop := range a.stops {
			if _, ok := wanted[key]; !ok || a.retired {
				stop()
				delete(a.stops, key)
			}
		}
	}, undo, nil
}

func (a *Services) endpoints(cfg *config.Config) []endpoint {
	overHTTP := func(handler http.Handler) func(net.Listener) func() {
		return func(ln net.Listener) func() { return a.server.Serve(ln, handler) }
	}
	all := []endpoint{{
		key:    "admin socket " + cfg.StateDir,
		listen: func() (net.Listener, error) { return listenSocket(cfg.StateDir) },
		serve:  overHTTP(a.server.LocalHandler()),
	}}
	onTCP := func(table string, addr config.ListenAddr, serve func(net.Listener) func()) {
		if !addr.IsZero() {
			listen := func() (net.Listener, error) { return ListenTCP(table, addr) }
			all = append(all, endpoint{table + " " + addr.String(), listen, serve})
		}
	}
	onTCP("admin", cfg.Admin.Listen, func(ln net.Listener) func() { return a.server.serve(ln, a.remote, a.adminTLS) })
	onTCP("metrics", cfg.Metrics.Listen, overHTTP(a.server.MetricsHandler()))
	onTCP("verify", cfg.Verify.Listen, a.server.ServeVerify)
	return all
}

// ListenTCP opens the address of a table's listen key.
func ListenTCP(table string, addr config.ListenAddr) (net.Listener, error) {
	network := "tcp" // which takes both families, even for 0.0.0.0
	if addr.IP.Is4() {
		network = "tcp4"
	} else if addr.IP.Is6() {
		network = "tcp6"
	}
	ln, err := net.Listen(network, addr.String())
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s.listen: %w; choose another port, or free this one (`ss -ltnp` names its holder; "+
			"if that is this gateway, reload once without the setting)", table, err)
	case err != nil:
		return nil, fmt.Errorf("%s.listen: %w; use an address of this host, and a port above 1023", table, err)
	}
	return ln, nil
}

// Retire leaves new requests to a successor that has the same sockets. Those under way go on until
// a few seconds after finished is called, since the one that asked for the upgrade is among them.
func (a *Services) Retire() (finished func()) {
	a.server.upgrading.Lock()
	a.stopAll()
	return a.server.upgrading.Unlock
}

func (a *Services) stopAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.retired = true
	for _, stop := range a.stops {
		stop()
	}
	clear(a.stops)
}

// Reinstate undoes Retire, from the next Prepare on.
func (a *Services) Reinstate() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.retired = false
}

// Close stops every service, and gives the requests under way a few seconds to end.
func (a *Services) Close() {
	a.stopAll()
	a.server.Wait()
}
