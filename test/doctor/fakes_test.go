package doctor

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	adTag    = "000102030405060708090a0b0c0d0e0f"
	password = "swordfish"

	dcAddr     = lab.Client4 + ":4430"
	siteAddr   = lab.Client4 + ":8443"
	socksAddr  = lab.Client4 + ":1080"
	middleAddr = lab.Client4 + ":8888"
	nobody     = lab.Client4 + ":9"
	workerAddr = "127.0.0.1:8080"
)

var le = binary.LittleEndian

// mtproto is a config's tables for Telegram clients. Further lines of [mtproto] may follow.
func mtproto(to, mask string) string {
	return fmt.Sprintf("[[listen]]\naddr = \":443\"\nto = %q\n[users.secrets]\nalice = %q\n[mtproto]\ndomain = %q\nmask = %q\n", to, alice, mt.Domain, mask)
}

// telegram is the table that keeps every DC and both lists inside the lab. Further lines may follow.
func telegram(dc5 string) string {
	return fmt.Sprintf(`[telegram]
middle_config = "list.conf"
middle_secret = "secret"
dc = { 1 = %[1]q, 2 = %[1]q, 3 = %[1]q, 4 = %[1]q, 203 = %[1]q, 5 = %[2]q }
`, dcAddr, dc5)
}

// A proxy is a DC, or with secrets a worker that is its own DC.
type proxy struct {
	secrets []string
	modes   []mt.Mode // that are turned on; none means all
	ahead   time.Duration
	cutOff  bool // it cannot reach Telegram

	answered atomic.Int32
}

func (w *world) serve(ln net.Listener, p *proxy) *proxy {
	fake.Serve(w.T, ln, func(conn net.Conn) {
		c, err := mt.Accept(conn, p.secrets...)
		if err == nil && p.cutOff {
			return
		}
		if err != nil || p.modes != nil && !slices.Contains(p.modes, c.Mode) {
			_, _ = io.WriteString(conn, fake.BadRequest) // as from a worker's mask site
			_, _ = io.Copy(io.Discard, conn)
			return
		}
		if q, err := c.Recv(); err == nil && len(q) == 40 && le.Uint64(q) == 0 && le.Uint32(q[16:]) == 20 && le.Uint32(q[20:]) == 0xbe7e8ef1 {
			p.answered.Add(1)
			_ = c.Send(resPQ(q[24:], time.Now().Add(p.ahead))) // the doctor says if it did not come
		}
	})
	return p
}

func resPQ(nonce []byte, now time.Time) []byte {
	body := slices.Concat(le.AppendUint32(nil, 0x05162463), nonce, mt.Pattern(44))
	return slices.Concat(make([]byte, 8), le.AppendUint64(nil, uint64(now.Unix())<<32|1), le.AppendUint32(nil, uint32(len(body))), body)
}

func (w *world) serveMiddle(o fakemiddle.Options) *fakemiddle.Server {
	m := fakemiddle.New(w.T, w.Client.Listen(middleAddr), o)
	w.Write("list.conf", m.List(2, 1))
	w.Write("secret", fakemiddle.Secret)
	return m
}

// serveSite starts a web server whose clock is ahead, and which speaks TLS up to a version.
func (w *world) serveSite(ahead time.Duration, version uint16) {
	certificate, err := tls.X509KeyPair(fake.Certificate(w.T, mt.Domain))
	lab.Check(w.T, err)
	server := http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Date", time.Now().Add(ahead).UTC().Format(http.TimeFormat))
	})}
	ln := tls.NewListener(w.Client.Listen(siteAddr), &tls.Config{Certificates: []tls.Certificate{certificate}, MaxVersion: version})
	go func() { _ = server.Serve(ln) }() // until Close
	w.T.Cleanup(func() { server.Close() })
}

// serveSOCKS starts a proxy for the user "me" that leads to the DC alone (RFC 1928 and 1929).
func (w *world) serveSOCKS() {
	fake.Serve(w.T, w.Client.Listen(socksAddr), func(conn net.Conn) {
		take := func(n byte) []byte {
			b := make([]byte, n)
			_, _ = io.ReadFull(conn, b)
			return b
		}
		take(take(2)[1])
		_, _ = io.WriteString(conn, "\x05\x02")
		if user, given := take(take(2)[1]), take(take(1)[0]); string(user) != "me" || string(given) != password {
			_, _ = io.WriteString(conn, "\x01\x01")
			return
		}
		_, _ = io.WriteString(conn, "\x01\x00")
		request := take(10)
		if netip.AddrPortFrom(netip.AddrFrom4([4]byte(request[4:])), binary.BigEndian.Uint16(request[8:])).String() != dcAddr {
			return
		}
		dc, err := w.Client.TryDial("tcp", "", dcAddr)
		if err != nil {
			return
		}
		defer dc.Close()
		_, _ = io.WriteString(conn, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
		go func() { _, _ = io.Copy(conn, dc) }()
		_, _ = io.Copy(dc, conn)
	})
}
