package gateway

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

// telegramSide is the ways to Telegram. It outlives reloads.
type telegramSide struct {
	dcs      *telegram.Table
	links    *middle.Pool
	carrier  *tagged.Carrier
	loops    int
	log      *slog.Logger
	settings atomic.Pointer[telegramSettings]
}

// telegramSettings is the [telegram] table in the terms of the packages that act on it.
type telegramSettings struct {
	socks  *telegram.SOCKS5 // nil: DCs are dialled directly
	dcs    telegram.Options
	middle middle.Options
	memory int64
}

// newTelegramSide starts nothing. The loops are in the order of their indexes.
func newTelegramSide(loops []*relay.Loop, log *slog.Logger) *telegramSide {
	t := &telegramSide{dcs: telegram.NewTable(telegram.Options{}), carrier: tagged.New(loops), loops: len(loops), log: log}
	t.links = middle.NewPool(t.carrier, log)
	t.carrier.Finder = t.links
	t.settings.Store(new(telegramSettings))
	if err := errors.Join(ctr.SelfTestError(), cbc.SelfTestError()); err != nil {
		log.Warn("a slower cipher is in use; please report this, with the CPU's model", "error", err)
	}
	return t
}

// prepare changes nothing. commit cannot fail, and drops no client.
func (t *telegramSide) prepare(cfg *Config) (commit func(), err error) {
	s, err := readTelegramSettings(cfg, t.loops)
	if err != nil {
		return nil, err
	}
	return func() {
		s.dcs.Log = t.log
		t.dcs.Configure(s.dcs)
		t.carrier.SetMemory(s.memory, s.middle.Links)
		t.links.Configure(s.middle)
		t.settings.Store(s)
	}, nil
}

// socks returns the proxy that carries direct connections, or nil.
func (t *telegramSide) socks() *telegram.SOCKS5 { return t.settings.Load().socks }

// close comes before the loops stop, which then close the links.
func (t *telegramSide) close() { t.links.Close() }

func readTelegramSettings(cfg *Config, loops int) (s *telegramSettings, err error) {
	c := &cfg.Telegram
	prefer := map[config.Family]telegram.Family{config.FamilyIPv4: telegram.IPv4, config.FamilyIPv6: telegram.IPv6}[c.Prefer]
	s = &telegramSettings{
		dcs:    telegram.Options{Overrides: c.DC, Prefer: prefer},
		memory: cmp.Or(cfg.Limits.TaggedMemory, tagged.DefaultMemory),
	}
	if c.SOCKS5 != "" {
		if s.socks, err = telegram.ParseSOCKS5(string(c.SOCKS5)); err != nil {
			return nil, fmt.Errorf("telegram.socks5: %w", err)
		}
	}
	s.dcs.Via = s.socks
	s.middle = middle.Options{
		Enabled: leadsToTelegram(cfg), Eager: c.AdTag != nil,
		List: c.MiddleConfig, ListV6: c.MiddleConfigV6, Secret: c.MiddleSecret, Via: s.socks, StateDir: cfg.StateDir,
		PublicIP: c.PublicIP, PublicIPv6: c.PublicIPv6, STUN: cfg.STUN, Prefer: prefer,
		Links: min(cmp.Or(c.Links, tagged.DefaultLinks(loops)), middle.MaxLinks),
	}
	return s, nil
}

// leadsToTelegram reports whether any client can be sent there. If not, the
// gateway contacts none of Telegram's servers.
func leadsToTelegram(cfg *Config) bool {
	for i := range cfg.Listeners {
		if cfg.Listeners[i].To == config.ToTelegram {
			return true
		}
	}
	for _, pool := range cfg.Pools {
		if pool.Fallback == config.ToTelegram {
			return true
		}
	}
	return false
}
