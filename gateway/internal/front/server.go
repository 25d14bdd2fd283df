// Package front holds a client's connection or UDP flow from accept to close.
//
// Start reading at conn.step, which lists a TCP connection's stages. Its path runs through accept.go,
// conn.go, identify.go, connect.go, relay.go and close.go. UDP starts in udp.go.
package front

import (
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"mmgate/gateway/internal/acme"
	"mmgate/gateway/internal/blocks"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/hop"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/relay/datagram"
	"mmgate/gateway/internal/replay"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/site"
	"mmgate/gateway/internal/skew"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/tagged"
	"mmgate/gateway/internal/tlsconfig"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users"
)

// Options is all that the data path uses. Each part outlives reloads, and the caller closes it.
type Options struct {
	Loops   []*relay.Loop // in the order of their indexes
	Log     *slog.Logger
	Metrics *metrics.Gateway
	Sockets Sockets
	Masks   *mask.Mask
	Site    *site.Server
	ACME    *acme.Manager
	Clock   *skew.Tracker

	// These four are nil in a gateway that has no users.
	Users    *users.Directory
	Resolver *resolver.Resolver
	Replay   *replay.Cache
	Blocks   *blocks.Detector

	Fleet   func() *fleet.Fleet // returns nil while the gateway runs alone
	Egress  *egress.Set
	Carrier *tagged.Carrier

	InheritedFlows   *os.File // in an upgrade, the stream for ReceiveFlows
	OtherDescriptors int      // how many the rest of the process may need
}

// Sockets owns the listening descriptors, each set under its portKey.
type Sockets interface {
	// Take returns n or more sockets, calling listen for those that it lacks. They stay open until Release.
	Take(key string, n int, listen func(missing int) ([]int, error)) ([]int, error)
	Release(key string)
	// HoldsPort reports whether this process listens on that port at any address.
	HoldsPort(network string, port uint16) bool
}

// Server serves the listeners of one config after another. Any goroutine may call its methods, but
// from Prepare until Commit or Abort there must be no other Prepare, HandOver or Close.
type Server struct {
	Options
	shards     []*shard
	maskBudget limit.Budget
	innerEdges hop.Edges
	webTurn    atomic.Uint32 // spreads WEB streams over the loops
	webSockets atomic.Int64  // the WEB proxy's ends of its streams
	udp        *udpServer
	snapshot   atomic.Pointer[Snapshot]

	challengers atomic.Int64 // see shard.challengers

	mu      sync.Mutex
	ports   map[string]port // by portKey
	serving bool
}

// New opens no socket.
func New(opts Options) *Server {
	srv := &Server{Options: opts, ports: map[string]port{}}
	for _, loop := range opts.Loops {
		srv.shards = append(srv.shards, newShard(srv, loop))
	}
	srv.udp = &udpServer{srv: srv, flows: datagram.NewTable(0), inherited: opts.InheritedFlows}
	return srv
}

// Snapshot returns the config in force, or nil before the first Commit.
func (srv *Server) Snapshot() *Snapshot { return srv.snapshot.Load() }

// Pending is a config whose sockets are open, and that is not in force yet.
type Pending struct {
	srv    *Server
	next   *Snapshot
	opened map[string]port
}

// Prepare opens the sockets that cfg adds. Commit or Abort must follow.
func (srv *Server) Prepare(cfg *config.Config, pools *upstream.Plan, access *logs.AccessPlan, secure *tlsconfig.Plan) (*Pending, error) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	p := &Pending{srv: srv, next: srv.newSnapshot(cfg, pools, access), opened: map[string]port{}}
	for _, l := range p.next.Listeners {
		l.tlsConfig = secure.Listeners[l.TLS]
		if err := p.open(l); err != nil {
			p.Abort()
			return nil, err
		}
	}
	return p, nil
}

// open opens those of l's ports that are not open yet.
func (p *Pending) open(l *Listener) error {
	for addr := range l.Addr.EachPort() {
		key := portKey(l, addr)
		p.next.ports[key] = l
		if p.srv.ports[key] != nil {
			continue
		}
		opened, err := p.srv.openPort(l, addr)
		if err != nil {
			return err
		}
		p.opened[key] = opened
	}
	return nil
}

// Abort closes the sockets that Prepare opened.
func (p *Pending) Abort() {
	for key := range p.opened {
		p.srv.Sockets.Release(key)
	}
}

// Commit puts the config in force. hold is released, in a goroutine of its own, once the config
// has been replaced and its last connection has ended.
func (p *Pending) Commit(hold *routing.Hold) {
	srv := p.srv
	srv.mu.Lock()
	defer srv.mu.Unlock()
	p.next.routing = hold
	old := srv.snapshot.Swap(p.next)
	for key, opened := range p.opened {
		srv.ports[key] = opened
	}
	if srv.serving {
		srv.servePorts()
	}
	srv.closePorts(func(key string, _ port) bool { return p.next.ports[key] == nil })
	if old != nil {
		old.release()
	}
}

// Start begins to accept clients. It follows the first Commit.
func (srv *Server) Start() {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.serving = true
	srv.servePorts()
	if s := srv.Snapshot(); s.Config.MMProxy != nil {
		srv.Log.Info("listening", s.Listeners[0].traceFields(0)...)
	}
}

// HandOver sends the UDP flows to a successor that has the same sockets, and stops accepting.
// The TCP ports stay open, so that if the successor fails, Start serves them again.
func (srv *Server) HandOver(flows *os.File) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.udp.handOver(flows)
	eachPort(srv.ports, func(_ string, p port) { p.retire() })
	srv.closePorts(func(_ string, p port) bool {
		_, tcp := p.(tcpPort)
		return !tcp
	})
}

// Close stops listening. Open TCP connections go on until they end or their loop stops.
func (srv *Server) Close() {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	srv.closePorts(func(string, port) bool { return true })
}
