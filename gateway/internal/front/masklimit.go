package front

import (
	"net/netip"
	"slices"
	"time"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/relay"
)

// maskedIdle ends a stranger's connection that the mask site has not, whatever the listener allows its users.
const maskedIdle = 5 * time.Minute

// planMasked applies the limits of a stranger at the mask site.
func (s *session) planMasked(plan *relay.Plan) {
	if plan.Idle == 0 || plan.Idle > maskedIdle {
		plan.Idle = maskedIdle
	}
	if allowance := s.maskAllowance(s.setup.site); allowance != nil {
		allowance.Spend(s.setup.unbilledUp, s.loop.Now())
		plan.Meter = &maskMeter{BillingMeter: plan.Meter, allowance: allowance, loop: s.loop}
	}
}

// maskAllowance is what the client's address may still move through site, or nil if there is no bound.
func (s *session) maskAllowance(site *mask.Site) *limit.Allowance {
	cfg := s.in.era.Config
	if cfg.Limits.MaskedBytes == 0 || isOwnSite(site, cfg.MTProto.MaskSource) {
		return nil
	}
	return s.g.maskBudget.For(s.client.Addr(), cfg.Limits.MaskedBytes)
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
	if want, wait = m.allowance.Allow(want, m.loop.Now()); want == 0 {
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
