package network

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

// newWireBed links its hosts as a wire would. Left alone, veth passes whole writes on.
func newWireBed(t *testing.T) *testbed.Bed {
	t.Parallel()
	client, edge := lab.NewHost(t), lab.NewHost(t)
	near, far := lab.Link(edge, client, "198.51.100.0/24", "2001:db8:1::/64")
	edge.Sh("ip link set " + near.Dev + " gso_max_segs 1")
	client.Sh("ip link set " + far.Dev + " gso_max_segs 1")
	return testbed.On(t, client, edge, lab.Edge4).WithTelegram()
}

// A capture holds the TCP segments that reach a host.
type capture struct {
	t   testing.TB
	raw *net.IPConn
}

// startCapture takes "ip4" or "ip6".
func startCapture(t testing.TB, h *lab.Host, family string) *capture {
	c := &capture{t: t}
	lab.Check(t, h.Do(func() (err error) {
		c.raw, err = net.ListenIP(family+":tcp", nil)
		return err
	}))
	t.Cleanup(func() { c.raw.Close() })
	lab.Check(t, c.raw.SetReadBuffer(4<<20))
	return c
}

// A stream is one direction of a connection.
type stream struct {
	mss  int         // that its SYN offered
	ends map[int]int // the offset at which a segment began, and the furthest at which one from there ended
	data []byte
}

// read follows the first connection that opens from or to port, until enough is true of its bytes.
func (c *capture) read(port int, enough func(data []byte) bool) stream {
	c.t.Helper()
	defer c.raw.Close()
	const syn, mssAt = 2, 22 // Linux puts that option first
	c.raw.SetDeadline(time.Now().Add(lab.Patience))
	s, payloads := stream{ends: map[int]int{}}, map[int][]byte{}
	var ports, first uint32
	for packet := make([]byte, 1<<16); ports == 0 || !enough(s.data); {
		n, _, err := c.raw.ReadFromIP(packet)
		lab.Check(c.t, err)
		these, seq, payload := binary.BigEndian.Uint32(packet), binary.BigEndian.Uint32(packet[4:]), packet[int(packet[12]>>4)*4:n]
		switch at := int(seq - first); {
		case ports == 0 && packet[13]&syn != 0 && (int(these>>16) == port || int(these&0xffff) == port):
			ports, first, s.mss = these, seq+1, int(binary.BigEndian.Uint16(packet[mssAt:]))
		case these == ports && len(payload) > len(payloads[at]):
			s.ends[at], payloads[at] = at+len(payload), slices.Clone(payload)
		}
		for payloads[len(s.data)] != nil {
			s.data = append(s.data, payloads[len(s.data)]...)
		}
	}
	return s
}

func atLeast(n int) func([]byte) bool { return func(data []byte) bool { return len(data) >= n } }

// recordsEnd returns the length of the first n TLS records, or 0 if they are not whole.
func recordsEnd(data []byte, n int) (end int) {
	for ; n > 0 && end+5 <= len(data); n-- {
		end += 5 + int(binary.BigEndian.Uint16(data[end+3:]))
	}
	if n > 0 || end > len(data) {
		return 0
	}
	return end
}

func hasRecords(n int) func([]byte) bool {
	return func(data []byte) bool { return recordsEnd(data, n) > 0 }
}

// sizes lists the segments that begin within a range of offsets.
func (s stream) sizes(from, to int) (sizes []int) {
	for _, at := range slices.Sorted(maps.Keys(s.ends)) {
		if at >= from && at < to {
			sizes = append(sizes, s.ends[at]-at)
		}
	}
	return sizes
}

// wantSplit checks the segments of a reply of that many bytes. Each but the last has the full size,
// unless it would end where Android fails.
func (s stream) wantSplit(t testing.TB, what string, reply, size int) {
	t.Helper()
	var want []int
	for at, helloEnd := 0, recordsEnd(s.data, 1); at < reply; {
		end := min(at+size, reply)
		if end >= helloEnd && end <= helloEnd+11 {
			end = helloEnd - 1
		}
		want, at = append(want, end-at), end
	}
	if got := s.sizes(0, reply); !slices.Equal(got, want) {
		t.Errorf("%s: segments of\n%v, want\n%v", what, got, want)
	}
}

