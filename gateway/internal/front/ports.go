package front

import (
	"net/netip"

	"mmgate/gateway/internal/config"
	"mmgate/transparent"
)

// A port reads one address's sockets, of which the i-th belongs to loop i modulo their number.
// Its methods are called under Server.mu, and have taken effect on every loop when they return.
type port interface {
	// serve sends new clients through l from now on. Nothing is read before the first call.
	serve(l *Listener)
	// retire leaves new clients to another process that has the same sockets.
	retire()
	// close is the last call before the sockets are closed. It may follow retire.
	close()
}

// PortKey, such as "tcp :443", is what makes a listener the same one after a reload or an upgrade.
func PortKey(l *config.Listener) string { return network(l) + " " + l.Addr.String() }

func network(l *config.Listener) string {
	if l.Protocol == config.ProtocolUDP {
		return "udp"
	}
	return "tcp"
}

func (srv *Server) openPort(l *Listener) (port, error) {
	listen := transparent.ListenConfig{
		Addr: netip.AddrPortFrom(l.Addr.IP, l.Addr.Port), UDP: l.Protocol == config.ProtocolUDP,
		Join: srv.Sockets.HoldsPort(network(l.Listener), l.Addr.Port), Transparent: l.Transparent, KeepAlive: l.Keepalive,
	}
	fds, err := srv.Sockets.Take(PortKey(l.Listener), len(srv.Loops), listen.Listen)
	if err != nil {
		if l.snapshot.Config.MMProxy != nil {
			srv.Log.Error("failed to bind listener", append(l.traceFields(0), "error", err.Error())...)
		}
		return nil, err
	}
	if listen.UDP {
		return srv.udp.newPort(fds), nil
	}
	return srv.newTCPPort(fds), nil
}

func (srv *Server) servePorts() {
	for _, l := range srv.Snapshot().Listeners {
		if p := srv.ports[PortKey(l.Listener)]; p != nil { // HandOver closes those of UDP
			p.serve(l)
		}
	}
}

func (srv *Server) closePort(key string) {
	srv.ports[key].close()
	delete(srv.ports, key)
	srv.Sockets.Release(key)
}
