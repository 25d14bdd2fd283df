package upstream

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"mmgate/balancer"
	"mmgate/transparent"
)

func TestRiseAndFall(t *testing.T) {
	// A plus is a good probe, and a minus a failed one. The states are those after each.
	for probes, want := range map[string]string{
		"+--+---+-++": "uuuuuuddddu",
		"-++":         "ddu",
	} {
		s := newSet(t, Options{}, specOf("p", "192.0.2.1:80"))
		p, got := s.Pool("p"), ""
		for _, probe := range probes {
			var err error
			if probe == '-' {
				err = errors.New("no answer")
			}
			p.recordProbe(p.balancer.Backends()[0], Check{Rise: 2, Fall: 3}, err)
			status := s.Snapshot()[0]
			got += status.State[:1]
			if hasReason := status.Error != ""; hasReason != (err != nil || isDown(status)) {
				t.Errorf("%s: after %s the error is %q", probes, got, status.Error)
			}
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", probes, got, want)
		}
	}
}

func TestSendAndExpect(t *testing.T) {
	for _, c := range []struct {
		name   string
		answer func(io.Writer)
		want   string
	}{
		{"in pieces", func(w io.Writer) { fmt.Fprint(w, "+P"); fmt.Fprint(w, "O\xffNG\r\n") }, "<nil>"},
		{"wrong", func(w io.Writer) { fmt.Fprint(w, "-ERR\x1b") }, `expected "PO\xffNG", got "-ERR\x1b"`},
		{"none", func(io.Writer) {}, "closed the connection"},
		{"too late", func(w io.Writer) { fmt.Fprint(w, strings.Repeat("x", maxAnswer)+"PO\xffNG") }, "in the first 16 KiB"},
	} {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			conn, err := ln.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			question := make([]byte, 5)
			if _, err := io.ReadFull(conn, question); err == nil && string(question) == "PING\x00" {
				c.answer(conn)
			}
		}()
		target := balancer.Target{Addr: netip.MustParseAddrPort(ln.Addr().String())}
		err = Probe(t.Context(), target, Check{Kind: TCP, Timeout: time.Minute, Send: "PING\x00", Expect: "PO\xffNG"}, nil)
		ln.Close()
		if (err == nil) != (c.want == "<nil>") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.name, err, c.want)
		}
	}
}

func TestSilenceInUDPFailsOnlyAProbeThatExpectsAnAnswer(t *testing.T) {
	silent, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	target, check := balancer.Target{Addr: netip.MustParseAddrPort(silent.LocalAddr().String())}, Check{Kind: UDP, Timeout: 50 * time.Millisecond}
	// On a stalled host the time can run out before the datagram has left.
	for check.Timeout < time.Minute && Probe(t.Context(), target, check, nil) != nil {
		check.Timeout *= 4
	}
	if check.Timeout >= time.Minute {
		t.Fatal("silence failed a probe that expects nothing")
	}
	check.Expect = "pong"
	if err := Probe(t.Context(), target, check, nil); err == nil {
		t.Error("silence passed for an answer")
	}
}

func TestANameKeepsOnlyTheAddressesThatFromReaches(t *testing.T) {
	z := new(zone)
	z.names.Store("both", "192.0.2.1 2001:db8::1")
	z.names.Store("six", "2001:db8::2")
	spec := specOf("p", "both", "six")
	spec.Bind = transparent.Bind{V4: netip.MustParseAddr("127.0.0.1")}
	s := newSet(t, Options{Lookup: z.lookup}, spec)
	wantStates(t, s, "192.0.2.1:80 up, six:80 unresolved")
	if got := s.Snapshot()[1].Error; !strings.Contains(got, "family") {
		t.Errorf("the error is %q", got)
	}
}