func (s stream) wantFullSegmentsAfter(t testing.TB, what string, reply int) {
	t.Helper()
	if sizes := s.sizes(reply, len(s.data)); slices.Max(sizes) < 1400 {
		t.Errorf("%s: the download has segments of %v", what, sizes)
	}
}

func connectAlice(b *testbed.Bed, host string, port int) *mt.Conn {
	return mt.Connect(b.T, b.Client.Dial(net.JoinHostPort(host, fmt.Sprint(port))), mt.Options{Secret: mt.Secret("alice"), HelloSize: 1800})
}

func wantUserSplit(b *testbed.Bed, what string, port, size int) {
	b.T.Helper()
	const download = 20_000
	capture := startCapture(b.T, b.Client, "ip4")
	conn := connectAlice(b, lab.Edge4, port)
	lab.Check(b.T, conn.Download(download))
	s := capture.read(port, atLeast(len(conn.Hello)+download))
	s.wantSplit(b.T, what, len(conn.Hello), size)
	s.wantFullSegmentsAfter(b.T, what, len(conn.Hello))
}

// firstFlight counts what it reads before its second write, which ends a TLS 1.3 handshake.
type firstFlight struct {
	net.Conn
	writes, length int
}

func (f *firstFlight) Write(b []byte) (int, error) {
	f.writes++
	return f.Conn.Write(b)
}

func (f *firstFlight) Read(b []byte) (int, error) {
	n, err := f.Conn.Read(b)
	if f.writes == 1 {
		f.length += n
	}
	return n, err
}

// visit fetches the front page as a browser would, and returns the size of the server's first flight.
func visit(b *testbed.Bed) (s stream, flight int) {
	b.T.Helper()
	capture := startCapture(b.T, b.Client, "ip4")
	raw := &firstFlight{Conn: b.Client.Dial(lab.Addr(lab.Edge4, 443))}
	conn := tls.Client(raw, &tls.Config{ServerName: mt.Domain, InsecureSkipVerify: true})
	_, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	lab.Check(b.T, err)
	page, err := io.ReadAll(conn)
	if !strings.Contains(string(page), " 200 OK") {
		b.T.Fatalf("the site answered %.100q, %v", page, err)
	}
	return capture.read(443, atLeast(raw.length+len(page))), raw.length
}

func TestTheReplyIsSplitOnEveryPath(t *testing.T) {
	b := newWireBed(t)
	alice, gate := mt.Secret("alice"), mt.Secret("gate")
	fake.NewWorker(t, b.Edge.Listen("127.0.0.1:8080"), alice)
	fake.NewWorker(t, pausingListener{b.Edge.Listen("127.0.0.1:8081")}, alice)
	fake.NewWorker(t, b.Edge.Listen("127.0.0.1:8082"), gate)
	const unprobed = "health = \"off\"\n"
	configure := func(size int, telegram string) {
		b.Configure(testbed.Config{
			MTProto: fmt.Sprintf("mask_group = \"mlkem\"\nsplit_reply = %d", size), Telegram: telegram, Users: testbed.Secrets("alice"),
			Tables: testbed.Listener(444, "mtproto", "whole") + testbed.Pool("whole", unprobed, "127.0.0.1:8080") +
				testbed.Listener(445, "mtproto", "pausing") + testbed.Pool("pausing", unprobed, "127.0.0.1:8081") +
				testbed.Listener(446, "mtproto", "rekeyed") + testbed.Pool("rekeyed", unprobed+fmt.Sprintf("rekey = %q", gate), "127.0.0.1:8082"),
		}.String())
	}
	configure(0, "")
	b.Start()
	if s, _ := visit(b); s.sizes(0, 1)[0] < 1400 {
		t.Errorf("without split_reply, a visitor gets segments of %v", s.sizes(0, len(s.data)))
	}
	// The ServerHellos end at 127 and 1215, so 64 needs a moved cut in both, and 81 in the second.
	for _, size := range []int{64, 81, 92} {
		configure(size, "")
		b.Cmd("reload")
		for port, path := range map[int]string{443: "direct", 444: "a worker", 445: "a worker that pauses", 446: "rekey"} {
			wantUserSplit(b, path, port, size)
		}
		s, flight := visit(b)
		s.wantSplit(t, "the mask", flight, size)
	}

	middle := fakemiddle.New(t, b.Client.Listen(lab.Client4+":8888"), fakemiddle.Options{})
	b.Write("list.conf", middle.List(2, 1))
	b.Write("secret", fakemiddle.Secret)
	configure(92, "ad_tag = \"000102030405060708090a0b0c0d0e0f\"\nmiddle_config = \"list.conf\"\nmiddle_secret = \"secret\"")
	b.Cmd("reload")
	b.WaitMetric(1, "mmgate_ad_tag_on")
	wantUserSplit(b, "the tag", 443, 92)
	if len(middle.Visits()) == 0 {
		t.Error("the client did not go through the middle proxy")
	}
}

