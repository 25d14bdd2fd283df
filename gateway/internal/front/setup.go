package front

import (
	"cmp"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/telegram"
	"mmgate/transparent"
)

// stage is what a setup waits for.
type stage uint8

const (
	awaitHeader    stage = iota // the client's bytes: a PROXY header
	awaitHandshake              // an obfuscated2 opening or a FakeTLS hello
	awaitName                   // enough of a TLS hello to show its server name
	awaitOpening                // the opening inside FakeTLS, after our reply
	awaitOthers                 // a scan, the fleet, a SOCKS5 proxy or a dial; nothing is read meanwhile
)

// setupRead is one read's size. No stage asks for more once it has its protocol's largest message,
// so a setup holds at most that and this.
const setupRead = 4096

// setup is the part of a session that is needed only until its bytes flow.
type setup struct {
	fd      int
	stage   stage
	seen    relay.Events  // since the last read that left nothing behind
	input   *relay.Buffer // read, and not yet passed on
	stalled bool          // no more is coming: the client has closed its side, or has taken too long
	timer   relay.Timer
	spoke   time.Duration // when the first byte came; zero before

	unbilledUp, unbilledDown int

	anonymous bool           // a balancer's health check, which has no client's address to show
	local     netip.AddrPort // where the client wrote to; see localAddr

	// What identify.go finds out.
	job        *resolver.Job
	secret     mtproto.Secret
	hello      bool // the client speaks FakeTLS
	answered   bool // we have sent the ServerHello, and input holds the records' payload alone
	opened     bool // wire is set, and input begins with its opening
	wire       mtproto.Session
	records    mtproto.RecordReader
	turnedAway reason.Reason

	// Where dispatch.go has got to.
	first, route *route
	lastResort   bool // the second walk from first, over backends that look dead
	failure      error
	request      balancer.Request
	target       [1]netip.AddrPort
	dc           telegram.Route
	site         *mask.Site
	dial         dialing
	server       int // the connected socket, or -1
	heard        relay.Events
}

func (sh *shard) newSetup(fd int) (u *setup) {
	if last := len(sh.spare) - 1; last >= 0 {
		u, sh.spare = sh.spare[last], sh.spare[:last]
	} else {
		u = new(setup)
	}
	u.fd, u.server = fd, -1
	return u
}

// dropSetup frees the setup and all that it holds, except the client's socket.
func (s *session) dropSetup() {
	u := s.setup
	if u == nil {
		return
	}
	s.abandonDials()
	s.closeServer()
	if u.job != nil {
		u.job.Cancel()
	}
	u.input.Free()
	s.setup, *u = nil, setup{}
	if len(s.spare) < spareSetups {
		s.spare = append(s.spare, u)
	}
}

func (s *session) closeServer() {
	if u := s.setup; u.server >= 0 {
		s.loop.Close(u.server)
		u.server = -1
	}
}

// resume runs f on the session's loop, unless the client is gone by then. Any goroutine may call it.
func (s *session) resume(f func()) {
	s.loop.PostFor(s, func() {
		if !s.over {
			f()
		}
	})
}

// Ready implements relay.Handler, for the client's socket and for those that we dial.
func (s *session) Ready(fd int, ev relay.Events) {
	switch u := s.setup; fd {
	case u.fd:
		u.seen |= ev
		s.clientReady()
	case u.server:
		s.serverStirred(ev)
	default:
		s.dialEnded(fd, ev)
	}
}

// clientReady acts on the client's events, which matter even in a stage that reads nothing.
func (s *session) clientReady() {
	switch u := s.setup; {
	case u.seen.Failed() && s.in.Protocol == config.ProtocolMTProto:
		// A plain TCP client's last bytes are still passed on, with the reset behind them.
		s.end(reason.None)
	case u.seen.Ending() && u.job != nil:
		u.job.Demote()
	default:
		s.listen()
	}
}

// listen reads for as long as a stage wants bytes and there are any.
func (s *session) listen() {
	for u := s.setup; s.setup == u && u.stage != awaitOthers && u.seen.Readable(); {
		b := s.loop.Scratch()[:setupRead]
		n, errno := relay.Recv(u.fd, b)
		u.seen = u.seen.AfterRead(u.fd, n, len(b), errno)
		switch {
		case n > 0:
			s.take(b[:n])
		case errno == 0:
			s.stall(reason.None)
			return
		case errno != unix.EAGAIN:
			s.end(reason.None)
		}
	}
}

func (s *session) take(b []byte) {
	u := s.setup
	u.unbilledUp += len(b)
	if u.answered {
		n, err := u.records.Strip(b)
		if err != nil {
			s.end(reason.BadProtocol)
			return
		}
		b = b[:n]
	}
	u.input = u.input.Append(b)
	if u.spoke == 0 && u.stage != awaitHeader {
		s.startClock()
	}
	s.advance()
}

// advance lets the present stage look at the bytes so far.
func (s *session) advance() {
	switch s.setup.stage {
	case awaitHeader:
		s.readHeader()
	case awaitHandshake:
		s.readHandshake()
	case awaitName:
		s.readName()
	case awaitOpening:
		s.readOpening()
	case awaitOthers:
	}
}

// await enters a stage that needs the client to speak. It has first_byte_timeout to begin, and
// then handshake_timeout in all, so dripping bytes buys no time.
func (s *session) await(next stage) {
	u := s.setup
	u.stage, u.spoke = next, 0
	if u.seen.Readable() { // an edge that came while nothing was read
		s.loop.Again(u.fd)
	}
	if u.input == nil {
		s.loop.Schedule(&u.timer, s.in.FirstByteTimeout, s)
		return
	}
	s.startClock()
	s.advance()
}

func (s *session) startClock() {
	s.setup.spoke = s.loop.Now()
	s.loop.Schedule(&s.setup.timer, s.in.HandshakeTimeout, s)
}

// stopReading ends the stages in which a client may be anyone, and may take its time.
func (s *session) stopReading() {
	s.setup.stage = awaitOthers
	s.loop.Cancel(&s.setup.timer)
	if s.place.crowd == &s.waiting {
		s.place.leave()
	}
}

// Expire implements relay.Expirer.
func (s *session) Expire() {
	switch u := s.setup; {
	case u.stage == awaitOthers:
		s.dialOverdue()
	case u.spoke == 0 && u.stage != awaitHeader:
		s.stall(reason.Silent)
	default:
		s.stall(reason.SlowHandshake)
	}
}

// stall settles a client that will say no more. Half a handshake goes where a stranger's would.
func (s *session) stall(why reason.Reason) {
	u := s.setup
	u.stalled = true
	switch {
	case u.stage == awaitHeader:
		s.headerStalled(why)
	case u.input == nil || u.stage == awaitOpening:
		s.end(why)
	case u.stage == awaitHandshake:
		s.turnAway(cmp.Or(why, reason.Stranger))
	default:
		s.readName()
	}
}

// billSetup counts the bytes that moved before there was a worker to bill them to.
func (s *session) billSetup() {
	u := s.setup
	s.charge(true, u.unbilledUp)
	s.charge(false, u.unbilledDown)
	u.unbilledUp, u.unbilledDown = 0, 0
}

// localAddr is the address that the client wrote to. Few clients need the system call.
func (s *session) localAddr() netip.AddrPort {
	u := s.setup
	if !u.local.IsValid() {
		u.local, _ = transparent.LocalAddr(u.fd) // it stays invalid for a socket that is dead
	}
	return u.local
}
