// Package fakemiddle is a Telegram middle proxy for tests.
//
// It checks every frame's length, number and checksum and every request's
// layout and flags, and fails the test if one is wrong. It records each client's
// tag and addresses, and answers packets as mt.Answer does. It shares no code
// with the gateway.
package fakemiddle

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// Secret is the proxy secret, unless Options has another.
var Secret = string(mt.Pattern(128))

// Options say how the server behaves. The zero value is like Telegram's.
type Options struct {
	Secret  string
	Skew    time.Duration // how far its clock is ahead
	Lenient bool          // answer a nonce whatever its time and secret
	CRC32   bool          // turn down CRC32C

	CloseIdle time.Duration // close a link that has had no client for this long, pings or not

	// Answer, if set, takes the place of mt.Answer. It gets the link's socket, and may keep send for later.
	Answer func(link net.Conn, packet []byte, send func([]byte) error) error
}

// A Visit is one client, as its first request describes it.
type Visit struct {
	Client, Proxy netip.AddrPort
	Tag           string // in hex
	Abridged      bool
	Unencrypted   bool // the first packet was flagged so
	CRC32C        bool

	link *link
	conn uint64
}

// A Server is one middle proxy.
type Server struct {
	*fake.Server
	t testing.TB

	mu         sync.Mutex
	opts       Options
	links      map[*link]bool
	peak       int
	visits     []*Visit
	present    int
	pongs      int
	opened     int
	closedIdle int
	thawed     chan struct{} // not nil while frozen
}

// New serves ln until the test ends.
func New(t testing.TB, ln net.Listener, o Options) *Server {
	s := &Server{t: t, opts: o, links: map[*link]bool{}}
	s.Server = fake.Serve(t, ln, s.serve)
	t.Cleanup(s.Thaw)
	return s
}

// List returns a server list that names this server for the DCs, the first of
// which is the default.
func (s *Server) List(dcs ...int) string {
	var b strings.Builder
	fmt.Fprintf(&b, "# force_probability 10 10\ndefault %d;\n", dcs[0])
	for _, dc := range dcs {
		fmt.Fprintf(&b, "proxy_for %d %s;\n", dc, s.Addr())
	}
	return b.String()
}

func locked[T any](s *Server, f func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return f()
}

func (s *Server) update(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// Set changes the options for later links.
func (s *Server) Set(o Options) { s.update(func() { s.opts = o }) }

// Links returns how many links are past their handshake.
func (s *Server) Links() int { return locked(s, func() int { return len(s.links) }) }

// OpenedLinks returns how many links have passed their handshake so far.
func (s *Server) OpenedLinks() int { return locked(s, func() int { return s.opened }) }

// ClosedIdle returns how many links were closed for Options.CloseIdle.
func (s *Server) ClosedIdle() int { return locked(s, func() int { return s.closedIdle }) }

// PeakLinks returns the most that Links has been.
func (s *Server) PeakLinks() int { return locked(s, func() int { return s.peak }) }

// Clients returns how many clients have come and not been closed.
func (s *Server) Clients() int { return locked(s, func() int { return s.present }) }

// Pongs returns how many of Ping's pings were answered with their id.
func (s *Server) Pongs() int { return locked(s, func() int { return s.pongs }) }

// Visits returns all clients so far.
func (s *Server) Visits() []*Visit {
	return locked(s, func() []*Visit { return slices.Clone(s.visits) })
}

// Find returns the visit from an address, or nil.
func (s *Server) Find(client net.Addr) *Visit {
	for _, v := range slices.Backward(s.Visits()) {
		if v.Client.String() == client.String() {
			return v
		}
	}
	return nil
}

// Visit is Find for a client that must have come, or be about to.
func (s *Server) Visit(client net.Addr) (v *Visit) {
	s.t.Helper()
	lab.Eventually(s.t, fmt.Sprint(client, " at the middle proxy"), func() bool { v = s.Find(client); return v != nil })
	return v
}

// Ping sends a ping on every link, and returns how many.
func (s *Server) Ping() (n int) {
	for _, l := range locked(s, func() (all []*link) {
		for l := range s.links {
			all = append(all, l)
		}
		return all
	}) {
		if l.send(words(typePing), pingID) == nil {
			n++
		}
	}
	return n
}

// Freeze stops the reading of links.
func (s *Server) Freeze() { s.update(func() { s.thawed = make(chan struct{}) }) }

// Thaw undoes Freeze.
func (s *Server) Thaw() {
	s.update(func() {
		if s.thawed != nil {
			close(s.thawed)
			s.thawed = nil
		}
	})
}

// SharesLink reports whether both clients came over one link.
func (v *Visit) SharesLink(other *Visit) bool { return v.link == other.link }

// Send sends the client a packet that it did not ask for.
func (v *Visit) Send(packet []byte) error { return v.link.answer(v.conn, packet) }

// Close tells the proxy to close the client.
func (v *Visit) Close() error { return v.link.send(words(typeCloseExt), le.AppendUint64(nil, v.conn)) }

// KillLink closes the client's link.
func (v *Visit) KillLink() { v.link.conn.Close() }

// SendUnknown sends a message of a type that does not exist on the client's link.
func (v *Visit) SendUnknown(size int) error { return v.link.send(words(0x0badf00d), mt.Pattern(size)) }

// SendDamaged is Send in a frame with a wrong checksum.
func (v *Visit) SendDamaged(packet []byte) error {
	return v.link.sendFrame(1, answerHead(v.conn), packet)
}
