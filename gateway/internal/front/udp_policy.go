package front

import (
	"net/netip"

	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay/datagram"
	"mmgate/gateway/internal/upstream"
)

// anonymousForm is added to an origin's proxyhdr.Form when the header names no client, as in a
// health check. The sender then stands in for one.
const anonymousForm = 0x80

func formOf(o datagram.Origin) proxyhdr.Form { return proxyhdr.Form(o.Form &^ anonymousForm) }
func isAnonymous(o datagram.Origin) bool     { return o.Form&anonymousForm != 0 }

// udpPolicy implements datagram.Policy for one listener of one snapshot.
type udpPolicy struct {
	*udpServer
	listener *Listener
}

func (p *udpPolicy) Proxied(sender netip.Addr) bool {
	return p.listener.HeaderOnly || p.listener.trusts(sender)
}

func (p *udpPolicy) Parse(data []byte, path datagram.Path, last datagram.Origin) (o datagram.Origin, n int, why reason.Reason) {
	if p.listener.HeaderOnly && !p.listener.trusts(path.Sender.Addr()) {
		p.listener.warnOfSender(p.srv.Log, path.Sender.Addr())
		return o, 0, reason.UntrustedSender
	}
	// A PROXY header may stand before the first datagram alone. What follows is the client's own, and
	// may begin like anything. Only the sender's own form can mean that it has reused its port.
	before, form := formOf(last), proxyhdr.FormOf(data)
	mayBePayload := before == proxyhdr.V1 || before == proxyhdr.V2
	h, n, err := proxyhdr.ParseDatagram(data)
	// Even a header that passes as payload may be believed by the backend. Spectrum's signature is
	// too short for that rule, since ordinary payloads spell it by chance.
	byChance := mayBePayload && form == proxyhdr.Spectrum
	switch {
	case err == nil && !h.Local() && !byChance && p.listener.denies(h.Source.Addr()):
		return o, 0, reason.Denied
	case mayBePayload && form != before:
		return last, 0, reason.None
	case err != nil && before == proxyhdr.V1: // "PROXY " is ordinary text
		return last, 0, reason.None
	case err != nil:
		return o, 0, reason.BadHeader
	case h.Local():
		return datagram.Origin{Client: path.Sender, Dest: path.Local, Form: uint8(h.Form) | anonymousForm}, n, reason.None
	case h.Check(path.Sender.Addr()) != nil:
		return o, 0, reason.BadSource
	}
	return datagram.Origin{Client: h.Source, Dest: h.Dest, Form: uint8(h.Form)}, n, reason.None
}

func (p *udpPolicy) Open(loop int, o datagram.Origin, path datagram.Path) (datagram.Session, datagram.Route, reason.Reason) {
	slot, why := p.listener.admit(o.Client.Addr())
	if why != reason.None {
		return nil, datagram.Route{}, why
	}
	if p.followsHeader(o) && !p.listener.AllowsDestination(o.Dest) {
		slot.Release()
		return nil, datagram.Route{}, reason.BadDestination
	}
	choice, ok := p.choose(o, path)
	if !ok {
		slot.Release()
		return nil, datagram.Route{}, reason.Rule
	}
	target, fd, err := p.dial(choice, o)
	if err != nil {
		slot.Release()
		return nil, datagram.Route{}, p.unserved(loop, o, path, err)
	}
	if p.listener.snapshot.verbosity >= traceSteps {
		p.srv.Log.Debug("new connection", append(p.flowFields(loop, o, path), "targetAddr", target.addr(o).String())...)
	}
	return p.newFlow(loop, path, slot, target), p.withHeaders(target, fd, o), reason.None
}

// followsHeader reports whether o's header chooses the destination.
func (p *udpPolicy) followsHeader(o datagram.Origin) bool {
	return len(p.listener.AllowedDestinations) > 0 && formOf(o) != proxyhdr.None && !isAnonymous(o)
}

// unserved logs that no destination took a new flow, and returns the reason.
func (p *udpPolicy) unserved(loop int, o datagram.Origin, path datagram.Path, err error) reason.Reason {
	const message = "failed to connect to upstream"
	if p.listener.snapshot.Config.MMProxy != nil {
		p.srv.Log.Debug(message, append(p.flowFields(loop, o, path), "error", err.Error())...)
	} else {
		p.srv.Log.Warn(message, "listener", p.listener.Name, "client", o.Client, "error", err)
	}
	if (upstream.Failure{Err: err, UDP: true}).OutOfResources() {
		return reason.TooManyConns
	}
	return reason.NoBackend
}

// flowFields are go-mmproxy's, like the messages in this file.
func (p *udpPolicy) flowFields(loop int, o datagram.Origin, path datagram.Path) []any {
	return append(p.listener.traceFields(loop), "downstreamAddr", path.Sender.String(), "clientAddr", o.Client.String())
}

func (p *udpPolicy) Refused(loop int, path datagram.Path, why reason.Reason) {
	p.listener.Metrics.Refused[why].Add(1)
	message := "datagram refused"
	switch why {
	case reason.TooManyFlows:
		p.srv.Log.Warn(why.Explain(), "listener", p.listener.Name, "reason", why.String(), "flows", p.flows.Len())
		return
	case reason.NoBackend, reason.TooManyConns: // unserved has logged these
		return
	case reason.UntrustedSender:
		message = "packet origin not in allowed subnets"
	case reason.BadHeader, reason.BadSource:
		message = "failed to parse PROXY header"
	default:
	}
	if p.listener.snapshot.verbosity >= traceFailures {
		p.srv.Log.Debug(message, append(p.listener.traceFields(loop), "remoteAddr", path.Sender.String(), "reason", why.String(), "error", why.Explain())...)
	}
}

func (p *udpPolicy) Lost(_, datagrams int) { p.lost.Add(int64(datagrams)) }
