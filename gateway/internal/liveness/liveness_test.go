package liveness

import (
	"net"
	"testing"
	"time"
)

const ms = time.Millisecond

// ticks counts the events so far, of one every period.
func ticks(at, period time.Duration) uint32 { return uint32(at / period) }

func TestVerdicts(t *testing.T) {
	t.Parallel()
	const idle = time.Minute
	probing, proxied := history{probing: true}, history{probing: true, proxied: true}
	for name, c := range map[string]struct {
		history
		at   func(time.Duration) sample
		want Verdict
		when time.Duration
	}{
		"answers the first probe": {probing, func(at time.Duration) sample {
			return sample{sincePacket: idle, packets: ticks(at, 100*ms)}
		}, Alive, 100 * ms},
		"answers only the last probe": {probing, func(at time.Duration) sample {
			return sample{sincePacket: idle, packets: ticks(at, 2900*ms), unanswered: at > 0}
		}, Alive, 2900 * ms},
		"answers nothing": {probing, func(at time.Duration) sample {
			return sample{sincePacket: idle, unanswered: at > 0}
		}, Dead, ackTimeout},
		"vanished with packets in flight": {probing, func(at time.Duration) sample {
			return sample{packets: ticks(min(at, 300*ms), 100*ms), unanswered: at > time.Second}
		}, Dead, ackTimeout},
		"has closed its window": {probing, func(time.Duration) sample {
			return sample{sincePacket: idle}
		}, Unknown, ackTimeout},
		"gets a window probe late, and answers it": {probing, func(at time.Duration) sample {
			return sample{sincePacket: idle, unanswered: at >= 2900*ms, packets: ticks(at, 3500*ms)}
		}, Alive, 3500 * ms},
		"is not probed": {history{}, func(time.Duration) sample {
			return sample{sincePacket: idle, unanswered: true}
		}, Unknown, 0},
		"has reset": {history{}, func(time.Duration) sample { return sample{reset: true} }, Reset, 0},
		"half closed, and falls silent": {history{}, func(at time.Duration) sample {
			return sample{halfClosed: true, sinceMoved: at + 500*ms}
		}, HalfClosed, 1500 * ms},
		"half closed, and downloads": {history{}, func(at time.Duration) sample {
			return sample{halfClosed: true, packets: ticks(at, 100*ms)}
		}, Alive, 600 * ms},
		"half closed, and its upload drains slowly": {probing, func(time.Duration) sample {
			return sample{halfClosed: true, sincePacket: idle}
		}, Unknown, ackTimeout},
		"its balancer answers": {proxied, func(at time.Duration) sample {
			return sample{sincePacket: idle, packets: ticks(at, 100*ms)}
		}, Silent, maxSilence},
		"speaks through its balancer": {proxied, func(at time.Duration) sample {
			return sample{sincePacket: idle, packets: ticks(at, 100*ms), received: uint64(ticks(at, 1500*ms))}
		}, Alive, 1500 * ms},
		"uploads through its balancer at a limited rate": {proxied, func(at time.Duration) sample {
			return sample{sincePacket: idle, packets: ticks(at, 100*ms), unread: 9 - int(ticks(at, time.Second))}
		}, Alive, time.Second},
		"its balancer has vanished": {proxied, func(at time.Duration) sample {
			return sample{sincePacket: idle, unanswered: at > 0}
		}, Dead, ackTimeout},
	} {
		got, at := Pending, -100*ms
		for got == Pending && at < time.Minute {
			at += 100 * ms
			got = c.judge(c.at(at), at)
		}
		if got != c.want || at != c.when {
			t.Errorf("%s: verdict %d after %v, want %d after %v", name, got, at, c.want, c.when)
		}
	}
}

func TestAProbeIsAnsweredAndLeavesTheSettingsAsTheyWere(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	defer ln.Close()
	client, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	must(err)
	defer client.Close()
	server, err := ln.AcceptTCP()
	must(err)
	defer server.Close()
	must(server.SetKeepAlive(false))
	raw, err := server.SyscallConn()
	must(err)
	must(raw.Control(func(fd uintptr) {
		socket := Socket{FD: int(fd), Client: client.LocalAddr().(*net.TCPAddr).AddrPort()}
		before, check := *keepaliveOf(socket.FD), Check{Probe: true}
		verdict := Pending
		for ; verdict == Pending; time.Sleep(10 * ms) {
			check.Step(socket)
			verdict, _ = check.Result()
		}
		if after := *keepaliveOf(socket.FD); verdict != Alive || after != before {
			t.Errorf("verdict %d; the settings went from %v to %v", verdict, before, after)
		}
	}))
}
