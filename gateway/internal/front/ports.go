package front

import (
	"net/netip"
	"sync"

	"mmgate/gateway/internal/config"
	"mmgate/transparent"
)

// A port reads the sockets of one address and port number, which are dealt out to the loops in turn.
// Its methods are called under Server.mu, and have taken effect on every loop when they return.
type port interface {
	// serve sends new clients through l from now on. Nothing is read before the first call.
	serve(l *Listener)
	// retire leaves new clients to another process that has the same sockets.
	retire()
	// close is the last call before the sockets are closed. It may follow retire.
	close()
}

// portKey, such as "tcp :443", finds a port's sockets again after a reload or an upgrade.
func portKey(l *Listener, addr config.ListenAddr) string {
	return network(l.Listener) + " " + addr.String()
}

func network(l *config.Listener) string {
	if l.Protocol == config.ProtocolUDP {
		return "udp"
	}
	return "tcp"
}

func (srv *Server) openPort(l *Listener, addr config.ListenAddr) (port, error) {
	listen := transparent.ListenConfig{
		Addr: netip.AddrPortFrom(addr.IP, addr.Port), UDP: l.Protocol == config.ProtocolUDP,
		Join: srv.Sockets.HoldsPort(network(l.Listener), addr.Port), Transparent: l.Transparent, KeepAlive: l.Keepalive,
	}
	sockets := l.Addr.SocketsPerPort(len(srv.Loops))
	firstLoop := int(addr.Port-l.Addr.Port) * sockets
	fds, err := srv.Sockets.Take(portKey(l, addr), sockets, listen.Listen)
	if err != nil {
		if l.snapshot.Config.MMProxy != nil {
			srv.Log.Error("failed to bind listener", append(l.traceFields(0), "error", err.Error())...)
		}
		return nil, err
	}
	if listen.UDP {
		return srv.udp.newPort(fds, firstLoop), nil
	}
	return srv.newTCPPort(fds, addr.Port, firstLoop), nil
}

func (srv *Server) servePorts() {
	listeners := srv.Snapshot().ports
	eachPort(srv.ports, func(key string, p port) {
		if l := listeners[key]; l != nil {
			p.serve(l)
		}
	})
}

// closePorts closes the ports for which unwanted is true.
func (srv *Server) closePorts(unwanted func(key string, p port) bool) {
	closing := map[string]port{}
	for key, p := range srv.ports {
		if unwanted(key, p) {
			closing[key] = p
			delete(srv.ports, key)
		}
	}
	eachPort(closing, func(key string, p port) {
		p.close()
		srv.Sockets.Release(key)
	})
}

// eachPort calls f for many ports at a time, and waits for all. Each call waits for a loop's next
// turn, which for a long range on busy loops would add up to seconds.
func eachPort[P any](ports map[string]P, f func(key string, p P)) {
	const atATime = 64
	var running sync.WaitGroup
	room := make(chan struct{}, atATime)
	for key, p := range ports {
		room <- struct{}{}
		running.Go(func() {
			f(key, p)
			<-room
		})
	}
	running.Wait()
}

// portOf returns a socket's own port, or 0 if it is dead.
func portOf(fd int) uint16 {
	addr, _ := transparent.LocalAddr(fd)
	return addr.Port()
}
