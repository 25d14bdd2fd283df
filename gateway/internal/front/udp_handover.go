package front

import (
	"encoding/gob"
	"io"
	"net/netip"
	"os"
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

// flowsPatience is how long either process waits for the other.
const flowsPatience = 30 * time.Second

// savedFlow crosses between releases. Add fields, and rename none.
type savedFlow struct {
	State   datagram.State
	Pool    string // empty: the header's destination
	Source  config.Source
	Backend netip.AddrPort
	From    netip.AddrPort // as the backend sees it
}

// handOver retires the UDP ports, and returns when the successor has their flows. It needs Gateway.changing.
func (u *udpSide) handOver(stream *os.File) {
	defer stream.Close()
	saved := map[string][]savedFlow{}
	for key, p := range u.ports() {
		p.retire()
		p.eachSocket(func(s *datagram.Socket) {
			s.Each(func(state datagram.State, session datagram.Session, fd int) {
				saved[key] = append(saved[key], session.(*udpFlow).save(state, fd))
			})
		})
	}
	stream.SetDeadline(time.Now().Add(flowsPatience))
	if gob.NewEncoder(stream).Encode(saved) == nil { // the successor reports what it lacks
		_, _ = io.Copy(io.Discard, stream)
	}
}

func (f *udpFlow) save(state datagram.State, fd int) savedFlow {
	// Neither call fails on an open socket. The first lets the successor bind the same port.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	from, _ := transparent.LocalAddr(fd)
	return savedFlow{State: state, Pool: f.way.poolName(), Source: f.way.source(), Backend: f.way.target(state.Origin), From: from}
}

// takeOver carries on the flows that the process before us sends, if there is one, and lets the ports read.
func (u *udpSide) takeOver() {
	stream := u.inheritance
	if stream == nil {
		return
	}
	defer stream.Close()
	stream.SetDeadline(time.Now().Add(flowsPatience))
	var saved map[string][]savedFlow
	if err := gob.NewDecoder(stream).Decode(&saved); err != nil {
		u.g.Log.Warn("UDP flows could not be taken over, and begin anew", "error", err)
	}
	u.g.mu.Lock()
	defer u.g.mu.Unlock()
	u.inheritance = nil
	for key, p := range u.ports() {
		if dropped := p.resume(saved[key]); dropped > 0 {
			u.g.Log.Warn("the new config has no place for some UDP flows", "listener", p.policy.in.Name, "flows", dropped)
		}
		p.read()
	}
}

// ports returns the UDP ports that serve, by their keys. It needs Gateway.changing.
func (u *udpSide) ports() map[string]*udpPort {
	ports := map[string]*udpPort{}
	for key, p := range u.g.ports {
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
				if s.Resume(saved.State, resumer{p.policy, saved}) != reason.None {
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

// Open treats the flow as a new one if the config no longer has its way.
func (r resumer) Open(loop int, o datagram.Origin, path datagram.Path) (datagram.Session, datagram.Route, reason.Reason) {
	if way, ok := r.findWay(o); ok {
		if way, fd, err := r.connect(way, o, r.saved.From); err == nil {
			// As after a reload, the flow is not judged again. It does count towards max_conns_per_ip.
			slot, _ := r.in.limiter.Admit(o.Client.Addr(), limit.Limits{Conns: r.in.MaxConnsPerIP})
			return r.newFlow(loop, slot, way), r.routeOver(way, fd, o), reason.None
		}
	}
	return r.udpPolicy.Open(loop, o, path)
}

func (r resumer) findWay(o datagram.Origin) (udpWay, bool) {
	if r.saved.Pool == "" {
		return udpWay{}, r.steered(o) && r.in.AllowsDestination(o.Dest)
	}
	for route := r.in.to; route != nil; route = route.fallback {
		if route.name == r.saved.Pool && route.settings.Source == r.saved.Source {
			b := route.pool.Take(balancer.Target{Addr: r.saved.Backend})
			return udpWay{route: route, backend: b}, b != nil
		}
	}
	return udpWay{}, false
}
