package tagged

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const socksAddr = lab.Client4 + ":1080"

func socks(password string) string {
	return `socks5 = "socks5://me:` + password + "@" + socksAddr + "\"\n"
}

// serveSOCKS starts a proxy for me:swordfish, and stops the edge from reaching
// the DC and the web server by itself.
func (w *rig) serveSOCKS() {
	lab.Need(w.T, "nft")
	w.Edge.Sh(`nft 'add table ip wall
		add chain ip wall out { type filter hook output priority 0; }
		add rule ip wall out tcp dport { 80, 4430 } drop'`)
	fake.Serve(w.T, w.Client.Listen(socksAddr), func(conn net.Conn) {
		target := readSOCKSRequest(conn)
		if target.Addr().String() != lab.Client4 {
			return
		}
		far, err := w.Client.TryDial("tcp", "", target.String())
		if err != nil {
			return
		}
		defer far.Close()
		_, _ = io.WriteString(conn, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
		go func() {
			_, _ = io.Copy(conn, far)
			conn.Close()
		}()
		_, _ = io.Copy(far, conn)
	})
}

// readSOCKSRequest is the server's side of RFC 1928 and 1929, for IPv4.
func readSOCKSRequest(conn net.Conn) (target netip.AddrPort) {
	take := func(n byte) []byte {
		b := make([]byte, n)
		_, _ = io.ReadFull(conn, b)
		return b
	}
	take(take(2)[1])
	_, _ = io.WriteString(conn, "\x05\x02")
	if user := string(take(take(2)[1])); user != "me" || string(take(take(1)[0])) != "swordfish" {
		_, _ = io.WriteString(conn, "\x01\x01")
		return target
	}
	_, _ = io.WriteString(conn, "\x01\x00")
	request := take(10)
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(request[4:])), binary.BigEndian.Uint16(request[8:]))
}

func TestSOCKS5CarriesDirectConnections(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.serveSOCKS()
	w.start(files + socks("swordfish"))
	for i := range 6 {
		c := w.direct(mt.Options{Mode: mt.Modes[i/2], Coalesce: i%2 == 0})
		lab.Check(t, c.Upload(300_000))
		lab.Check(t, c.Download(300_000))
		c.Close()
	}
	if v := w.DC.Visits.Last(t); !strings.HasPrefix(v.Peer, lab.Client4+":") || v.DC != 2 {
		t.Errorf("the DC saw %+v", v)
	}
	lab.EventuallyEqual(t, "the DC's connections", 0, w.DC.Open)
	w.wantNotLogged("swordfish")
}

func TestSOCKS5CarriesTheListsAndTheFallBack(t *testing.T) {
	w := newRig(t, fakemiddle.Options{Secret: strings.Repeat("another ", 16)})
	w.serveSOCKS()
	w.publish(0)
	w.start(tagged+urls+socks("swordfish")).wantRecovery("secret", func() { w.middle.Set(fakemiddle.Options{}) })
}

func TestARefusedSOCKS5LoginIsExplained(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.serveSOCKS()
	w.start(files + socks("marlin"))
	if err := w.Visit(edge4, mt.Options{Secret: alice}); err == nil {
		t.Error("the client got through")
	}
	w.WaitRefused(1, "no_backend")
	w.WaitLog("socks5 " + socksAddr)
	w.wantNotLogged("marlin")
}
