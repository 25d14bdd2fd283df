package tagged

import (
	"slices"
	"sync/atomic"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/rpc"
)

// maxDirty bounds the chunks that one read of many small answers takes at once.
const maxDirty = 64

// A host is one loop's part of the Carrier. Only that loop touches it, except
// for the counters.
type host struct {
	carrier *Carrier
	loop    *relay.Loop
	clients atomic.Int64

	links  map[*middle.Link]*link
	open   map[int][]*link // by DC, those that take new clients
	plain  []*link         // with bytes still to encrypt
	dirty  []*Client       // written to by the read in progress
	memory memory
	convoy convoy

	frame [rpc.RequestHead]byte // room to build headers and trailers without allocating
	input []byte
}

// buffer returns the room for one read. It is not the loop's scratch buffer,
// which an Owner may use when one client ends halfway through a link's read.
func (h *host) buffer() []byte {
	if h.input == nil {
		h.input = make([]byte, linkRead)
	}
	return h.input
}

func (h *host) adopt(m *middle.Link) {
	l := &link{Link: m, host: h, socket: socket{fd: m.FD}, clients: map[uint64]*Client{}, heard: h.loop.Now()}
	l.reader.Checksum, l.writer.Checksum = m.Checksum, m.Checksum
	h.links[m], h.open[m.DC] = l, append(h.open[m.DC], l)
	if err := h.loop.Watch(l.fd, l); err != nil {
		l.end(err, reason.LinkLost)
		return
	}
	h.loop.Schedule(&l.timer, h.carrier.pingGap, l)
	l.becameIdle()
}

func (h *host) retire(m *middle.Link) {
	if l := h.links[m]; l != nil {
		l.retired = true
		h.unlist(l)
		h.loop.Again(l.fd)
	}
}

func (h *host) unlist(l *link) {
	if h.open[l.DC] = remove(h.open[l.DC], l); len(h.open[l.DC]) == 0 {
		delete(h.open, l.DC)
	}
}

func remove(links []*link, l *link) []*link {
	return slices.DeleteFunc(links, func(other *link) bool { return other == l })
}

// pick returns the DC's link with the fewest clients, or nil.
func (h *host) pick(dc int) (best *link) {
	for _, l := range h.open[dc] {
		if best == nil || len(l.clients) < len(best.clients) {
			best = l
		}
	}
	return best
}

// encrypt encrypts all that l has queued. A CBC chain leaves the AES units idle
// most of the time, so other links' bytes ride along at almost no cost.
func (h *host) encrypt(l *link) {
	var jobs [cbc.Lanes]cbc.Job
	var links [cbc.Lanes]*link
	for l.plainLen() > 0 {
		links[0], jobs[0] = l, l.job()
		n := 1
		for _, other := range h.plain {
			if other != l && n < len(jobs) && other.plainLen() > 0 {
				links[n], jobs[n] = other, other.job()
				n++
			}
		}
		before := len(jobs[0].Data)
		cbc.EncryptAll(jobs[:n])
		for _, lane := range links[:n] {
			lane.encrypted += before - len(jobs[0].Data)
		}
	}
	h.plain = slices.DeleteFunc(h.plain, func(l *link) bool { return l.plainLen() == 0 })
}

// flushDirty sends to each client what one read brought for it, in one call.
func (h *host) flushDirty() {
	for _, c := range h.dirty {
		if c.dirty = false; c.state == carried {
			c.flush()
			c.settle()
		}
	}
	clear(h.dirty)
	h.dirty = h.dirty[:0]
}
