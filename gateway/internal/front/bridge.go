package front

import (
	"net/netip"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/recrypt"
	"mmgate/gateway/internal/relay"
)

// tlsRecords wraps what goes to a FakeTLS client.
var tlsRecords = &relay.Framing{Prefix: [3]byte{0x17, 3, 3}}

// bridge hands the client's socket and the server's to the relay.
func (s *session) bridge() {
	u := s.setup
	plan := relay.Plan{
		Client: relay.Side{FD: u.fd, Seen: u.seen},
		Server: relay.Side{FD: u.server, Seen: u.heard},
		Meter:  s, Idle: s.in.IdleTimeout, KeepAlive: s.in.Keepalive, Owner: s,
	}
	if u.site != nil {
		s.planMasked(&plan)
	}
	if HeaderForm(u.dial.source) != proxyhdr.None {
		plan.Client.Backlog = plan.Client.Backlog.Append(s.proxyHeader())
	}
	switch secret := s.rekeySecret(); {
	case secret != nil:
		s.planRekey(&plan, (*mtproto.Secret)(secret))
	case u.route != nil && u.route.pool == nil:
		s.planDirect(&plan)
	default:
		s.planUntouched(&plan)
	}
	if s.backend != nil && s.lease.Account() != nil {
		s.lease.BillTo(s.nameOf(s.backend.Target()))
	} else {
		s.lease.BillTo(config.ToTelegram)
	}
	s.billSetup()
	u.server = -1
	s.dropSetup()
	s.pipe.Start(s.loop, &plan)
}

// planUntouched passes on the client's own bytes. A worker gets a user's hello as one record.
func (s *session) planUntouched(plan *relay.Plan) {
	u, backlog := s.setup, plan.Client.Backlog
	rest := u.input.Bytes()
	if u.hello && s.lease.Account() != nil {
		hello, n := s.clientHello()
		backlog, rest = backlog.Append(hello), rest[n:]
		plan.Server.Codec = &workerReply{pipe: &s.pipe, client: u.fd}
		if s.in.era.modes != mtproto.TLS {
			watch := &openingWatch{session: s, secret: u.secret}
			plan.Client.Codec = watch
			watch.Recode(rest)
		}
	}
	plan.Client.Backlog = backlog.Append(rest)
}

// planDirect opens the DC's connection in fast mode, so that its bytes need no cipher.
func (s *session) planDirect(plan *relay.Plan) {
	u := s.setup
	var opening mtproto.Header
	up := &recrypt.Codec{From: u.wire.Up, To: mtproto.DialFast(&opening, &u.wire, u.dc.DC)}
	s.planUpload(plan, &opening, up)
}

// planRekey opens a fresh connection under the pool's secret, with the client's framing and DC.
func (s *session) planRekey(plan *relay.Plan, secret *mtproto.Secret) {
	u := s.setup
	var opening mtproto.Header
	worker := mtproto.Dial(&opening, u.wire.Framing, u.wire.DC, secret)
	plan.Server.Codec = &recrypt.Codec{From: worker.Down, To: u.wire.Down}
	s.planUpload(plan, &opening, &recrypt.Codec{From: u.wire.Up, To: worker.Up})
}

// planUpload puts our opening in place of the client's, and sets up the records of FakeTLS.
func (s *session) planUpload(plan *relay.Plan, opening *mtproto.Header, up *recrypt.Codec) {
	u := s.setup
	early, _ := up.Recode(u.input.Bytes()[mtproto.HeaderLen:]) // only records can be refused, and these are stripped
	plan.Client.Backlog = plan.Client.Backlog.Append(opening[:]).Append(early)
	plan.Client.Codec = up
	if u.hello {
		up.InRecords, up.Records = true, u.records
		plan.Server.Framing = tlsRecords
	}
}

// proxyHeader lies in the loop's buffer.
func (s *session) proxyHeader() []byte {
	var client netip.AddrPort
	if !s.setup.anonymous {
		client = s.client
	}
	return AppendProxyHeader(s.loop.Scratch()[:0], s.setup.dial.source, client, s.localAddr(), s.userName())
}

// AppendProxyHeader appends what source sends first, if anything. With no client it is a health check's.
func AppendProxyHeader(b []byte, source config.Source, client, local netip.AddrPort, user string) []byte {
	switch source {
	case config.SourceProxyV1:
		return proxyhdr.AppendV1(b, client, local)
	case config.SourceProxyV2:
		return proxyhdr.AppendV2(b, client, local, user)
	default:
		return b
	}
}

// openingWatch is a relay.Codec that changes nothing. It finds the opening inside the FakeTLS that a
// worker ends, for the replay cache, and then steps aside so that uploads can be spliced.
type openingWatch struct {
	*session
	secret  mtproto.Secret
	records mtproto.RecordReader
	opening mtproto.Header
	have    int
	broken  bool
}

func (w *openingWatch) Recode(b []byte) ([]byte, bool) {
	for rest := b; len(rest) > 0 && w.have < len(w.opening) && !w.broken; {
		payload, next, err := w.records.Next(rest)
		rest, w.broken = next, err != nil
		if w.have += copy(w.opening[w.have:], payload); w.have == len(w.opening) {
			w.rememberOpening(w.secret, &w.opening)
		}
	}
	if w.broken || w.have == len(w.opening) {
		w.pipe.DropClientCodec()
	}
	return b, true
}
