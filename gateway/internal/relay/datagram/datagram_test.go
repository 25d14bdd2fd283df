package datagram

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/transparent"
)

// closedPort lies below the range that the kernel hands out.
const closedPort = "127.0.0.1:9"

var wildcard4 = netip.MustParseAddrPort("0.0.0.0:0")

func TestRepliesComeFromTheAddressWrittenTo(t *testing.T) {
	for listen, ips := range map[netip.AddrPort][]string{{}: {"127.0.0.1", "127.0.0.2", "::1"}, wildcard4: {"127.0.0.1", "127.0.0.2"}} {
		r := (&rig{listen: listen}).start(t)
		clients := map[bool]peer{true: newPeer(t, "127.0.0.1:0"), false: newPeer(t, "[::1]:0")}
		for range 2 {
			for _, ip := range ips {
				r.exchange(clients[r.at(ip).Addr().Is4()], r.at(ip), "ping", "ping")
			}
		}
		r.awaitCount("flows", &r.opened, int64(len(ips)))
	}
}

func TestEverySizeGoesBothWays(t *testing.T) {
	r, client, total := new(rig).start(t), newPeer(t, "127.0.0.1:0"), 0
	for _, size := range []int{0, 1, 1472, 0, 9000, 65507} {
		text := strings.Repeat("x", size)
		client.send(r.at("127.0.0.1"), text)
		r.backend.send(r.backend.want(text), text)
		client.want(text)
		total += size
	}
	r.awaitCount("flows", &r.opened, 1)
	r.awaitCount("bytes up", &r.up, int64(total))
	r.awaitCount("bytes down", &r.down, int64(total))
}

// hold keeps the loops busy while fn runs, so that what it sends arrives in batches.
func (r *rig) hold(fn func()) {
	release := make(chan struct{})
	defer close(release)
	for _, loop := range r.loops {
		held := make(chan struct{})
		loop.Post(func() { close(held); <-release })
		<-held
	}
	fn()
}

func TestBatchesKeepEachFlowsOrder(t *testing.T) {
	const each = batchLen + 5
	r := (&rig{route: Route{Down: []byte("<")}}).start(t)
	clients := []peer{newPeer(t, "127.0.0.1:0"), newPeer(t, "127.0.0.1:0"), newPeer(t, "127.0.0.1:0")}
	r.hold(func() {
		for i := range each * len(clients) {
			clients[i/2%len(clients)].send(r.at("127.0.0.1"), fmt.Sprint(i))
		}
	})
	var replies []func()
	for range each * len(clients) {
		text, flow := r.backend.read()
		replies = append(replies, func() { r.backend.send(flow, text) })
	}
	r.hold(func() {
		for _, reply := range replies {
			reply()
		}
	})
	for i := range each * len(clients) {
		clients[i/2%len(clients)].want(fmt.Sprint("<", i))
	}
}

func TestOneFlowWhateverTheSendersPort(t *testing.T) {
	r := (&rig{proxied: true}).start(t)
	flows := map[netip.AddrPort]bool{}
	for range 40 { // over both loops
		flows[r.exchange(newPeer(t, "127.0.0.1:0"), r.at("127.0.0.1"), "@aping", "ping")] = true
	}
	if len(flows) != 1 || r.table.Len() != 1 {
		t.Errorf("the backend saw %v, and there are %d flows", flows, r.table.Len())
	}
	names := 0
	r.stop()
	for i := range r.table.bySender {
		names += len(r.table.bySender[i].flows) + len(r.table.byOrigin[i].flows)
	}
	if names != 0 || r.table.Len() != 0 || r.ended[reason.Shutdown].Load() != 1 {
		t.Errorf("%d names and %d flows outlive the loops", names, r.table.Len())
	}
}

func TestSenderKeepsItsLatestClient(t *testing.T) {
	r, sender := (&rig{proxied: true}).start(t), newPeer(t, "127.0.0.1:0")
	to := r.at("127.0.0.1")
	sender.send(to, "nobody's")
	r.awaitCount("refusals", &r.refused[reason.BadHeader], 1)
	a := r.exchange(sender, to, "@a1", "1")
	if r.exchange(sender, to, "2", "2") != a {
		t.Error("a datagram without a header left its flow")
	}
	b := r.exchange(sender, to, "@b3", "3")
	if a == b || r.exchange(sender, to, "", "") != b || r.exchange(sender, to, "@a", "") != a {
		t.Error("two clients of one sender are mixed up")
	}
}

func TestHeadersGoBeforePayloads(t *testing.T) {
	for once, second := range map[bool]string{false: ">2", true: "2"} {
		r, client := (&rig{route: Route{Up: []byte(">"), Down: []byte("<"), UpOnce: once}}).start(t), newPeer(t, "127.0.0.1:0")
		r.exchange(client, r.at("127.0.0.1"), "1", ">1")
		r.exchange(client, r.at("127.0.0.1"), "2", second)
	}
}

func TestDatagramTooLongForItsHeaderIsCounted(t *testing.T) {
	r, client := (&rig{route: Route{Up: []byte(">")}}).start(t), newPeer(t, "127.0.0.1:0")
	r.hold(func() {
		client.send(r.at("127.0.0.1"), strings.Repeat("x", 65507))
		client.send(r.at("127.0.0.1"), "next")
	})
	r.backend.want(">next")
	r.awaitCount("losses", &r.lost, 1)
}

