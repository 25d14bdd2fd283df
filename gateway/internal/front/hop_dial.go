package front

import (
	"mmgate/gateway/internal/hop"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/recrypt"
	"mmgate/gateway/internal/relay"
)

// This file is the inner edge of a hop.

// hopSecret returns nil unless the client's backend is a far end.
func (c *conn) hopSecret() *hop.Secret {
	if c.backend == nil {
		return nil
	}
	return (*hop.Secret)(c.pool.Settings.HopSecret)
}

// planHop treats the far end as a DC in fast mode: downloads arrive under the client's own key, and
// need no cipher but TLS on either host.
func (c *conn) planHop(plan *relay.Plan) {
	u := c.setup
	customer := hop.Customer{Addr: c.client, Local: c.localAddr(), Name: c.userName()}
	customer.AdTag, _ = c.adTag()
	plan.Client.Backlog = plan.Client.Backlog.Append(customer.AppendHeader(c.loop.Scratch()[:0]))
	var opening mtproto.Header
	session := &u.handshake.Session
	u.planRecrypted(plan, &opening, &recrypt.Codec{From: session.Up, To: mtproto.DialFast(&opening, session, session.DC)})
}
