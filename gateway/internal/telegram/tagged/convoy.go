package tagged

import (
	"slices"
	"time"

	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/rpc"
)

const (
	// A packet of this many chunks (over 32 KiB) is part of a file.
	bulkChunks = 3
	// With this many parked (1 MiB), a link waits only for the others.
	ripeChunks = 64

	convoyWait = 20 * time.Millisecond
	// A link that has had no bulk packet for this long is not waited for.
	bulkMemory = 250 * time.Millisecond
)

// A convoy holds uploads back for a moment, so that several links' can be
// encrypted together. That is most of an upload's cost, and eight chains take
// hardly longer than one.
//
// Parked frames have no sequence number yet, so other clients' small packets
// pass them. Nothing waits while only one link has an upload.
type convoy struct {
	loop         *relay.Loop
	wait, memory time.Duration
	timer        relay.Timer
	links        []*link // those with a recent bulk packet
	trip         uint64  // counts departures from 1; a Client with this number has parked frames
}

// A berth is a link's part of the convoy.
type berth struct {
	parked       []parkedFrame
	parkedChunks int32
	lastBulk     time.Duration
}

// A parkedFrame was summed while it was still in the cache.
type parkedFrame struct {
	queue
	rest uint32 // the checksum of what follows the sequence number
}

func (b *berth) ripe() bool { return b.parkedChunks >= ripeChunks }

// holds reports whether c must not be read until the convoy leaves.
func (v *convoy) holds(c *Client) bool { return c.trip == v.trip && c.link.ripe() }

// submit takes c's finished frame.
func (v *convoy) submit(c *Client) {
	l, bulk := c.link, c.packet.chunks >= bulkChunks
	if bulk {
		v.enlist(l)
	}
	if c.trip != v.trip && (!bulk || len(v.links) == 1) {
		l.request(&c.packet)
		return
	}
	l.parked = append(l.parked, parkedFrame{c.packet, c.packet.sum(l.Checksum, rpc.NumberEnd)})
	l.parkedChunks += c.packet.chunks
	c.packet, c.trip = queue{}, v.trip
	if !bulk || v.ready() || l.parkedChunks >= 2*ripeChunks {
		v.depart()
	} else if !v.timer.Scheduled() {
		v.loop.Schedule(&v.timer, v.wait, v)
	}
}

func (v *convoy) enlist(l *link) {
	now := v.loop.Now()
	if l.lastBulk = now; !slices.Contains(v.links, l) {
		v.links = append(v.links, l)
	}
	v.links = slices.DeleteFunc(v.links, func(l *link) bool { return l.parkedChunks == 0 && now-l.lastBulk > v.memory })
}

// ready reports whether waiting on would fill no more lanes.
func (v *convoy) ready() bool {
	missing := min(len(v.links), cbc.Lanes)
	for _, l := range v.links {
		if l.ripe() {
			missing--
		}
	}
	return missing <= 0
}

// depart puts all parked frames on their links.
func (v *convoy) depart() {
	v.loop.Cancel(&v.timer)
	v.trip++
	for _, l := range v.links {
		for i := range l.parked {
			l.unpark(&l.parked[i])
		}
		l.parked, l.parkedChunks = l.parked[:0], 0
	}
}

// Expire implements relay.Expirer.
func (v *convoy) Expire() { v.depart() }

// drop forgets a link that has ended.
func (v *convoy) drop(l *link) {
	for i := range l.parked {
		l.parked[i].free()
	}
	l.berth, v.links = berth{}, remove(v.links, l)
}
