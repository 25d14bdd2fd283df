// Package transport runs the ways to Telegram: the ways out with their tables of DCs, and the links to the middle proxies.
package transport

import (
	"cmp"
	"errors"
	"log/slog"

	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/tagged"
)

// Transport outlives reloads.
type Transport struct {
	Egress  *egress.Set
	Links   *middle.Pool
	Carrier *tagged.Carrier

	loops int
}

// New starts nothing. The loops are in the order of their indexes.
func New(loops []*relay.Loop, log *slog.Logger) *Transport {
	t := &Transport{Carrier: tagged.New(loops), loops: len(loops)}
	t.Links = middle.NewPool(t.Carrier, log)
	t.Egress = egress.NewSet(log, t.Links.WaysChanged)
	t.Carrier.Finder = t.Links
	if err := errors.Join(ctr.SelfTestError(), cbc.SelfTestError()); err != nil {
		log.Warn("a slower cipher is in use; please report this, with the CPU's model", "error", err)
	}
	return t
}

// Configure drops no client. memory bounds what tagged clients hold; 0 is the default.
func (t *Transport) Configure(dcs telegram.Options, links middle.Options, memory int64) {
	links.Egress = t.Egress
	links.Links = min(cmp.Or(links.Links, tagged.DefaultLinks(t.loops)), middle.MaxLinks)
	t.Egress.Configure(links.Ways, dcs, links.Enabled)
	t.Carrier.SetMemory(cmp.Or(memory, tagged.DefaultMemory), links.Links)
	t.Links.Configure(links)
}

// Close comes before the loops stop, which then close the links.
func (t *Transport) Close() {
	t.Egress.Close()
	t.Links.Close()
}
