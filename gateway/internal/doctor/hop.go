package doctor

import (
	"context"
	"net/netip"

	"mmgate/balancer"
	"mmgate/gateway/internal/hop"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/upstream"
)

// tryHop exchanges the proofs with a far end, and then asks a DC through it.
func (e *exam) tryHop(ctx context.Context, b poolEntry, target balancer.Target) []Finding {
	plan, err := e.tls()
	if err != nil {
		return []Finding{Skipped.say("the hop was not tried").withFix("fix the certificate files first")}
	}
	pool := e.Config.Pools[b.Pool]
	dialling, cancel := e.step(ctx)
	defer cancel()
	conn, err := upstream.DialHop(dialling, target, upstream.Check{Bind: b.Bind, TLS: plan.Pools[pool.TLS], Host: b.Host, Hop: hop.Secret(*pool.HopSecret)})
	if err != nil {
		return []Finding{Failure.say("%v", err).withFix("%s", hop.Fix(err))}
	}
	proved := OK.say("the far end has the pool's hop_secret")
	client := netip.AddrPortFrom(testClient(netip.IPv4Unspecified()), 1024)
	customer := hop.Customer{Addr: client, Local: client}
	if err := e.call(ctx, conn, dcClient{dc: telegram.DefaultDC, mode: mtproto.Secure, preamble: customer.AppendHeader(nil)}, "Telegram"); err != nil {
		return []Finding{proved, Failure.say("Telegram does not answer through it: %v", err).withFix("run `mmgate doctor` on the far end")}
	}
	return []Finding{proved, OK.say("Telegram answers through it")}
}
