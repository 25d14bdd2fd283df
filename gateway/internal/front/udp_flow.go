package front

import (
	"errors"
	"time"

	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay/datagram"
)

var errDatagramRefused = errors.New("a datagram was answered with an ICMP error: nothing listens on that port, or the host is unreachable")

// udpFlow implements datagram.Session. It keeps the era in which it began.
type udpFlow struct {
	*udpPolicy
	slot limit.Slot
	way  udpWay

	up, down uint64
	began    time.Duration

	// A backend has taken the flow when it replies, or has refused nothing for its connect_timeout.
	taken     bool
	unrefused time.Duration // when the first datagram since the last refusal went up, or 0
}

func (p *udpPolicy) newFlow(loop int, slot limit.Slot, way udpWay) *udpFlow {
	p.in.era.enter()
	traffic := p.in.Metrics.Loop(loop)
	traffic.Accepted.Add(1)
	traffic.Open.Add(1)
	return &udpFlow{udpPolicy: p, slot: slot, way: way, began: p.g.Loops[loop].Now()}
}

func (f *udpFlow) Count(loop int, up bool, size int) {
	var toBackend, toClient uint64
	if traffic := f.in.Metrics.Loop(loop); up {
		toBackend = uint64(size)
		traffic.Up.Add(int64(size))
	} else {
		toClient = uint64(size)
		traffic.Down.Add(int64(size))
	}
	f.up, f.down = f.up+toBackend, f.down+toClient
	if f.way.backend == nil {
		return
	}
	f.way.backend.AddBytes(toBackend, toClient)
	if !f.taken {
		f.judgeBackend(f.g.Loops[loop].Now(), !up)
	}
}

func (f *udpFlow) judgeBackend(now time.Duration, proved bool) {
	if f.unrefused == 0 {
		f.unrefused = now
	}
	if f.taken = proved || now-f.unrefused > f.way.route.settings.ConnectTimeout; f.taken {
		f.way.route.pool.Succeeded(f.way.backend)
	}
}

// Unreachable moves the flow to a healthy backend. With none, it stays, for its own may come back.
func (f *udpFlow) Unreachable(_ int, o datagram.Origin) (datagram.Route, bool) {
	if f.way.backend == nil {
		return datagram.Route{}, false
	}
	f.taken, f.unrefused = false, 0
	f.way.failed(o, errDatagramRefused)
	crossed := f.way.target(o).Addr().Is4() != o.Client.Addr().Is4()
	way, fd, err := f.dialPools(o, udpSearch{otherFamily: crossed, except: f.way.backend})
	if err != nil {
		return datagram.Route{}, false
	}
	f.leave(f.way)
	f.way = way
	return f.routeOver(way, fd, o), true
}

func (f *udpFlow) End(loop int, o datagram.Origin, why reason.Reason) {
	now := f.g.Loops[loop].Now()
	if !f.taken && f.unrefused != 0 {
		f.judgeBackend(now, why == reason.Idle)
	}
	if why == reason.Idle { // which is how every flow ends
		why = reason.None
	}
	if f.in.access != nil {
		f.in.access.Write(&logs.Entry{
			Listener: f.in.Name, Client: o.Client, Destination: f.way.poolName(), Backend: f.way.target(o).String(),
			Up: f.up, Down: f.down, Duration: now - f.began, Outcome: why.String(),
		})
	}
	f.leave(f.way)
	f.slot.Release()
	f.in.Metrics.Loop(loop).Open.Add(-1)
	f.in.era.leave()
}
