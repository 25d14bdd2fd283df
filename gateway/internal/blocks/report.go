package blocks

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/mtproto"
)

// Report returns the blocks that last, and those that ended in the last day.
func (d *Detector) Report() api.Blocks {
	d.mu.Lock()
	report := api.Blocks{Networks: len(d.active)}
	for m := range modes {
		report.Customers += int(d.all.counts[m][Hello].active)
	}
	var found []block
	for _, b := range d.lasting {
		found = append(found, *b)
	}
	for _, b := range d.ended {
		found = append(found, *b)
	}
	d.mu.Unlock()
	report.Blocks = showAll(found)
	return report
}

// Affecting returns the blocks that last in the networks from which a user has come in the last day.
func (d *Detector) Affecting(user string) []api.Block {
	id, now := userID(user), d.now()
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.lasting) == 0 {
		return nil
	}
	keys := map[blockKey]bool{}
	for c := range d.customers.newestFirst() {
		if c.user != id {
			continue
		}
		keys[absenceKey(c.network)] = true
		for s := range Stage(stages) {
			keys[blockKey{c.network.Name, c.mode, s}] = true
			if c.streaks[s].current(now) {
				keys[blockKey{d.small.Name, c.mode, s}] = true
			}
		}
	}
	var found []block
	for key, b := range d.lasting {
		if keys[key] || key.Network == d.all.Name {
			found = append(found, *b)
		}
	}
	return showAll(found)
}

func showAll(blocks []block) []api.Block {
	shown := make([]api.Block, len(blocks))
	for i := range blocks {
		shown[i] = blocks[i].show()
	}
	rank := func(b *api.Block) int {
		switch {
		case b.Alarm:
			return 0
		case b.Ended == nil:
			return 1
		}
		return 2
	}
	slices.SortFunc(shown, func(a, b api.Block) int {
		return cmp.Or(rank(&a)-rank(&b), b.Customers-a.Customers, b.Since.Compare(a.Since),
			cmp.Compare(a.Network, b.Network), cmp.Compare(a.Mode, b.Mode), cmp.Compare(a.Stage, b.Stage))
	})
	return shown
}

func (b *block) show() api.Block {
	shown := api.Block{
		Network: b.Key.Network, Name: b.Owner, Stage: b.Key.Stage.String(), Since: b.Since,
		UsualPercent: int(math.Round(b.Usual * 100)), OthersPercent: int(math.Round(b.Others * 100)), Fix: b.Key.fix(),
	}
	f := b.Latest
	if ended := b.Ended; !ended.IsZero() {
		shown.Ended, f = &ended, b.Worst
	}
	shown.Customers, shown.Active = f.Customers, f.Active
	if b.Key.Stage == absent {
		shown.Message = fmt.Sprintf("%d of the %d customers who were expected from %s have not come", f.Customers, f.Active, shown.Place())
		return shown
	}
	shown.Mode, shown.Alarm = b.Key.Mode.String(), shown.Ended == nil
	shown.Message = fmt.Sprintf("%d of %d active customers in %s stall in the mode %s: %s",
		f.Customers, f.Active, shown.Place(), shown.Mode, symptoms[b.Key.Stage])
	return shown
}

var symptoms = [stages]string{
	Hello:  "their hello never arrives whole",
	Reply:  "they never acknowledge our first answer",
	Freeze: "their connections freeze after the first kilobytes",
}

func (k blockKey) fix() string {
	if k.Network == api.AllNetworks {
		return "check this host's uplink, firewall and MTU first; if those are sound, " + k.fixForStage()
	}
	return k.fixForStage()
}

func (k blockKey) fixForStage() string {
	const elsewhere = "an edge at another provider, or one inside the country as the first of two hops"
	switch {
	case k.Stage == absent:
		return "ask a customer there to try; if nothing arrives, this address or port is blocked, so give them " + elsewhere
	case k.Stage == Freeze:
		return "try another mtproto.domain, then " + elsewhere
	case k.Mode == modeOf(mtproto.Web):
		return "try another domain for the site, or a CDN in front of it"
	case k.Mode != modeOf(mtproto.TLS):
		return "give these customers tls or web links, which look like HTTPS"
	case k.Stage == Hello:
		return "try mtproto.hello_mss, then a domain of your own that resolves to this edge, then web links"
	}
	return "try mtproto.split_reply, then a site of your own as the mask, then web links"
}
