package front

import (
	"os"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/relay/datagram"
)

// udpServer is what all UDP listeners share. It outlives reloads.
//
// A datagram's path runs through udp_policy.go (its header and the listener's limits), and for a new
// flow through udp_flow.go and udp_dial.go. Package datagram moves the bytes.
type udpServer struct {
	srv     *Server
	flows   *datagram.Table
	sources sourceSet
	lost    atomic.Int64 // datagrams of a flow that the kernel did not take

	inherited *os.File // in an upgrade, the stream that has yet to bring the flows; guarded by Server.mu
}

// Collector returns the metrics that Options.Metrics lacks.
func (srv *Server) Collector() prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "mmgate_udp_lost_total", Help: "Datagrams of a flow that could not be sent on: too long, or a socket's buffer was full.",
	}, func() float64 { return float64(srv.udp.lost.Load()) })
}

// udpPort implements port. Its flows last as long as it does, whatever else a reload changes.
type udpPort struct {
	*udpServer
	listener  *datagram.Listener
	fds       []int
	firstLoop int                // has the first socket
	sockets   []*datagram.Socket // from the first serve on
	policy    *udpPolicy
}

func (u *udpServer) newPort(fds []int, firstLoop int) port {
	return &udpPort{udpServer: u, listener: u.flows.NewListener(), fds: fds, firstLoop: firstLoop}
}

func (p *udpPort) loopOf(socket int) *relay.Loop {
	return p.srv.Loops[(p.firstLoop+socket)%len(p.srv.Loops)]
}

func (p *udpPort) serve(l *Listener) {
	p.flows.SetLimit(l.snapshot.maxFlows)
	p.policy = &udpPolicy{p.udpServer, l}
	p.listener.SetPolicy(p.policy)
	for i := len(p.sockets); i < len(p.fds); i++ {
		p.sockets = append(p.sockets, p.listener.NewSocket(p.loopOf(i), p.fds[i]))
	}
	if p.inherited == nil {
		p.read()
	}
}

// read starts reading. When it returns, no loop is still using an earlier policy.
func (p *udpPort) read() {
	p.eachSocket(func(s *datagram.Socket) {
		if err := s.StartReading(); err != nil {
			p.srv.Log.Error("a listening socket cannot be served", "listener", p.policy.listener.Name, "error", err)
		}
	})
}

func (p *udpPort) retire() { p.eachSocket((*datagram.Socket).StopReading) }

func (p *udpPort) close() {
	p.retire() // first, so that no loop opens a flow again that another has just ended
	p.eachSocket((*datagram.Socket).Close)
}

// eachSocket calls f on each socket's own loop, one after another.
func (p *udpPort) eachSocket(f func(*datagram.Socket)) {
	for i, s := range p.sockets {
		p.loopOf(i).Do(func() { f(s) })
	}
}

// flowsThatFit bounds the flows, which take a descriptor each. Anyone can open one with a forged
// datagram, so they leave half of the descriptors to TCP listeners, if there are any.
func flowsThatFit(cfg *config.Config, loops, other int) int {
	fit := ConnectionsThatFit(cfg, loops, other)
	if !slices.ContainsFunc(cfg.Listeners, func(l config.Listener) bool { return l.Protocol != config.ProtocolUDP }) {
		fit *= 2
	}
	return min(cfg.Limits.UDPFlows, fit)
}
