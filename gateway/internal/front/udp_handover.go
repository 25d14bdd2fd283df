package front

import (
	"encoding/gob"
	"io"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay/datagram"
	"mmgate/transparent"
)

// In an upgrade the flows move to the successor, which dials each backend again from the same
// address and port. The kernel gives the replies to the newer socket, so no backend notices:
//
//	old                                 new
//	                              <-    says that it serves, but reads no datagram yet
//	stops reading, sends flows    ->    opens the flows, and reads what has queued up
//	closes its ports              <-    closes the stream

// flowsTimeout is how long either process waits for the other.
const flowsTimeout = 30 * time.Second

// savedFlow crosses between releases. Add fields, and rename none.
type savedFlow struct {
	State   datagram.State
	Pool    string // empty: the header's destination
	Source  config.Source
	Backend netip.AddrPort
	From    netip.AddrPort // as the backend sees it
}

// handOver retires the UDP ports, and returns when the successor has their flows. It needs Server.mu.
func (u *udpServer) handOver(stream *os.File) {
	defer stream.Close()
	saved := map[string][]savedFlow{}
	var mu sync.Mutex
	eachPort(u.ports(), func(key string, p *udpPort) {
		p.retire()
		var flows []savedFlow
		p.eachSocket(func(s *datagram.Socket) {
			s.Each(func(state datagram.State, session datagram.Session, fd int) {
				flows = append(flows, session.(*udpFlow).save(state, fd))
			})
		})
		mu.Lock()
		defer mu.Unlock()
		saved[key] = flows
	})
	stream.SetDeadline(time.Now().Add(flowsTimeout))
	err := gob.NewEncoder(stream).Encode(saved)
	if err == nil { // otherwise the successor logs the failure
		_, _ = io.Copy(io.Discard, stream) // waits until it closes the stream
	}
}

func (f *udpFlow) save(state datagram.State, fd int) savedFlow {
	// Neither call fails on an open socket. The first lets the successor bind the same port.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	from, _ := transparent.LocalAddr(fd)
	saved := savedFlow{State: state, Pool: f.target.poolName(), Source: f.target.source(), Backend: state.Origin.Dest, From: from}
	if f.target.backend != nil {
		saved.Backend = f.target.backend.Target().Addr
	}
	return saved
}

// ReceiveFlows carries on the UDP flows of Options.InheritedFlows, if there are any. Until then no datagram is read.
func (srv *Server) ReceiveFlows() {
	u := srv.udp
	stream := u.inherited
	if stream == nil {
		return
	}
	defer stream.Close()
	stream.SetDeadline(time.Now().Add(flowsTimeout))
	var saved map[string][]savedFlow
	if err := gob.NewDecoder(stream).Decode(&saved); err != nil {
		u.srv.Log.Warn("cannot take over the UDP flows of the old process, so they start again", "error", err)
	}
	u.srv.mu.Lock()
	defer u.srv.mu.Unlock()
	u.inherited = nil
	eachPort(u.ports(), func(key string, p *udpPort) {
		dropped := p.resume(saved[key])
		if dropped > 0 {
			u.srv.Log.Warn("the new config has no place for some UDP flows", "listener", p.policy.listener.Name, "flows", dropped)
		}
		p.read()
	})
}

// ports returns the UDP ports that serve, by their keys. It needs Server.mu.
func (u *udpServer) ports() map[string]*udpPort {
	ports := map[string]*udpPort{}
	for key, p := range u.srv.ports {
		if p, ok := p.(*udpPort); ok && p.policy != nil {
			ports[key] = p
		}
	}
	return ports
}

// resume deals the flows out to the sockets, a few at a time so that TCP clients do not wait.
func (p *udpPort) resume(flows []savedFlow) (dropped int) {
	const atATime = 64
	for len(flows) > 0 {
		share := min(atATime, 1+len(flows)/len(p.sockets))
		left := len(flows)
		p.eachSocket(func(s *datagram.Socket) {
			some := flows[:min(share, len(flows))]
			flows = flows[len(some):]
			for _, saved := range some {
				why := s.Resume(saved.State, resumer{p.policy, saved})
				if why != reason.None {
					dropped++
				}
			}
		})
		if len(flows) == left { // the loops have stopped
			break
		}
	}
	return dropped
}

// resumer implements datagram.Opener for one saved flow.
type resumer struct {
	*udpPolicy
	saved savedFlow
}

// Open treats the flow as a new one if the config no longer has its target.
func (r resumer) Open(loop int, o datagram.Origin, path datagram.Path) (datagram.Session, datagram.Route, reason.Reason) {
	if target, ok := r.findTarget(o, path); ok {
		if target, fd, err := r.connect(target, o, r.saved.From); err == nil {
			// As after a reload, the flow is not admitted again. It does count towards max_conns_per_ip.
			slot, _ := r.listener.limiter.Admit(o.Client.Addr(), limit.Limits{Conns: r.listener.MaxConnsPerIP})
			return r.newFlow(loop, path, slot, target), r.withHeaders(target, fd, o), reason.None
		}
	}
	return r.udpPolicy.Open(loop, o, path)
}

func (r resumer) findTarget(o datagram.Origin, path datagram.Path) (udpTarget, bool) {
	if r.saved.Pool == "" {
		return udpTarget{}, r.followsHeader(o) && r.listener.AllowsDestination(o.Dest)
	}
	choice, _ := r.choose(o, path) // a rule that refuses has no pool
	for route := choice.first; route != nil; route = route.Fallback {
		if route.Name == r.saved.Pool && route.Settings.Source == r.saved.Source {
			b := route.Pool.Take(balancer.Target{Addr: r.saved.Backend})
			return udpTarget{udpChoice: choice, route: route, backend: b}, b != nil
		}
	}
	return udpTarget{}, false
}
