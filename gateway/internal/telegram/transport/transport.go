// Package transport runs the ways to Telegram: the table of DCs, and the links to the middle proxies.
package transport

import (
	"cmp"
	"errors"
	"log/slog"
	"sync/atomic"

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

	loops int
	log   *slog.Logger
	socks atomic.Pointer[telegram.SOCKS5]
}

// New starts nothing. The loops are in the order of their indexes.
func New(loops []*relay.Loop, log *slog.Logger) *Transport {
	t := &Transport{DCs: telegram.NewTable(telegram.Options{}), Carrier: tagged.New(loops), loops: len(loops), log: log}
	t.Links = middle.NewPool(t.Carrier, log)
	t.Carrier.Finder = t.Links
	if err := errors.Join(ctr.SelfTestError(), cbc.SelfTestError()); err != nil {
		log.Warn("a slower cipher is in use; please report this, with the CPU's model", "error", err)
	}
	return t
}

// Configure drops no client. memory bounds what tagged clients hold; 0 is the default.
func (t *Transport) Configure(dcs telegram.Options, links middle.Options, memory int64) {
	dcs.Log = t.log
	links.Links = min(cmp.Or(links.Links, tagged.DefaultLinks(t.loops)), middle.MaxLinks)
	t.DCs.Configure(dcs)
	t.Carrier.SetMemory(cmp.Or(memory, tagged.DefaultMemory), links.Links)
	t.Links.Configure(links)
	t.socks.Store(dcs.Via)
}

// SOCKS5 returns the proxy that carries direct connections, or nil.
func (t *Transport) SOCKS5() *telegram.SOCKS5 { return t.socks.Load() }

// Close comes before the loops stop, which then close the links.
func (t *Transport) Close() { t.Links.Close() }
