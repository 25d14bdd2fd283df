package udp_test

import (
	"fmt"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

const neverIdle = "idle_timeout = \"1h\"\n"

func (s *rig) waitFlows(open, ever float64) {
	s.T.Helper()
	s.WaitMetric(ever, "mmgate_listener_accepted_total")
	s.WaitMetric(open, "mmgate_listener_connections")
}

func TestAFlowEndsWithItsAnswer(t *testing.T) {
	s := newRig(t)
	s.start(neverIdle+"udp_responses = 1", oneEach+"\n[limits]\nudp_flows = 4")
	for i := range 20 {
		client := s.sender()
		client.as(client.addr(), "", fmt.Sprint(i), s.backend)
	}
	s.waitFlows(0, 20)

	// A resolver asks for A and AAAA from one port.
	client := s.sender()
	client.send(public4, "A")
	client.send(public4, "AAAA")
	peer := s.backend.want("A")
	s.backend.wantFrom(peer, "AAAA")
	for _, answer := range []string{"4", "6"} {
		s.backend.send(peer, answer)
		client.want(answer)
	}
	s.waitFlows(0, 21)
}

func TestAnAnsweredFlowsSenderNeedNotRepeatItsHeader(t *testing.T) {
	s := newRig(t)
	s.start(neverIdle+"udp_responses = 1\n"+trusted, oneEach)
	sender := s.sender()
	sender.as(alice, v1(alice), "first", s.backend)
	s.waitFlows(0, 1)
	sender.as(alice, "", "second", s.backend)
}

func TestARefusedRequestEndsAFlowThatAwaitsItsAnswer(t *testing.T) {
	s := newRig(t)
	s.start(neverIdle+"udp_responses = 1", `backends = "127.0.0.1:9"`)
	s.sender().send(public4, "anyone?")
	s.waitFlows(0, 1)
}

func TestWithNoResponsesEachDatagramIsAFlow(t *testing.T) {
	s := newRig(t)
	backends := []socket{s.backend, s.socket(s.Edge, "127.0.0.1:9001")}
	s.start(neverIdle+"udp_responses = 0", twoBackends)
	client := s.sender()
	for i := range 40 {
		client.send(public4, fmt.Sprint(i))
	}
	for i := range 40 {
		backends[i%2].wantFrom(client.addr(), fmt.Sprint(i))
	}
	s.waitFlows(0, 40)
}

func TestFullFlowsAwaitTheirAnswersThroughAnUpgrade(t *testing.T) {
	s := newRig(t)
	other := s.socket(s.Edge, "127.0.0.1:9001")
	s.start(neverIdle+"udp_requests = 2\nudp_responses = 1", twoBackends)
	client := s.sender()
	for _, text := range []string{"1", "2", "3"} {
		client.send(public4, text)
	}
	first, second := s.backend.want("1"), other.want("3")
	s.backend.wantFrom(first, "2")
	s.backend.send(first, "one")
	client.want("one")

	s.Cmd("upgrade")
	lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(s.Pids()) })
	s.WaitMetric(2, "mmgate_listener_connections")
	client.send(public4, "4")
	other.wantFrom(second, "4")
	s.backend.send(first, "two")
	client.want("two")
	s.WaitMetric(1, "mmgate_listener_connections")
	for _, answer := range []string{"three", "four"} {
		other.send(second, answer)
		client.want(answer)
	}
	s.WaitMetric(0, "mmgate_listener_connections")
}

func TestARangeWithRulesBesideAWildcard(t *testing.T) {
	s := newRig(t)
	s.Client.Own("203.0.113.0/24")
	kept := s.socket(s.Edge, "127.0.0.1:5002")
	s.Run(fmt.Sprintf(`loops = 2
[[listen]]
addr = "%s:5000-5003"
protocol = "udp"
to = "p"
rule = [{ client = "203.0.113.1", refuse = true }, { port = "5002-5003", to = "kept" }]
[[listen]]
addr = ":5000"
protocol = "udp"
rule = { refuse = true }
`, lab.Edge4) + testbed.Pool("p", "", "127.0.0.1:9000") + testbed.Pool("kept", "keep_port = true", "127.0.0.1:1"))
	s.socket(s.Client, "203.0.113.1:0").send(public4, "refused by its address")
	s.socket(s.Client, "["+lab.Client6+"]:0").send(public6, "refused by the wildcard")
	s.WaitRefused(2, "rule")

	clients := []socket{s.sender(), s.sender(), s.sender()}
	round := func() {
		t.Helper()
		for i, backend := range []socket{s.backend, s.backend, kept} {
			if peer := clients[i].through(lab.Addr(lab.Edge4, 5000+i), "", "ping", backend); peer != clients[i].addr() {
				t.Fatalf("the backend sees %s, want %s", peer, clients[i].addr())
			}
		}
	}
	round()
	s.Cmd("upgrade")
	lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(s.Pids()) })
	s.WaitMetric(3, "mmgate_listener_connections", `listener="`+lab.Edge4+`:5000-5003"`)
	round()
}
