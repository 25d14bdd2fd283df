package datagram

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func (p peer) setOption(level, name, value int) {
	must(0, must(p.SyscallConn()).Control(func(fd uintptr) { must(0, unix.SetsockoptInt(int(fd), level, name, value)) }))
}

// sendSegmented writes datagrams of one size, of which the last may be shorter, in one call.
func (p peer) sendSegmented(to netip.AddrPort, datagrams []string) {
	p.setOption(unix.SOL_UDP, unix.UDP_SEGMENT, len(datagrams[0]))
	p.send(to, strings.Join(datagrams, ""))
	p.setOption(unix.SOL_UDP, unix.UDP_SEGMENT, 0)
}

// randomRun returns datagrams that sendSegmented can take. No payload begins like the rig's header.
func randomRun(random *rand.Rand, header string) []string {
	sizes := []int{0, 1, 2, 3, 100, 1200, 1200, 1350, 1472, 9000, 32750, 65500}
	size := sizes[random.IntN(len(sizes))]
	run := make([]string, 1+random.IntN(max(1, min(60, 65000/(size+2)))))
	for i := range run {
		if i == len(run)-1 && random.IntN(2) == 0 {
			size = random.IntN(size + 1)
		}
		run[i] = header + strings.Repeat(fmt.Sprint(random.Uint64(), " "), size/2+1)[:size]
	}
	return run
}

func sendRuns(random *rand.Rand, from peer, to netip.AddrPort, header string) (payloads []string) {
	for range 2 { // which fit in a socket's buffer, even at the default rmem_max
		run := randomRun(random, header)
		if len(run) > 1 && run[len(run)-1] != "" && random.IntN(2) == 0 {
			from.sendSegmented(to, run)
		} else {
			run = run[:min(len(run), 20)]
			for _, datagram := range run {
				from.send(to, datagram)
			}
		}
		for _, datagram := range run {
			payloads = append(payloads, datagram[len(header):])
		}
	}
	return payloads
}

func TestDatagramsKeepBoundariesAndOrder(t *testing.T) {
	for seed, c := range []struct {
		name, ip, header string
		listen           netip.AddrPort
		route            Route
		refuse           bool
	}{
		{name: "IPv4", ip: "127.0.0.1", listen: wildcard4},
		{name: "IPv6", ip: "::1"},
		{name: "headers", ip: "127.0.0.1", header: "@a", route: Route{Up: []byte(">>>"), Down: []byte("<")}},
		{name: "refused", ip: "127.0.0.1", listen: wildcard4, route: Route{Down: []byte("<")}, refuse: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 1))
			r := (&rig{listen: c.listen, proxied: c.header != "", route: c.route}).start(t)
			to, client := r.at(c.ip), newPeer(t, netip.AddrPortFrom(netip.MustParseAddr(c.ip), 0).String())
			must(0, client.SetReadBuffer(1<<20))
			must(0, r.backend.SetReadBuffer(1<<20))
			source := r.exchange(client, to, c.header, string(c.route.Up))
			r.eachFlow(func(f *flow) {
				must(0, unix.SetsockoptInt(f.route.FD, unix.SOL_SOCKET, unix.SO_RCVBUF, 1<<20))
				if c.refuse { // the kernel segments nothing for a socket without checksums
					must(0, unix.SetsockoptInt(f.route.FD, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1))
					must(0, unix.SetsockoptInt(f.owner.fd, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1))
				}
			})
			up, down := 0, len("pong")
			for range 150 {
				var requests, replies []string
				r.eachFlow(func(f *flow) { f.upLimit, f.downLimit = 0, 0 })
				r.hold(func() {
					requests = sendRuns(random, client, to, c.header)
					replies = sendRuns(random, r.backend, source, "")
				})
				for _, payload := range requests {
					r.backend.want(string(c.route.Up) + payload)
					up += len(payload)
				}
				for _, payload := range replies {
					client.want(string(c.route.Down) + payload)
					down += len(payload)
				}
			}
			r.awaitCount("bytes up", &r.up, int64(up))
			r.awaitCount("bytes down", &r.down, int64(down))
			r.awaitCount("losses", &r.lost, 0)
			r.eachFlow(func(f *flow) {
				if !f.gro {
					t.Error("the replies were never coalesced")
				}
			})
		})
	}
}

func (r *rig) eachFlow(fn func(*flow)) {
	for i, s := range r.sockets {
		r.loops[i].Do(func() {
			for f := s.flows; f != nil; f = f.next {
				fn(f)
			}
		})
	}
}

// A receiver with UDP_GRO on loopback gets each message as it was written.
func TestBurstsLeaveAsOneMessage(t *testing.T) {
	r, client := new(rig).start(t), newPeer(t, "127.0.0.1:0")
	to, burst := r.at("127.0.0.1"), slices.Repeat([]string{strings.Repeat("x", 1200)}, 10)
	client.setOption(unix.SOL_UDP, unix.UDP_GRO, 1)
	r.backend.setOption(unix.SOL_UDP, unix.UDP_GRO, 1)
	r.hold(func() { client.sendSegmented(to, burst) })
	source := r.backend.want(strings.Join(burst, ""))
	for range 2 { // before and after the flow's socket has UDP_GRO
		r.hold(func() { r.backend.sendSegmented(source, burst) })
		client.want(strings.Join(burst, ""))
	}

	r.eachFlow(func(f *flow) { must(0, unix.SetsockoptInt(f.owner.fd, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1)) })
	r.backend.sendSegmented(source, burst)
	for _, datagram := range burst {
		client.want(datagram)
	}
	r.eachFlow(func(f *flow) {
		if f.downLimit.allows(1200) || !f.upLimit.allows(1200) {
			t.Errorf("after a refusal on the way down, the limits are %d up and %d down", f.upLimit, f.downLimit)
		}
	})
}

func TestCoalescedRepliesMayOutnumberTheOutbox(t *testing.T) {
	r, client := (&rig{route: Route{Down: []byte("<")}}).start(t), newPeer(t, "127.0.0.1:0")
	client.setOption(unix.SOL_UDP, unix.UDP_GRO, 1)
	source := r.exchange(client, r.at("127.0.0.1"), "ping", "ping")
	r.eachFlow(func(f *flow) { enableGRO(f.route.FD); f.gro, f.singles = true, 0 })
	var want, got string
	r.hold(func() {
		for i := range batchLen {
			var run []string
			for j := range 60 {
				run = append(run, fmt.Sprintf("%04d", i*60+j))
			}
			r.backend.sendSegmented(source, run)
			want += "<" + strings.Join(run, "<")
		}
	})
	for len(got) < len(want) {
		text, _ := client.read()
		got += text
	}
	if got != want {
		t.Errorf("got %q", got)
	}
}

func TestKernelWithoutSegmentationGetsSingleDatagrams(t *testing.T) {
	fd := must(unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0)) // which knows no UDP_SEGMENT either
	defer unix.Close(fd)
	limit, o := initialLimit(fd), new(outbox)
	for range 3 {
		o.add(nil, bytes.Repeat([]byte("x"), 100), nil, &limit)
	}
	if o.queued != 3 {
		t.Errorf("3 datagrams are in %d messages", o.queued)
	}
}

func TestControlMessagesAreAdjacent(t *testing.T) {
	var e envelope
	if gap := unsafe.Offsetof(e.source) - unsafe.Offsetof(e.segment); int(gap) != unix.CmsgSpace(2) {
		t.Errorf("the second begins after %d bytes, want %d", gap, unix.CmsgSpace(2))
	}
}
