package gateway

import (
	"net/netip"

	"mmgate/gateway/internal/config"
	"mmgate/transparent"
)

// portKey is what makes a listener the same one after a reload or an upgrade.
type portKey struct {
	network string // "tcp" or "udp"
	addr    config.ListenAddr
}

func (k portKey) String() string { return k.network + " " + k.addr.String() }

func (in *entrance) key() portKey {
	if in.Protocol == config.ProtocolUDP {
		return portKey{"udp", in.Addr}
	}
	return portKey{"tcp", in.Addr}
}

// A port reads one address's sockets, of which the i-th belongs to loop i modulo their number.
// Its methods are called under Gateway.changing, and have taken effect on every loop when they return.
type port interface {
	// serve sends new clients through in from now on. Nothing is read before the first call.
	serve(in *entrance)
	// retire leaves new clients to another process that has the same sockets.
	retire()
	// close is the last call before the sockets are closed. It may follow retire.
	close()
}

// preparePorts opens the sockets that next needs and we lack.
func (g *Gateway) preparePorts(next *era) (commit, undo func(), err error) {
	opened := map[portKey]port{}
	undo = func() {
		for key := range opened {
			g.sockets.release(key.String())
		}
	}
	wanted := map[portKey]bool{}
	for _, in := range next.entrances {
		wanted[in.key()] = true
		if g.ports[in.key()] != nil {
			continue
		}
		p, err := g.openPort(in)
		if err != nil {
			undo()
			return nil, nil, err
		}
		opened[in.key()] = p
	}
	return func() {
		for key, p := range opened {
			g.ports[key] = p
		}
		if g.serving {
			g.servePorts(next)
		}
		for key := range g.ports {
			if !wanted[key] {
				g.closePort(key)
			}
		}
	}, undo, nil
}

func (g *Gateway) openPort(in *entrance) (port, error) {
	key := in.key()
	listen := transparent.ListenConfig{
		Addr: netip.AddrPortFrom(in.Addr.IP, in.Addr.Port), UDP: in.Protocol == config.ProtocolUDP,
		Join: g.sockets.holdsPort(key.network, in.Addr.Port), Transparent: in.Transparent, KeepAlive: in.Keepalive,
	}
	fds, err := g.sockets.take(key.String(), len(g.loops), listen.Listen)
	if err != nil {
		g.traceBindFailure(in, err)
		return nil, err
	}
	if listen.UDP {
		return g.udp.newPort(fds), nil
	}
	return g.newTCPPort(fds), nil
}

// serve starts accepting.
func (g *Gateway) serve() {
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.users != nil {
		g.users.Start()
	}
	g.sockets.dropUnclaimed()
	g.serving = true
	g.servePorts(g.era.Load())
	g.traceListening(g.era.Load())
}

func (g *Gateway) servePorts(e *era) {
	for _, in := range e.entrances {
		g.ports[in.key()].serve(in)
	}
}

func (g *Gateway) closePort(key portKey) {
	g.ports[key].close()
	delete(g.ports, key)
	g.sockets.release(key.String())
}

// closePorts stops listening for good.
func (g *Gateway) closePorts() {
	g.changing.Lock()
	defer g.changing.Unlock()
	g.draining.Store(true)
	for key := range g.ports {
		g.closePort(key)
	}
}
