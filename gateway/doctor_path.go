package gateway

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/doctor"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/upstream"
)

func (x *examination) checkBackends(ctx context.Context) []Finding {
	var backends []doctor.Backend
	var live []upstream.Status
	if x.gateway != nil {
		live = x.gateway.pools.Snapshot()
	}
	workers := workerPools(x.cfg)
	for _, use := range poolUses(x.cfg) {
		p := use.pool
		b := doctor.Backend{Pool: p.Name, UDP: use.udp, Header: headerForm(p.Source), Borrow: x.borrowing(p.Source), Live: live}
		if workers[p.Name] && !use.udp {
			r := x.roster()
			b.Worker = &doctor.Worker{
				Modes: modesOf(x.cfg.MTProto.Modes), Domain: x.cfg.MTProto.Domain, Rekey: (*mtproto.Secret)(p.Rekey),
				Files: r.files, Sample: r.sample(), Payer: r.payer,
			}
		}
		for _, entry := range p.Backends {
			b.Endpoint = upstream.Endpoint(entry.Endpoint)
			backends = append(backends, b)
		}
	}
	return append(doctor.Each(ctx, backends, x.Backend), x.familyGaps()...)
}

// familyGaps finds the pools that cannot be shown the address of an IPv6 client.
func (x *examination) familyGaps() (found []Finding) {
	seen := map[string]bool{}
	mayBe6 := func(b config.Backend) bool { return !b.Addr.Addr().Is4() }
	eachBorrowingPool(x.cfg, func(l *config.Listener, p *config.Pool) {
		if !l.Addr.IP.Is4() && !seen[p.Name] && !slices.ContainsFunc(p.Backends, mayBe6) {
			found, seen[p.Name] = append(found, doctor.OnlyIPv4(p.Name, l.Protocol == config.ProtocolMTProto)...), true
		}
	})
	return found
}

type poolUse struct {
	pool *config.Pool
	udp  bool
}

// poolUses lists the pools that listeners lead to, once for TCP and once for UDP.
func poolUses(cfg *Config) (uses []poolUse) {
	seen := map[poolUse]bool{}
	for i := range cfg.Listeners {
		l := &cfg.Listeners[i]
		for _, name := range append([]string{l.To}, slices.Sorted(maps.Values(l.SNI))...) {
			for _, p := range cfg.Chain(name) {
				if use := (poolUse{p, l.Protocol == config.ProtocolUDP}); !seen[use] {
					uses, seen[use] = append(uses, use), true
				}
			}
		}
	}
	return uses
}

func (x *examination) borrowing(source config.Source) *doctor.Borrowing {
	if source != config.SourceTransparent {
		return nil
	}
	return &doctor.Borrowing{Mark: x.cfg.Mark, Ready: x.routing.ready}
}

func (x *examination) checkDCs(ctx context.Context) []Finding {
	if !leadsToTelegram(x.cfg) {
		return nil
	}
	s, err := readTelegramSettings(x.cfg, 1)
	if err != nil {
		return doctor.Failure.Explain(err.Error(), "correct the [telegram] table")
	}
	table := telegram.NewTable(s.dcs)
	if x.gateway != nil {
		table = x.gateway.telegram.dcs // which knows the addresses that have answered
	}
	dcs := slices.AppendSeq([]int{1, 2, 3, 4, 5, telegram.CDN}, maps.Keys(x.cfg.Telegram.DC))
	slices.Sort(dcs)
	return doctor.Each(ctx, slices.Compact(dcs), func(ctx context.Context, dc int) []Finding {
		return x.DC(ctx, dc, table.Route(dc), s.socks)
	})
}

// carriesTag reports whether any client goes through the middle proxies.
func (x *examination) carriesTag() bool {
	return leadsToTelegram(x.cfg) && (x.cfg.Telegram.AdTag != nil || x.roster().tagged)
}

func (x *examination) checkMiddle(ctx context.Context) []Finding {
	s, err := readTelegramSettings(x.cfg, 1)
	if err != nil || !x.carriesTag() { // checkDCs reports the error
		return nil
	}
	var live middle.Status
	if x.gateway != nil {
		live = x.gateway.telegram.links.Status()
	}
	return doctor.Middle(ctx, s.middle, live)
}

func (x *examination) checkLinks(ctx context.Context) []Finding {
	if !x.cfg.ServesMTProto() {
		return nil
	}
	return checkLinkHost(ctx, x.cfg)
}

func (x *examination) checkMasks(ctx context.Context) []Finding {
	if !x.cfg.ServesMTProto() {
		return nil
	}
	var live []mask.Status
	if x.gateway != nil {
		live = x.gateway.masks.Status()
	}
	var borrow func(netip.AddrPort) Finding
	if b := x.borrowing(x.cfg.MTProto.MaskSource); b != nil {
		borrow = func(to netip.AddrPort) Finding { return x.Borrow(ctx, *b, to) }
	}
	return x.Masks(ctx, maskOptions(x.cfg), live, borrow)
}

func (x *examination) checkClock(context.Context) []Finding {
	if !x.cfg.ServesMTProto() {
		return nil
	}
	var window *mtproto.Window
	if m := &x.cfg.MTProto; m.Modes.TLS && !m.IgnoreTimeSkew {
		window = &mtproto.Window{Ahead: m.ClockAhead, Behind: m.ClockBehind}
	}
	found := x.Clock(window, x.carriesTag())
	if x.gateway != nil {
		found = append(found, doctor.UsersClock(&x.gateway.clientClock)...)
	}
	return found
}
