package front

import (
	"net/netip"
	"slices"
	"time"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/handshake"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/relay"
)

// maskedIdle is the longest idle timeout for a stranger, whatever the listener allows its users.
const maskedIdle = 5 * time.Minute

// limitMasked applies the limits of a stranger at the mask site.
func (c *conn) limitMasked(plan *relay.Plan) {
	if plan.Idle == 0 || plan.Idle > maskedIdle {
		plan.Idle = maskedIdle
	}
	if allowance := c.maskAllowance(c.setup.site); allowance != nil {
		allowance.Spend(c.setup.unbilledUp, c.loop.Now())
		plan.Meter = &maskMeter{BillingMeter: plan.Meter, allowance: allowance, loop: c.loop}
	}
}

// maskAllowance is what the client's address may still move through site, or nil if there is no bound.
func (c *conn) maskAllowance(site *mask.Site) *limit.Allowance {
	cfg := c.listener.snapshot.Config
	if cfg.Limits.MaskedBytes == 0 || isOwnSite(site, cfg.MTProto.MaskSource) {
		return nil
	}
	return c.srv.maskBudget.For(c.client.Addr(), cfg.Limits.MaskedBytes)
}

// isOwnSite reports whether the operator runs site: it is told visitors' addresses, or it is on this
// host or a private network.
func isOwnSite(site *mask.Site, source config.Source) bool {
	if site.Unix != "" || site.Primary() && source != config.SourceGateway {
		return true
	}
	return !slices.ContainsFunc(site.Addrs(), func(a netip.AddrPort) bool {
		return hostaddr.IsPublic(a.Addr()) && !hostaddr.IsOwn(a.Addr())
	})
}

// maskMeter adds an address's allowance, which both directions share, to a connection's meter.
type maskMeter struct {
	relay.BillingMeter
	allowance *limit.Allowance
	loop      *relay.Loop
}

func (m *maskMeter) Allow(up bool, want int) (n int, wait time.Duration) {
	want, wait = m.allowance.Allow(want, m.loop.Now())
	if want == 0 {
		return 0, wait
	}
	return m.BillingMeter.Allow(up, want)
}

func (m *maskMeter) Spend(up bool, n int) {
	m.allowance.Spend(n, m.loop.Now())
	m.BillingMeter.Spend(up, n)
}

func (m *maskMeter) Hold(up bool, n int) {
	m.allowance.Spend(n, m.loop.Now())
	m.BillingMeter.Hold(up, n)
}

// maskSite returns the mask site for the server name in the client's hello, or else the primary one.
func (c *conn) maskSite() *mask.Site {
	var name string
	if c.listener.hasManySites() {
		name = handshake.ServerName(c.setup.reader.input.Bytes(), true).Name
	}
	return c.srv.Masks.Site(name)
}
