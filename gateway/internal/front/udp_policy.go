package front

import (
	"net/netip"

	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay/datagram"
)

// anonymousForm is added to an origin's proxyhdr.Form when the header names no client, as in a
// health check. The sender then stands in for one.
const anonymousForm = 0x80

func formOf(o datagram.Origin) proxyhdr.Form { return proxyhdr.Form(o.Form &^ anonymousForm) }
func isAnonymous(o datagram.Origin) bool     { return o.Form&anonymousForm != 0 }

// udpPolicy implements datagram.Policy for one listener in one era.
type udpPolicy struct {
	*udpSide
	in *Listener
}

func (p *udpPolicy) Proxied(sender netip.Addr) bool {
	return p.in.HeaderOnly || p.in.trusts(sender)
}

func (p *udpPolicy) Parse(data []byte, path datagram.Path, last datagram.Origin) (o datagram.Origin, n int, why reason.Reason) {
	if p.in.HeaderOnly && !p.in.trusts(path.Sender.Addr()) {
		p.in.warnOfSender(p.g.Log, path.Sender.Addr())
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
	case err == nil && !h.Local() && !byChance && p.in.denies(h.Source.Addr()):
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
	slot, why := p.in.admit(o.Client.Addr())
	if why != reason.None {
		return nil, datagram.Route{}, why
	}
	if p.steered(o) && !p.in.AllowsDestination(o.Dest) {
		slot.Release()
		return nil, datagram.Route{}, reason.BadDestination
	}
	way, fd, err := p.dial(o)
	if err != nil {
		slot.Release()
		return nil, datagram.Route{}, p.unserved(loop, o, path, err)
	}
	if p.in.era.verbosity >= traceSteps {
		p.g.Log.Debug("new connection", append(p.flowFields(loop, o, path), "targetAddr", way.target(o).String())...)
	}
	return p.newFlow(loop, slot, way), p.routeOver(way, fd, o), reason.None
}

// steered reports whether o's header chooses the destination.
func (p *udpPolicy) steered(o datagram.Origin) bool {
	return len(p.in.AllowedDestinations) > 0 && formOf(o) != proxyhdr.None && !isAnonymous(o)
}

// unserved logs that no destination took a new flow, and returns the reason.
func (p *udpPolicy) unserved(loop int, o datagram.Origin, path datagram.Path, err error) reason.Reason {
	const message = "failed to connect to upstream"
	if p.in.era.Config.MMProxy != nil {
		p.g.Log.Debug(message, append(p.flowFields(loop, o, path), "error", err.Error())...)
	} else {
		p.g.Log.Warn(message, "listener", p.in.Name, "client", o.Client, "error", err)
	}
	if outOfSockets(err) {
		return reason.TooManyConns
	}
	return reason.NoBackend
}

// flowFields are go-mmproxy's, like the messages in this file.
func (p *udpPolicy) flowFields(loop int, o datagram.Origin, path datagram.Path) []any {
	return append(p.in.traceFields(loop), "downstreamAddr", path.Sender.String(), "clientAddr", o.Client.String())
}

func (p *udpPolicy) Refused(loop int, path datagram.Path, why reason.Reason) {
	p.in.Metrics.Refused[why].Add(1)
	message := "datagram refused"
	switch why {
	case reason.TooManyFlows:
		p.g.Log.Warn(why.Explain(), "listener", p.in.Name, "reason", why.String(), "flows", p.flows.Len())
		return
	case reason.NoBackend, reason.TooManyConns: // unserved has said more
		return
	case reason.UntrustedSender:
		message = "packet origin not in allowed subnets"
	case reason.BadHeader, reason.BadSource:
		message = "failed to parse PROXY header"
	default:
	}
	if p.in.era.verbosity >= traceFailures {
		p.g.Log.Debug(message, append(p.in.traceFields(loop), "remoteAddr", path.Sender.String(), "reason", why.String(), "error", why.Explain())...)
	}
}

func (p *udpPolicy) Lost(_, datagrams int) { p.lost.Add(int64(datagrams)) }