func TestFlowOutlivesItsBackend(t *testing.T) {
	r := (&rig{first: netip.MustParseAddrPort(closedPort), route: Route{Up: []byte(">"), UpOnce: true}}).start(t)
	client := newPeer(t, "127.0.0.1:0")
	client.send(r.at("127.0.0.1"), "lost")
	r.awaitCount("refusals", &r.unreachable, 1)
	r.backend = newPeer(t, closedPort)
	r.exchange(client, r.at("127.0.0.1"), "ping", ">ping")
	r.awaitCount("flows", &r.opened, 1)
}

func TestRefusedFlowMoves(t *testing.T) {
	backend := newPeer(t, "127.0.0.1:0")
	r := (&rig{first: netip.MustParseAddrPort(closedPort), backend: backend, spare: backend.addr()}).start(t)
	client := newPeer(t, "127.0.0.1:0")
	client.send(r.at("127.0.0.1"), "lost")
	r.awaitCount("refusals", &r.unreachable, 1)
	r.exchange(client, r.at("127.0.0.1"), "ping", "ping")
}

func TestFullTableRefusesOnlyNewFlows(t *testing.T) {
	r, sender := (&rig{proxied: true}).start(t), newPeer(t, "127.0.0.1:0")
	to := r.at("127.0.0.1")
	r.table.SetLimit(1)
	r.exchange(sender, to, "@a1", "1")
	sender.send(to, "@b2")
	r.awaitCount("refusals", &r.refused[reason.TooManyFlows], 1)
	sender.send(to, "b's too") // and so it must not reach a's flow
	r.awaitCount("refusals", &r.refused[reason.BadHeader], 1)
	r.exchange(sender, to, "@a3", "3")
	r.table.SetLimit(2)
	r.exchange(sender, to, "@b4", "4")
}

func TestIdleFlowsEnd(t *testing.T) {
	r, client := (&rig{route: Route{Idle: 20 * time.Millisecond}}).start(t), newPeer(t, "127.0.0.1:0")
	for i := range int64(2) {
		client.send(r.at("127.0.0.1"), "ping")
		r.backend.want("ping")
		r.awaitCount("ends", &r.ended[reason.Idle], i+1)
		await(t, "the table is empty", func() bool { return r.table.Len() == 0 })
	}
}

func TestTrafficEitherWayPutsOffTheEnd(t *testing.T) {
	r, client := (&rig{listen: wildcard4}).start(t), newPeer(t, "127.0.0.1:0")
	to := r.at("127.0.0.1")
	source := r.exchange(client, to, "ping", "ping")
	for _, traffic := range []func(){
		func() { client.send(to, "up"); r.backend.want("up") },
		func() { r.backend.send(source, "down"); client.want("down") },
	} {
		r.eachFlow(func(f *flow) { f.active -= 2 * f.route.Idle })
		traffic()
		r.eachFlow((*flow).Expire)
		if r.table.Len() != 1 {
			t.Fatal("a busy flow has ended")
		}
	}
}

func TestPanicSparesTheListener(t *testing.T) {
	r, sender := (&rig{proxied: true}).start(t), newPeer(t, "127.0.0.1:0")
	flow := r.exchange(sender, r.at("127.0.0.1"), "@a1", "1")
	sender.send(r.at("127.0.0.1"), "@!")
	r.awaitCount("panics", &r.panics, 1)
	if r.exchange(sender, r.at("127.0.0.1"), "@a2", "2") != flow {
		t.Error("the flow was lost")
	}
}

func TestSuccessorResumesFlows(t *testing.T) {
	for _, listen := range []netip.AddrPort{{}, wildcard4} {
		route := Route{Up: []byte(">"), UpOnce: true}
		old, sender := (&rig{listen: listen, proxied: true, route: route}).start(t), newPeer(t, "127.0.0.1:0")
		to := old.at("127.0.0.2")
		old.exchange(sender, to, "@a1", ">1")
		old.exchange(sender, to, "@b2", ">2")
		var states []State
		for i, s := range old.sockets {
			old.loops[i].Do(func() {
				s.Each(func(state State, _ Session, _ int) { states = append(states, state) })
				s.Close()
			})
		}

		next := (&rig{fds: old.fds, proxied: true, route: route}).start(t)
		var flows []netip.AddrPort
		next.loops[0].Do(func() {
			for _, state := range states {
				if why := next.sockets[0].Resume(state, next); why != reason.None {
					t.Error(why)
				}
			}
			next.sockets[0].Each(func(_ State, _ Session, fd int) { flows = append(flows, must(transparent.LocalAddr(fd))) })
		})
		next.backend.send(flows[0], "unasked")
		if from := sender.want("unasked"); from != to {
			t.Errorf("the reply is from %v, want %v", from, to)
		}
		if next.exchange(sender, to, "3", "3") != next.exchange(sender, to, "@b4", "4") {
			t.Error("the sender's latest client was forgotten")
		}
		next.awaitCount("flows", &next.opened, 2)
	}
}

func TestRelayingAllocatesNothing(t *testing.T) {
	r, sender := (&rig{proxied: true}).start(t), newPeer(t, "127.0.0.1:0")
	to, request, buffer := r.at("127.0.0.1"), []byte("@aping"), make([]byte, 16)
	flow := r.exchange(sender, to, "@aping", "ping")
	allocs := testing.AllocsPerRun(200, func() {
		must(sender.WriteToUDPAddrPort(request, to))
		must(r.backend.Read(buffer))
		must(r.backend.WriteToUDPAddrPort(request, flow))
		must(sender.Read(buffer))
	})
	if allocs != 0 {
		t.Errorf("a round trip allocates %v times", allocs)
	}
}