func TestOurOwnSiteSplitsItsHandshakeAlone(t *testing.T) {
	b := newWireBed(t)
	lab.Check(t, os.Mkdir(b.Dir+"/www", 0o755))
	b.Write("www/index.html", strings.Repeat("bread ", 3000))
	// So many names make the flight larger than a new socket's buffer holds in small segments.
	names := []string{mt.Domain}
	for i := range 300 {
		names = append(names, fmt.Sprintf("shop-%d.%s", i, mt.Domain))
	}
	config := testbed.Config{
		MTProto: "modes = [\"tls\"]\nsplit_reply = 64", Users: testbed.Secrets("alice"),
		Tables: "[site]\nroot = \"www\"\n[tls]\ncerts = [" + pki.NewCA(t).For(names...).TOML() + "]\n",
	}.String()
	b.Run(strings.Replace(config, `mask = "`+testbed.SiteAddr+`"`, "", 1))
	s, flight := visit(b)
	s.wantSplit(t, "a visitor", flight, 64)
	if sizes := s.sizes(flight, len(s.data)); slices.Max(sizes) < 1000 {
		t.Errorf("the page has segments of %v", sizes)
	}

	lab.Eventually(t, "users' replies to follow the site's", func() bool { return len(connectAlice(b, lab.Edge4, 443).Hello) > 6000 })
	wantUserSplit(b, "a user", 443, 64)
}

