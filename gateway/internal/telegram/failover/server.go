package failover

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/recrypt"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/rpc"
)

// maxAnswer is the largest packet that a phone's Telegram accepts.
const maxAnswer = 16 << 20

var errHungUp = errors.New("the connection was closed without an answer")

// server is one connection to the DC. Nothing is read from it before the search ends, so only one
// connection's answer can ever reach the client.
type server struct {
	fd      int
	seen    relay.Events
	full    bool // until the next edge
	index   int
	path    *egress.Path
	addr    netip.AddrPort
	address *telegram.Address // nil once it has answered, and if the DC has no other
	since   time.Time         // from when an answer is owed

	opening  mtproto.Header
	sent     int        // of the opening and the kept bytes
	up, down ctr.Stream // up stands after what has been sent
	fast     bool       // down is the client's own stream
}

// open chooses the keys. In fast mode the DC is given the client's key, so that downloads need no
// cipher. Only the first connection gets it: a second would carry the same opening and ciphertext,
// which tells an onlooker that the two ways belong together, and looks like a replay.
func (s *server) open(c *client, dc int16, fast bool) {
	s.fast = fast
	if fast {
		s.up, s.down = mtproto.DialFast(&s.opening, &c.session, dc), c.session.Down
		return
	}
	session := mtproto.Dial(&s.opening, c.session.Framing, dc, nil)
	s.up, s.down = session.Up, session.Down
}

func (s *server) notice(ev relay.Events) {
	s.seen |= ev
	s.full = s.full && !ev.Writable()
}

// exchange sends what it can of the client's bytes, and reports whether the DC has answered.
func (s *server) exchange(loop *relay.Loop, c *client) (answered bool, err error) {
	if s.seen.Readable() {
		if answered, err = s.peek(c); answered || err != nil {
			return answered, err
		}
	}
	for !s.full {
		opening, plain := s.unsent(c)
		b := append(loop.Scratch()[:0], opening...)
		b = append(b, plain[:min(len(plain), len(loop.Scratch())-len(b))]...)
		if len(b) == 0 {
			break
		}
		up := s.up // a copy, since the socket may not take all
		up.XOR(b[len(opening):], b[len(opening):])
		n, errno := relay.Send(s.fd, b)
		if errno != 0 && errno != unix.EAGAIN {
			return false, errHungUp
		}
		s.up.Skip(max(n-len(opening), 0))
		s.sent += n
		s.full = n < len(b)
	}
	return false, nil
}

func (s *server) unsent(c *client) (opening, plain []byte) {
	n := min(s.sent, len(s.opening))
	return s.opening[n:], c.kept.Bytes()[s.sent-n:]
}

// peek looks whether the first bytes from the DC start an MTProto frame, as a block page does not.
func (s *server) peek(c *client) (answered bool, err error) {
	var prefix [rpc.MaxPrefix]byte
	n, _, err := unix.Recvfrom(s.fd, prefix[:], unix.MSG_PEEK)
	if n < len(prefix) {
		if s.seen.Ending() || err != nil && !errors.Is(err, unix.EAGAIN) {
			return false, errHungUp
		}
		s.seen = 0
		return false, nil
	}
	// Under half of all keys, any bytes decrypt to an abridged length or a quick ack.
	if string(prefix[:]) == "HTTP" {
		return false, telegram.ErrNotTelegram
	}
	down := s.down
	down.XOR(prefix[:], prefix[:])
	if !startsFrame(prefix, c) {
		return false, telegram.ErrNotTelegram
	}
	return true, nil
}

func startsFrame(prefix [rpc.MaxPrefix]byte, c *client) bool {
	length := binary.LittleEndian.Uint32(prefix[:])
	isAck := length>>31 == 1
	if c.session.Framing == mtproto.Abridged {
		length, isAck = uint32(prefix[0]), prefix[0]>>7 == 1
	}
	if isAck {
		return c.wantsQuickAck()
	}
	return length > 0 && length <= maxAnswer
}

func (s *server) answered() {
	s.path.Answered()
	if s.address != nil {
		s.address.Answered()
		s.address = nil
	}
}

func (s *server) sides(c *client) (client, server relay.Side) {
	opening, plain := s.unsent(c)
	s.up.XOR(plain, plain)
	client = relay.Side{
		FD: c.fd, Seen: c.seen, Backlog: (*relay.Buffer)(nil).Append(opening).Append(plain),
		Codec: &recrypt.Codec{From: c.session.Up, To: s.up, InRecords: c.tls, Records: c.records},
	}
	server = relay.Side{FD: s.fd, Seen: s.seen}
	if !s.fast {
		server.Codec = &recrypt.Codec{From: s.down, To: c.session.Down}
	}
	return client, server
}
