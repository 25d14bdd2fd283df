package front

import (
	"errors"
	"net/netip"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/route"
	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/sniproxy"
)

// dialsByName reports whether the clients of a rule, or with nil of no rule, go to the host that they name.
func (l *Listener) dialsByName(rule *rules.Rule) bool {
	to := l.to
	if rule != nil {
		to = l.snapshot.routes[rule.To]
	}
	return to != nil && to.Hosts != nil
}

// findNamedHost looks up the server name of the client's hello.
func (c *conn) findNamedHost(r *route.Route) stage {
	u := c.setup
	c.pool = r
	c.record.setDestination(r.Name)
	if u.serverName != "" {
		looping := r.Hosts.Loops.Repeated(u.reader.input.Bytes(), time.Now())
		if looping {
			return c.closeUnserved(sniproxy.ErrLoop)
		}
	}
	answer, ready := r.Hosts.Find(u.serverName, func(answer sniproxy.Answer) {
		c.resume(func() stage { return c.dialNamedHost(answer) })
	})
	if !ready {
		return stop
	}
	return c.dialNamedHost(answer)
}

func (c *conn) dialNamedHost(answer sniproxy.Answer) stage {
	switch {
	case errors.Is(answer.Err, sniproxy.ErrNoName), errors.Is(answer.Err, sniproxy.ErrNotAllowed):
		c.record.traceFailure(dialFailedMessage, answer.Err)
		return c.close(reason.BadServerName)
	case answer.Err != nil:
		return c.closeUnserved(answer.Err)
	}
	settings := c.pool.Settings
	port := settings.SNIProxy.Port
	if settings.KeepPort {
		port = c.localPort()
	}
	var addrs []netip.AddrPort
	for _, ip := range answer.Addrs {
		if settings.Bind.Reaches(ip) && (settings.MaxTries == 0 || len(addrs) < settings.MaxTries) {
			addrs = append(addrs, netip.AddrPortFrom(ip, port))
		}
	}
	c.setup.dialer.start(addrs, "", settings.Source, settings.ConnectTimeout)
	return stageDial
}
