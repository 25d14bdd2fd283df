// Package transport runs the ways to Telegram: the table of DCs, and the links to the middle proxies.
package transport

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/tagged"
)

// Transport outlives reloads.
type Transport struct {
	DCs     *telegram.Table
	Links   *middle.Pool
	Carrier *tagged.Carrier

	loops    int
	log      *slog.Logger
	settings atomic.Pointer[Settings]
}

// Settings is the [telegram] table in the terms of the packages that act on it.
type Settings struct {
	socks  *telegram.SOCKS5 // nil: DCs are dialled directly
	DCs    telegram.Options
	Middle middle.Options
	memory int64
}

// New starts nothing. The loops are in the order of their indexes.
func New(loops []*relay.Loop, log *slog.Logger) *Transport {
	t := &Transport{DCs: telegram.NewTable(telegram.Options{}), Carrier: tagged.New(loops), loops: len(loops), log: log}
	t.Links = middle.NewPool(t.Carrier, log)
	t.Carrier.Finder = t.Links
	t.settings.Store(new(Settings))
	if err := errors.Join(ctr.SelfTestError(), cbc.SelfTestError()); err != nil {
		log.Warn("a slower cipher is in use; please report this, with the CPU's model", "error", err)
	}
	return t
}

// Prepare changes nothing. commit cannot fail, and drops no client.
func (t *Transport) Prepare(cfg *config.Config) (commit func(), err error) {
	s, err := ReadSettings(cfg, t.loops)
	if err != nil {
		return nil, err
	}
	return func() {
		s.DCs.Log = t.log
		t.DCs.Configure(s.DCs)
		t.Carrier.SetMemory(s.memory, s.Middle.Links)
		t.Links.Configure(s.Middle)
		t.settings.Store(s)
	}, nil
}

// SOCKS5 returns the proxy that carries direct connections, or nil.
func (t *Transport) SOCKS5() *telegram.SOCKS5 { return t.settings.Load().socks }

// Close comes before the loops stop, which then close the links.
func (t *Transport) Close() { t.Links.Close() }

// ReadSettings fails for a bad SOCKS5 URL.
func ReadSettings(cfg *config.Config, loops int) (s *Settings, err error) {
	c := &cfg.Telegram
	prefer := map[config.Family]telegram.Family{config.FamilyIPv4: telegram.IPv4, config.FamilyIPv6: telegram.IPv6}[c.Prefer]
	s = &Settings{
		DCs:    telegram.Options{Overrides: c.DC, Prefer: prefer},
		memory: cmp.Or(cfg.Limits.TaggedMemory, tagged.DefaultMemory),
	}
	if c.SOCKS5 != "" {
		if s.socks, err = telegram.ParseSOCKS5(string(c.SOCKS5)); err != nil {
			return nil, fmt.Errorf("telegram.socks5: %w", err)
		}
	}
	s.DCs.Via = s.socks
	s.Middle = middle.Options{
		Enabled: cfg.LeadsToTelegram(), Eager: c.AdTag != nil,
		List: c.MiddleConfig, ListV6: c.MiddleConfigV6, Secret: c.MiddleSecret, Via: s.socks, StateDir: cfg.StateDir,
		PublicIP: c.PublicIP, PublicIPv6: c.PublicIPv6, STUN: cfg.STUN, Prefer: prefer,
		Links: min(cmp.Or(c.Links, tagged.DefaultLinks(loops)), middle.MaxLinks),
	}
	return s, nil
}