func TestAMaskThatAsksForAnotherHelloIsNotHeldBack(t *testing.T) {
	b := newWireBed(t)
	certificate, err := tls.X509KeyPair(fake.Certificate(t, mt.Domain))
	lab.Check(t, err)
	picky := &tls.Config{Certificates: []tls.Certificate{certificate}, CurvePreferences: []tls.CurveID{tls.CurveP384}}
	fake.Serve(t, tls.NewListener(b.Edge.Listen("127.0.0.1:8443"), picky), func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	b.Run(testbed.Config{MTProto: "mask = \"127.0.0.1:8443\"\nsplit_reply = 92"}.String())
	conn := tls.Client(b.Client.Dial(lab.Addr(lab.Edge4, 443)), &tls.Config{ServerName: mt.Domain, InsecureSkipVerify: true})
	lab.Check(t, conn.Handshake())
	if !conn.ConnectionState().HelloRetryRequest {
		t.Error("the site did not ask for another hello")
	}
}

func TestSplitSegmentsStayApartWhenRetransmitted(t *testing.T) {
	b := newWireBed(t)
	b.Run(testbed.Config{MTProto: "split_reply = 92", Users: testbed.Secrets("alice")}.String())
	// This loses the whole initial window, which the kernel would otherwise resend as one segment.
	b.Client.Nft(`table ip loss { chain in { type filter hook input priority 0; tcp sport 443 meta length > 100 numgen inc mod 100000 < 10 counter drop; }; }`)
	wantUserSplit(b, "after a loss", 443, 92)
	lab.WantText(t, b.Client.Sh("nft list table ip loss"), "packets 10 ")
}

func TestASplitReplyOutlastsAnUpgrade(t *testing.T) {
	b := newWireBed(t)
	const head = 150 // a ServerHello, and part of a segment of the record after it
	flight := slices.Concat([]byte{0x16, 3, 3, 0, 100}, mt.Pattern(100), []byte{0x17, 3, 3, 0, 47}, mt.Pattern(47))
	fake.Serve(t, b.Edge.Listen("127.0.0.1:8443"), func(conn net.Conn) {
		for _, part := range [][]byte{flight[:head], flight[head:]} {
			_, _ = conn.Read(make([]byte, 4096)) // the client sees any failure
			_, _ = conn.Write(part)
		}
	})
	b.Run(testbed.Config{MTProto: "mask = \"127.0.0.1:8443\"\nsplit_reply = 92"}.String())
	conn := b.Client.Dial(lab.Addr(lab.Edge4, 443))
	_, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	lab.Check(t, err)
	got := make([]byte, len(flight))
	_, err = io.ReadFull(conn, got[:92])
	lab.Check(t, err)
	b.Cmd("upgrade")
	_, err = io.WriteString(conn, "more")
	lab.Check(t, err)
	_, err = io.ReadFull(conn, got[92:])
	if err != nil || !slices.Equal(got, flight) {
		t.Errorf("after the upgrade: %v, and the flight is\n%x", err, got)
	}
}

func TestTDLibWithBothSplits(t *testing.T) {
	b := newWireBed(t)
	b.Run(testbed.Config{MTProto: "split_reply = 92\nhello_mss = 256", Users: testbed.Secrets("alice")}.String())
	for family, host := range map[string]string{"ip4": lab.Edge4, "ip6": lab.Edge6} {
		atEdge, atClient := startCapture(t, b.Edge, family), startCapture(t, b.Client, family)
		if result := b.Client.TDLib(host, 443, mt.TLS.LinkSecret(mt.Secret("alice"))); result.Code != 0 {
			t.Fatalf("%s: %s", family, result.Output())
		}
		hello, reply := atEdge.read(443, hasRecords(1)), atClient.read(443, hasRecords(3))
		if sizes := hello.sizes(0, len(hello.data)); len(sizes) < 3 || slices.Max(sizes) > 256 {
			t.Errorf("%s: the hello has segments of %v", family, sizes)
		}
		reply.wantSplit(t, family, recordsEnd(reply.data, 3), 92)
	}
}

// offeredMSS reads it from the SYN-ACK.
func offeredMSS(b *testbed.Bed, host string, port int) int {
	b.T.Helper()
	family := "ip4"
	if strings.Contains(host, ":") {
		family = "ip6"
	}
	capture := startCapture(b.T, b.Client, family)
	b.Client.Dial(net.JoinHostPort(host, fmt.Sprint(port))).Close()
	return capture.read(port, atLeast(0)).mss
}

func TestHelloMSSAppliesToMTProtoListenersAndUploadsAlone(t *testing.T) {
	b := newWireBed(t)
	const other4 = "198.51.100.9"
	b.Edge.Own(other4)
	listen := func(addr, protocol, to string) string {
		return fmt.Sprintf("[[listen]]\naddr = %q\nprotocol = %q\nto = %q\n", addr, protocol, to)
	}
	b.Run(testbed.Config{
		MTProto: "hello_mss = 256", Users: testbed.Secrets("alice"),
		Tables: listen(":500-502", "mtproto", "telegram") + listen(":503", "tcp", "web") +
			listen(lab.Edge4+":600", "mtproto", "telegram") + listen(other4+":600", "tcp", "web") +
			testbed.Pool("web", "health = \"off\"\nsource = \"gateway\"", testbed.SiteAddr),
	}.String())
	for _, c := range []struct {
		host      string
		port, mss int
	}{
		{lab.Edge4, 443, 256}, {lab.Edge6, 443, 256}, {lab.Edge4, 500, 256}, {lab.Edge6, 502, 256}, {lab.Edge4, 600, 256},
		{lab.Edge4, 503, 1460}, {lab.Edge6, 503, 1440}, {other4, 600, 1460},
	} {
		if got := offeredMSS(b, c.host, c.port); got != c.mss {
			t.Errorf("%s port %d offers an MSS of %d, want %d", c.host, c.port, got, c.mss)
		}
	}

	const size = 10_000
	up, down := startCapture(t, b.Edge, "ip4"), startCapture(t, b.Client, "ip4")
	conn := connectAlice(b, lab.Edge4, 501)
	lab.Check(t, errors.Join(conn.Download(size), conn.Upload(size)))
	down.read(501, atLeast(len(conn.Hello)+size)).wantFullSegmentsAfter(t, "with hello_mss", len(conn.Hello))
	if sizes := up.read(501, atLeast(size)).sizes(0, size); slices.Max(sizes) > 256 {
		t.Errorf("the client sends segments of %v", sizes)
	}

	b.Edge.Sh("ip route add " + lab.Client4 + " dev $(ip -o route get " + lab.Client4 + " | cut -d' ' -f3) advmss 256")
	b.Configure(testbed.Config{MTProto: "hello_mss = 1000"}.String())
	b.Cmd("reload")
	if got := offeredMSS(b, lab.Edge4, 443); got != 256 {
		t.Errorf("an MSS of 256 became %d", got)
	}
}

func TestHelloMSSFollowsTheConfigInForce(t *testing.T) {
	b := newWireBed(t)
	configure := func(top string, mss int) {
		b.Configure(testbed.Config{Top: top, MTProto: fmt.Sprint("hello_mss = ", mss), Users: testbed.Secrets("alice")}.String())
	}
	want := func(when string, mss int) {
		t.Helper()
		lab.EventuallyEqual(t, "the MSS "+when, mss, func() int { return offeredMSS(b, lab.Edge4, 443) })
	}
	wantNoRule := func(when string) {
		t.Helper()
		lab.EventuallyEqual(t, "the tables "+when, "", func() string { return strings.TrimSpace(b.Edge.Sh("nft list tables")) })
	}
	configure("", 256)
	lab.WantText(t, b.Cmd("net", "plan"), "tcp sport 443", "tcp option maxseg size set 256")
	b.Start()
	want("at the start", 256)
	lab.WantText(t, b.Cmd("net", "status"), "mmgate_mss_256_443_443", "gateway")
	conn := connectAlice(b, lab.Edge4, 443) // it must not keep the old value in place

	b.Edge.Sh("nft flush ruleset")
	want("after a repair", 256)
	for _, step := range []struct {
		command string
		mss     int
	}{{"reload", 300}, {"upgrade", 300}, {"upgrade", 400}} {
		configure("", step.mss)
		b.Cmd(step.command)
		if got := offeredMSS(b, lab.Edge4, 443); got != step.mss {
			t.Errorf("after %s the MSS is %d, want %d", step.command, got, step.mss)
		}
	}
	lab.Check(t, conn.Echo(1000))
	conn.Close()

	configure("", 0)
	b.Cmd("reload")
	wantNoRule("with hello_mss = 0")
	configure(`routing = "off"`, 256)
	b.Cmd("reload")
	wantNoRule(`with routing = "off"`)
	lab.WantText(t, b.Try("check").Output(), "hello_mss", "mmgate net up")
	b.Cmd("net", "up")
	want("after net up", 256)
	b.Cmd("net", "down")
	wantNoRule("after net down")

	configure(`drain_timeout = "1s"`, 256)
	b.Cmd("reload")
	want("when it is on again", 256)
	b.Stop()
	wantNoRule("after a stop")
}

func TestHelloMSSNamesTheCapabilityThatItLacks(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Configure(testbed.Config{MTProto: "hello_mss = 256"}.String())
	for _, command := range []string{"check", "run", "doctor"} {
		result := b.Edge.Run(lab.Need(t, "setpriv"), "--bounding-set", "-net_admin", "--inh-caps", "-all", b.Binary, command, "-c", b.Dir+"/mmgate.toml")
		if result.Code == 0 {
			t.Errorf("%s succeeded", command)
		}
		lab.WantText(t, result.Output(), "mtproto.hello_mss", "CAP_NET_ADMIN")
	}
}

func TestSegmentSizesOutOfRangeAreRefused(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	for line, want := range map[string]string{
		"split_reply = 12": "from 64 to 1400", "split_reply = true": "size in bytes", "hello_mss = 70000": "from 88 to 1400", `hello_mss = "tspu"`: "0 turns it off",
	} {
		b.Configure(testbed.Config{MTProto: line}.String())
		lab.WantText(t, b.Try("check").Output(), strings.Fields(line)[0], want)
	}
}
