package front

import (
	"errors"
	"time"

	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay/datagram"
	"mmgate/gateway/internal/route"
	"mmgate/gateway/internal/upstream"
)

var errDatagramRefused = errors.New("a datagram was answered with an ICMP error: nothing listens on that port, or the host is unreachable")

// udpFlow implements datagram.Session. It keeps the snapshot under which it began.
type udpFlow struct {
	*udpPolicy
	slot   limit.Slot
	target udpTarget

	up, down uint64
	began    time.Duration

	// A backend has accepted the flow when it replies, or has refused nothing for its connect_timeout.
	accepted   bool
	quietSince time.Duration // when the first datagram since the last refusal went up, or 0
}

func (p *udpPolicy) newFlow(loop int, path datagram.Path, slot limit.Slot, target udpTarget) *udpFlow {
	p.listener.opened(loop, path.Sender.Addr())
	return &udpFlow{udpPolicy: p, slot: slot, target: target, began: p.srv.Loops[loop].Now()}
}

func (f *udpFlow) Count(loop int, up bool, size int) {
	sent, received := countTraffic(f.listener.Metrics.Loop(loop), f.target.backend, up, size)
	f.up, f.down = f.up+sent, f.down+received
	if !f.accepted && f.target.backend != nil {
		f.checkBackend(f.srv.Loops[loop].Now(), !up)
	}
}

func (f *udpFlow) checkBackend(now time.Duration, proved bool) {
	if f.quietSince == 0 {
		f.quietSince = now
	}
	f.accepted = proved || now-f.quietSince > f.target.route.Settings.ConnectTimeout
	if f.accepted {
		f.target.route.Pool.Succeeded(f.target.backend)
	}
}

// Unreachable moves the flow to a healthy backend. If there is none it stays, since its own may come back.
func (f *udpFlow) Unreachable(_ int, o datagram.Origin) (datagram.Route, bool) {
	if f.target.backend == nil || f.target.route.AtOtherPort(f.target.backend, f.target.port) {
		return datagram.Route{}, false
	}
	f.accepted, f.quietSince = false, 0
	failure := upstream.Failure{Err: errDatagramRefused, UDP: true}
	if f.target.borrows(o) {
		failure.From = o.Client.Addr()
	}
	f.target.route.Pool.DialFailed(f.target.backend, failure)
	walk := route.MoveUDP(f.target.first, f.listener.routeClient(o.Client.Addr(), "", isAnonymous(o)), f.target.backend)
	walk.FellBack = f.target.fellBack
	target, fd, err := f.dialPools(&walk, f.target.udpChoice, o)
	if err != nil {
		return datagram.Route{}, false
	}
	f.release(f.target)
	f.target = target
	return f.withHeaders(target, fd, o), true
}

func (f *udpFlow) End(loop int, o datagram.Origin, why reason.Reason) {
	now := f.srv.Loops[loop].Now()
	if !f.accepted && f.quietSince != 0 {
		f.checkBackend(now, why == reason.Idle)
	}
	if why == reason.Idle { // which is no failure in UDP
		why = reason.None
	}
	if f.listener.access != nil {
		f.listener.access.Write(&logs.Entry{
			Listener: f.listener.Name, Client: o.Client, Destination: f.target.poolName(), Backend: f.target.addr(o).String(),
			Up: f.up, Down: f.down, Duration: now - f.began, Outcome: why.String(),
		})
	}
	f.release(f.target)
	f.slot.Release()
	f.listener.closed(loop)
}
