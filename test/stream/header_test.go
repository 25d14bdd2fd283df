package stream

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

const (
	trustClient = `proxy_protocol = ["` + lab.Client4 + `"]`
	signature   = "\r\n\r\n\x00\r\nQUIT\n"
)

// v1 and v2 claim 203.0.113.7 and a port. A v2 header can have more bytes after its addresses.
func v1(port uint16) string {
	return "PROXY TCP4 " + strings.Replace(claimed(port), ":", " 192.0.2.1 ", 1) + " 443\r\n"
}

func v2(port uint16, more string) string {
	b := binary.BigEndian.AppendUint16([]byte(signature+"\x21\x11"), uint16(12+len(more)))
	b = append(b, 203, 0, 113, 7, 192, 0, 2, 1)
	b = binary.BigEndian.AppendUint16(b, port)
	return string(binary.BigEndian.AppendUint16(b, 443)) + more
}

func claimed(port uint16) string { return lab.Addr("203.0.113.7", int(port)) }

// sendCut sends text in two segments.
func sendCut(t testing.TB, conn net.Conn, text string, cut int) {
	t.Helper()
	send(t, conn, text[:cut])
	time.Sleep(3 * time.Millisecond)
	send(t, conn, text[cut:])
}

// peerAfter sends a header and a payload, and returns the backend's peer once the payload is back.
func (r *rig) peerAfter(header string, cut int) string {
	r.T.Helper()
	conn := r.Client.Dial(front4)
	defer conn.Close()
	sendCut(r.T, conn, header+"payload", cut)
	peer := fake.ReadBanner(r.T, conn)
	lab.Check(r.T, fake.Expect(conn, []byte("payload")))
	return peer
}

func TestAHeaderMayBeCutAtAnyByte(t *testing.T) {
	r := newRig(t)
	r.startBanner(trustClient)
	port := uint16(5000)
	for _, header := range []func() string{func() string { return v1(port) }, func() string { return v2(port, "") }} {
		for cut := range len(header()) + 2 {
			port++
			want(t, "peer", r.peerAfter(header(), cut), claimed(port))
		}
	}
}

func TestUnusualHeadersAreAccepted(t *testing.T) {
	r := newRig(t)
	r.startBanner(trustClient)
	for header, peer := range map[string]string{
		v2(5001, strings.Repeat("\x00", 72)):                         claimed(5001),
		v2(5002, "\x04\x00\x00"):                                     claimed(5002),
		v2(5003, "\xea\x00\x03abc"):                                  claimed(5003),
		"PROXY TCP6 ::ffff:203.0.113.7 ::ffff:192.0.2.1 5004 22\r\n": claimed(5004),
		"PROXY TCP6 2001:db8::1 192.0.2.1 5000 22\r\n":               "[2001:db8::1]:5000",
	} {
		want(t, "peer", r.peerAfter(header, 0), peer)
	}
}

func TestAHealthCheckComesFromTheGatewaysOwnAddress(t *testing.T) {
	r := newRig(t)
	r.startBanner(trustClient)
	for _, header := range []string{"PROXY UNKNOWN\r\n", signature + "\x20\x00\x00\x00", signature + "\x21\x00\x00\x00"} {
		peer := r.peerAfter(header, 0)
		want(t, peer+" is on loopback", netip.MustParseAddrPort(peer).Addr().IsLoopback(), true)
	}
}

func TestABadHeaderEndsOnlyItsOwnConnection(t *testing.T) {
	r := newRig(t)
	r.startBanner(trustClient)
	bystander := r.Client.Dial(front4)
	send(t, bystander, v1(5000))
	want(t, "the banner for a silent client", fake.ReadBanner(t, bystander), claimed(5000))
	for reason, headers := range map[string][]string{
		"bad_proxy_header": {
			signature + "\x21\x11\x00\x00",
			"PROXY TCP4 192.0.2.1\r\n",
			"PROXY TCP4 192.0.2.7 192.0.2.1 70000 443\r\n",
			"PROXY TCP4 " + strings.Repeat("1", 189),
			"GET / HTTP/1.0\r\n\r\n",
		},
		"bad_source": {
			"PROXY TCP4 0.0.0.0 192.0.2.1 5000 443\r\n",
			"PROXY TCP4 224.0.0.1 192.0.2.1 5000 443\r\n",
			"PROXY TCP4 255.255.255.255 192.0.2.1 5000 443\r\n",
			"PROXY TCP4 127.0.0.1 192.0.2.1 5000 443\r\n",
			"PROXY TCP6 :: 2001:db8::1 5000 443\r\n",
			"PROXY TCP6 ::1 2001:db8::1 5000 443\r\n",
			"PROXY TCP6 ff02::1 2001:db8::1 5000 443\r\n",
			"PROXY TCP6 ::ffff:127.0.0.1 2001:db8::1 5000 443\r\n",
		},
	} {
		for _, header := range headers {
			conn := r.Client.Dial(front4)
			send(t, conn, header)
			testbed.WantEnd(t, conn)
		}
		r.WaitRefused(len(headers), reason)
	}
	r.WaitMetric(1, "mmgate_backend_accepted_total")
	lab.Check(t, fake.RoundTrip(bystander, []byte("still here")))
}

func TestOnlyASenderOnLoopbackMayClaimLoopback(t *testing.T) {
	r := newRig(t)
	r.startBanner(`proxy_protocol = ["127.0.0.1"]`)
	local := r.Edge.Dial("127.0.0.1:443")
	send(t, local, "PROXY TCP4 127.0.0.9 127.0.0.1 5000 443\r\n")
	want(t, "peer", fake.ReadBanner(t, local), "127.0.0.9:5000")

	peer, stranger := r.hold("")
	want(t, "an untrusted sender's peer", peer, stranger.LocalAddr().String())
	lab.Check(t, fake.RoundTrip(stranger, []byte(v1(5000)))) // its header is only payload
}

func TestAccessAndLimitsJudgeTheClaimedAddress(t *testing.T) {
	r := newRig(t)
	r.startBanner(trustClient + "\nallow = [\"203.0.113.0/24\"]\nmax_conns_per_ip = 1")
	dial := func(source string) net.Conn {
		conn := r.Client.Dial(front4)
		send(t, conn, "PROXY TCP4 "+source+" 192.0.2.1 5000 443\r\n")
		return conn
	}
	want(t, "peer", fake.ReadBanner(t, dial("203.0.113.7")), "203.0.113.7:5000")
	want(t, "peer", fake.ReadBanner(t, dial("203.0.113.8")), "203.0.113.8:5000")
	testbed.WantEnd(t, dial("203.0.113.7"))
	testbed.WantEnd(t, dial("192.0.2.7"))
	r.WaitRefused(1, "address_connections")
	r.WaitRefused(1, "denied")
}

func TestTheHeadersDeadlineEndsWithTheHeader(t *testing.T) {
	r := newRig(t)
	r.startBanner(trustClient + "\nfirst_byte_timeout = \"2s\"\nhandshake_timeout = \"2s\"")
	var good net.Conn
	lab.Eventually(t, "a header within the deadline", func() bool {
		good = r.Client.Dial(front4)
		_, _ = good.Write([]byte(v1(5000))) // a failure shows in the read
		_, err := good.Read(make([]byte, 1))
		return err == nil
	})
	fake.ReadBanner(t, good)
	silent, half := r.Client.Dial(front4), r.Client.Dial(front4)
	send(t, half, v1(5001)[:20])
	testbed.WantEnd(t, silent)
	testbed.WantEnd(t, half)
	lab.Check(t, fake.RoundTrip(good, []byte("older than both")))
}
