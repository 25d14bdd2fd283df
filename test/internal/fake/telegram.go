package fake

import (
	"errors"
	"net"
	"sync"
	"testing"

	"github.com/pires/go-proxyproto"

	"mmgate/test/internal/mt"
)

// userTLV is the PROXY v2 field that carries the user's name.
const userTLV = 0xE0

// A Visit is one MTProto handshake.
type Visit struct {
	Peer    string // as getpeername gives it
	Mode    mt.Mode
	Framing mt.Framing
	DC      int
	Secret  string

	// These come from a PROXY header.
	HeaderVersion int
	Claimed, User string
}

// A Telegram server answers packets as mt.Answer does: pings, Echo, Download
// and Upload all work.
type Telegram struct {
	*Server
	Visits    Record[Visit] // whole handshakes
	Probes    Record[Visit] // signed hellos with nothing after them
	Strangers Record[Visit] // handshakes that no secret fits

	secrets []string
	header  bool

	mu     sync.Mutex
	thawed chan struct{} // not nil while frozen
}

// NewDC starts a Telegram data centre.
func NewDC(t testing.TB, ln net.Listener) *Telegram {
	return new(Telegram).start(t, ln)
}

// NewWorker starts an MTProto proxy that takes these secrets in every mode, and
// is its own DC.
func NewWorker(t testing.TB, ln net.Listener, secrets ...string) *Telegram {
	return (&Telegram{secrets: secrets}).start(t, ln)
}

// NewHeaderWorker is NewWorker for connections that start with a PROXY header.
func NewHeaderWorker(t testing.TB, ln net.Listener, secrets ...string) *Telegram {
	return (&Telegram{secrets: secrets, header: true}).start(t, ln)
}

func (s *Telegram) start(t testing.TB, ln net.Listener) *Telegram {
	s.Server = Serve(t, ln, s.serve)
	t.Cleanup(s.Thaw)
	return s
}

func (s *Telegram) serve(conn net.Conn) {
	s.waitThawed()
	visit := Visit{Peer: conn.RemoteAddr().String()}
	if s.header {
		proxied := proxyproto.NewConn(conn, proxyproto.WithPolicy(proxyproto.REQUIRE), proxyproto.SetReadHeaderTimeout(0))
		if !visit.noteHeader(proxied.ProxyHeader()) {
			return
		}
		conn = proxied
	}
	c, err := mt.Accept(conn, s.secrets...)
	visit.Mode, visit.Framing, visit.DC, visit.Secret = c.Mode, c.Framing, c.DC, c.Secret
	switch {
	case err == nil:
		s.Visits.add(visit)
	case errors.Is(err, mt.ErrStranger):
		s.Strangers.add(visit)
	case c.Secret != "":
		s.Probes.add(visit)
	}
	for err == nil {
		var packet []byte
		if packet, err = c.Recv(); err == nil {
			s.waitThawed()
			err = mt.Answer(packet, c.Send)
		}
	}
}

func (v *Visit) noteHeader(header *proxyproto.Header) bool {
	if header == nil {
		return false
	}
	v.HeaderVersion = int(header.Version)
	if header.SourceAddr != nil {
		v.Claimed = header.SourceAddr.String()
	}
	fields, err := header.TLVs()
	for _, field := range fields {
		if field.Type == userTLV {
			v.User = string(field.Value)
		}
	}
	return err == nil
}

// Freeze acts like SIGSTOP: connections still open, and nothing is answered.
func (s *Telegram) Freeze() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.thawed == nil {
		s.thawed = make(chan struct{})
	}
}

// Thaw undoes Freeze.
func (s *Telegram) Thaw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.thawed != nil {
		close(s.thawed)
		s.thawed = nil
	}
}

// Close ends the listener and every connection, frozen or not.
func (s *Telegram) Close() {
	s.Thaw()
	s.Server.Close()
}

func (s *Telegram) waitThawed() {
	s.mu.Lock()
	thawed := s.thawed
	s.mu.Unlock()
	if thawed != nil {
		<-thawed
	}
}
