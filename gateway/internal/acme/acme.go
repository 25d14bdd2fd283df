// Package acme obtains and renews certificates from an ACME authority, and answers its challenges.
//
// certmagic makes the orders and keeps the account. When to order is decided here, because two
// processes share the folder during an upgrade, and because certmagic's own schedule retries at a
// staging authority and contacts OCSP servers.
package acme

import (
	"context"
	"crypto/tls"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/certs"
)

// LetsEncrypt is the default directory.
const LetsEncrypt = "https://acme-v02.api.letsencrypt.org/directory"

// finishTimeout is how long a replaced process waits for the orders that it has begun.
const finishTimeout = 30 * time.Second

// Settings are the acme keys of the [tls] table.
type Settings struct {
	Names     []string // each gets a certificate of its own
	Directory string
	Email     string
}

// Options is one config.
type Options struct {
	Settings
	Dir string // everything is kept below it

	// Our listeners that answer each kind of challenge, as host:port. Empty turns that kind off.
	ALPNAddr, HTTPAddr string
}

// Manager keeps the certificates of one config after another. It is a certs.Source.
type Manager struct {
	log        *slog.Logger
	onChange   func()
	challenges challenges
	current    atomic.Pointer[generation]

	closing context.Context
	close   context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex // orders the methods that start and stop keepers
	serving bool
}

// generation is what one config asks for. It never changes.
type generation struct {
	Options
	keepers []*keeper // in the order of Names
}

// New returns a Manager with no names. fleet returns nil while the gateway runs alone.
// onChange is called after a certificate has been replaced.
func New(log *slog.Logger, fleet func() Fleet, onChange func()) *Manager {
	m := &Manager{log: log, onChange: onChange}
	m.challenges.manager, m.challenges.fleet = m, fleet
	m.closing, m.close = context.WithCancel(context.Background())
	m.current.Store(&generation{})
	return m
}

// Configure reads the stored certificates, and waits for no network. A name whose order has failed is tried again at once.
func (m *Manager) Configure(o Options) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old, next := m.current.Load(), &generation{Options: o}
	for _, name := range o.Names {
		k := old.keeper(name)
		if k == nil || k.directory != o.Directory {
			k = newKeeper(m, o, name, k)
		}
		next.keepers = append(next.keepers, k)
	}
	m.current.Store(next)
	for _, k := range old.keepers {
		if !slices.Contains(next.keepers, k) {
			k.cancel()
		}
	}
	m.wakeKeepers()
}

// Start allows orders. Until the ports are served, nobody would answer a challenge.
func (m *Manager) Start() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.serving = true
	m.wakeKeepers()
}

func (m *Manager) wakeKeepers() {
	if m.serving {
		for _, k := range m.current.Load().keepers {
			k.wake()
		}
	}
}

// Finish begins no more orders, and waits a while for those under way. The successor of an upgrade
// answers their challenges and gets their certificates, so that none is ordered twice.
func (m *Manager) Finish(ctx context.Context) {
	m.mu.Lock()
	m.serving = false
	for _, k := range m.current.Load().keepers {
		k.retire()
	}
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, m.close)()
	m.running.Wait()
}

// Close gives up any order under way.
func (m *Manager) Close() {
	m.close()
	m.running.Wait()
}

func (g *generation) keeper(name string) *keeper {
	if i := slices.Index(g.Names, name); i >= 0 {
		return g.keepers[i]
	}
	return nil
}

// Certificate implements certs.Source. The default is the first name's that there is.
func (m *Manager) Certificate(hello *tls.ClientHelloInfo) *tls.Certificate {
	for _, k := range m.current.Load().keepers {
		if cert := k.cert.Load(); cert != nil && (hello.ServerName == "" || strings.EqualFold(hello.ServerName, k.name)) {
			return cert
		}
	}
	return nil
}

// Status implements certs.Source.
func (m *Manager) Status() (all []certs.Status) {
	for _, k := range m.current.Load().keepers {
		all = append(all, k.status())
	}
	return all
}

// Stored describes the certificates that a gateway with these options would start with.
func Stored(o Options) []certs.Status {
	m := New(slog.New(slog.DiscardHandler), nil, func() {})
	defer m.Close()
	m.Configure(o)
	return m.Status()
}
