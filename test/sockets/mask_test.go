package sockets

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	thirdParty = "192.0.2.2:443"
	request    = "GET /endless HTTP/1.0\r\n\r\n"
	allowance  = 1 << 20
	limited    = `limits.masked_bytes = "1MiB"`
)

// newMask starts a gateway whose mask site answers a request without end. Another host has 192.0.2.2 and 10.0.9.2.
func newMask(t *testing.T, site, top, mtproto string) *testbed.Bed {
	t.Parallel()
	b, other := testbed.New(t), lab.NewHost(t)
	b.Client.Own("203.0.113.0/24")
	lab.Link(b.Edge, other, "192.0.2.0/24")
	lab.Link(b.Edge, other, "10.0.9.0/24")
	if site != thirdParty && site != backendAddr {
		other = b.Edge
	}
	fake.Serve(t, other.Listen(site), func(conn net.Conn) {
		first := make([]byte, 200)
		n, err := conn.Read(first)
		for err == nil && strings.Contains(string(first[:n]), "GET") {
			_, err = conn.Write(mt.Pattern(1 << 20))
		}
		_, _ = io.Copy(io.Discard, conn) // takes an upload
	})
	b.Run(testbed.Config{Top: top, MTProto: "mask = \"" + site + "\"\n" + mtproto, Users: testbed.Secrets("alice")}.String())
	return b
}

// wantDownload checks that a stranger gets n bytes, and returns the connection.
func wantDownload(t *testing.T, b *testbed.Bed, from string, n int64) net.Conn {
	t.Helper()
	conn := b.Client.DialFrom(from, front)
	write(t, conn, []byte(request))
	_, err := io.CopyN(io.Discard, conn, n)
	lab.Check(t, err)
	return conn
}

// wantTrickle checks that conn stays open, and brings under n bytes in a second.
func wantTrickle(t *testing.T, conn net.Conn, n int64) {
	t.Helper()
	conn.SetReadDeadline(time.Now().Add(time.Second))
	if got, err := io.CopyN(io.Discard, conn, n); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %d bytes more, error %v", got, err)
	}
}

func TestByDefaultAStrangerGets32MiBFromAThirdPartysSite(t *testing.T) {
	b := newMask(t, thirdParty, "", "")
	wantTrickle(t, wantDownload(t, b, "", 31<<20), 2<<20)
}

func TestAnAddressHasOneAllowanceForAllItsConnections(t *testing.T) {
	b := newMask(t, thirdParty, limited, "")
	wantDownload(t, b, "203.0.113.1", allowance-1000).Close()
	wantTrickle(t, wantDownload(t, b, "203.0.113.1", 0), 100_000)
	wantDownload(t, b, "203.0.113.2", allowance-1000)
}

func TestUploadsAndFirstBytesUseUpTheAllowance(t *testing.T) {
	b := newMask(t, thirdParty, limited, "")
	const post = "POST / HTTP/1.0\r\n\r\n"
	conn := b.Client.Dial(front)
	write(t, conn, []byte(post))
	go func() { _, _ = conn.Write(mt.Pattern(4 << 20)) }() // it blocks until the test ends
	uploaded := func() float64 { return b.Metric("mmgate_listener_bytes_total", `direction="up"`) }
	lab.Eventually(t, "the upload uses up the allowance", func() bool { return uploaded() >= allowance-10_000 })
	// A connection's first bytes are read before it is known to be a stranger's.
	lab.Eventually(t, "a refusal", func() bool {
		write(t, b.Client.Dial(front), append([]byte(post), mt.Pattern(4000)...))
		return b.Refused("masked_bytes") > 0
	})
	if n := uploaded(); n > 2*allowance {
		t.Errorf("%v bytes were taken", n)
	}
}

func TestTheOperatorsOwnSiteHasNoBound(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ site, top, mtproto string }{
		"on loopback":             {"127.0.0.1:8443", limited, ""},
		"on a public address":     {lab.Edge4 + ":8443", limited, ""},
		"on a private network":    {backendAddr, limited, ""},
		"told visitors' address":  {thirdParty, limited, `mask_source = "proxy-v1"`},
		"with the bound disabled": {thirdParty, "limits.masked_bytes = 0", ""},
	} {
		t.Run(name, func(t *testing.T) {
			size := int64(4 * allowance)
			if c.top != limited {
				size = 40 << 20
			}
			wantDownload(t, newMask(t, c.site, c.top, c.mtproto), "", size)
		})
	}
}
