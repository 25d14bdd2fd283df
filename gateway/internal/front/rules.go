package front

import (
	"errors"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/sni"
)

// firstStage follows admission. It reads from the client only if the way depends on its bytes.
func (c *conn) firstStage() stage {
	if c.listener.TLS != nil {
		return c.startTLS()
	}
	next := stageHandshake
	if c.listener.Protocol != config.ProtocolMTProto {
		rule, needsBytes := c.matchRules(rules.Unread, sni.Hello{})
		if !needsBytes {
			return c.follow(rule)
		}
		next = stageName
	}
	c.joinWaiting()
	c.timeHello()
	c.setup.reader.start()
	return next
}

// readServerName reads as much from a client that is not a user as its rules, or the choice of a mask site, need.
func (c *conn) readServerName() stage {
	r := &c.setup.reader
	if r.input == nil {
		return c.awaitFirstByte()
	}
	rule, needsBytes := c.matchRules(rules.Unread, sni.Hello{})
	if !needsBytes && (rule != nil || !c.listener.hasManySites()) {
		return c.follow(rule)
	}
	hello, err := sni.Parse(r.input.Bytes())
	switch {
	case err == nil:
		return c.routeByRules(rules.TLS, hello)
	case errors.Is(err, sni.ErrShort) && r.active && !r.final:
		return stop
	default:
		return c.routeByRules(rules.Other, sni.Hello{})
	}
}

// awaitFirstByte waits for a client that has sent nothing. Once its time is up only a rule can take it.
func (c *conn) awaitFirstByte() stage {
	r := &c.setup.reader
	if r.timeout == reason.Silent {
		if rule, _ := c.matchRules(rules.Nothing, sni.Hello{}); rule != nil {
			return c.follow(rule)
		}
	}
	return r.needMore()
}

// routeByRules sends on a client whose first bytes are known.
func (c *conn) routeByRules(sends rules.Sends, hello sni.Hello) stage {
	c.record.setServerName(hello.Name)
	c.setup.serverName = hello.Name
	rule, _ := c.matchRules(sends, hello)
	return c.follow(rule)
}

func (c *conn) matchRules(sends rules.Sends, hello sni.Hello) (rule *rules.Rule, needsBytes bool) {
	l := c.listener
	if l.rules != nil {
		rule, needsBytes = l.rules.Match(&rules.Client{Addr: c.client.Addr(), Port: c.localPort(), Sends: sends, Hello: hello})
	}
	if sends == rules.Unread && l.dialsByName(rule) {
		return nil, true
	}
	return rule, needsBytes
}

// follow does what a rule says. Without one, the client goes to the mask site or the listener's pool.
func (c *conn) follow(rule *rules.Rule) stage {
	l := c.listener
	switch {
	case rule == nil && l.Protocol == config.ProtocolMTProto:
		return stageMask
	case rule == nil:
		return c.routeTo(l.to)
	case rule.Refuse:
		return c.close(reason.Rule)
	default:
		return c.routeTo(l.snapshot.routes[rule.To])
	}
}

// localPort returns the port of this host that the client connected to, whatever a PROXY header says.
func (c *conn) localPort() uint16 {
	u := c.setup
	if u.port == 0 {
		u.port = portOf(u.reader.fd)
	}
	return u.port
}
