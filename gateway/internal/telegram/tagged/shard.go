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

// A shard is one loop's part of the Carrier. Only that loop touches it, except
// for the counters.
type shard struct {
	carrier *Carrier
	loop    *relay.Loop
	clients atomic.Int64

	links   map[*middle.Link]*link
	open    map[int][]*link // by DC, those that take new clients
	plain   []*link         // with bytes still to encrypt
	dirty   []*Client       // written to by the read in progress
	memory  memory
	batcher batcher

	frame [rpc.RequestHead]byte // room to build headers and trailers without allocating
	input []byte
}

// buffer returns the room for one read. It is not the loop's scratch buffer,
// which an Owner may use when one client ends halfway through a link's read.
func (sh *shard) buffer() []byte {
	if sh.input == nil {
		sh.input = make([]byte, linkRead)
	}
	return sh.input
}

func (sh *shard) newLink(m *middle.Link) *link {
	return &link{Link: m, shard: sh, clients: map[uint64]*Client{}, heard: sh.loop.Now()}
}

func (sh *shard) adopt(m *middle.Link) { sh.start(sh.newLink(m)) }

// start serves a link whose socket has just come to this loop.
func (sh *shard) start(l *link) {
	l.fd, l.reader.Checksum, l.writer.Checksum = l.FD, l.Checksum, l.Checksum
	sh.links[l.Link] = l
	if !l.retired {
		sh.open[l.DC] = append(sh.open[l.DC], l)
	}
	if err := sh.loop.Watch(l.fd, l); err != nil {
		l.end(err, reason.LinkLost)
		return
	}
	sh.loop.Schedule(&l.timer, 0, l) // Expire works out when a ping is due
	l.becameIdle()
}

func (sh *shard) retire(m *middle.Link) {
	if l := sh.links[m]; l != nil {
		l.retired = true
		sh.closeToNewClients(l)
		sh.loop.Again(l.fd)
	}
}

func (sh *shard) closeToNewClients(l *link) {
	sh.open[l.DC] = remove(sh.open[l.DC], l)
	if len(sh.open[l.DC]) == 0 {
		delete(sh.open, l.DC)
	}
}

func remove(links []*link, l *link) []*link {
	return slices.DeleteFunc(links, func(other *link) bool { return other == l })
}

// pick returns the DC's link with the fewest clients, or nil.
func (sh *shard) pick(dc int) (best *link) {
	for _, l := range sh.open[dc] {
		if best == nil || len(l.clients) < len(best.clients) {
			best = l
		}
	}
	return best
}

// encrypt encrypts all that l has queued. A CBC chain leaves the AES units idle
// most of the time, so other links' bytes are encrypted with it at almost no cost.
func (sh *shard) encrypt(l *link) {
	var jobs [cbc.Lanes]cbc.Job
	var links [cbc.Lanes]*link
	for l.plainLen() > 0 {
		links[0], jobs[0] = l, l.job()
		n := 1
		for _, other := range sh.plain {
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
	sh.plain = slices.DeleteFunc(sh.plain, func(l *link) bool { return l.plainLen() == 0 })
}

// flushDirty sends to each client what one read brought for it, in one call.
func (sh *shard) flushDirty() {
	for _, c := range sh.dirty {
		c.dirty = false
		if c.state == carried {
			c.flush()
			c.settle()
		}
	}
	clear(sh.dirty)
	sh.dirty = sh.dirty[:0]
}
