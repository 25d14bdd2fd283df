package tagged

import (
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
)

// Answers cannot be refused, and a link cannot be slowed for one client. As unsent answers fill a
// loop's share of memory, it takes these steps:
//
//	1/4  memory is short: clients that have answers waiting get their requests read more slowly
//	1/2  so do all others, since a download starts with several requests at once
//	3/4  it is full: the links are not read until the clients have taken some
//
// Only a client that does not read is cut, and only when it slows the others. The last quarter is
// kept for part-received packets.
const (
	// requestGap is the time between two packets of a client that is being slowed.
	requestGap = 100 * time.Millisecond

	// A client reads if it takes 1/progressPart of its waiting answers within a given time.
	progressPart = 32
	// stuckAfter is that time once answers fill half of the share.
	stuckAfter = 30 * time.Second
	// pauseLimit is that time while the links are paused, and so the longest for which they are.
	pauseLimit = 3 * time.Second
)

// memory counts the chunks that one loop holds for its clients, and keeps them within its share.
type memory struct {
	shard            *shard
	held             atomic.Int64 // packets and answers, for Stats
	packets, answers int64
	holders          []*Client

	nextCheck time.Duration // for stuck clients

	paused bool // the links are not read
	timer  relay.Timer
}

// holding is a client's part of memory.
type holding struct {
	packets, answers int32 // chunks, as last counted
	index            int32 // in memory.holders
	taken            int32 // bytes sent since progressed
	progressed       time.Duration
}

func (m *memory) share() int64 { return m.shard.carrier.share.Load() }
func (m *memory) short() bool  { return m.answers > m.share()/4 }
func (m *memory) limit() int64 { return m.share() * 3 / 4 }

// resumeAt is where paused links are read again. Clients that read get there within pauseLimit.
func (m *memory) resumeAt() int64 { return m.limit() - m.limit()/progressPart }

// slows reports whether the client's packets are spaced out.
func (m *memory) slows(c *Client) bool { return m.short() && c.out.len > 0 || m.answers > m.share()/2 }

// allowance is the number of unsent chunks at which a client's requests wait.
func (m *memory) allowance() int32 {
	if !m.short() {
		return pauseChunks
	}
	return int32(min(m.share()/8/int64(len(m.holders))+1, pauseChunks))
}

// took notes that n bytes of the client's answers were sent.
func (c *Client) took(n int) {
	c.taken += int32(n)
	if n > 0 && c.taken >= c.out.len/progressPart {
		c.taken, c.progressed = 0, c.shard.loop.Now()
	}
}

// account brings the count of c's chunks up to date.
func (m *memory) account(c *Client) {
	packets, answers := c.packet.chunks, c.out.chunks
	if packets == c.packets && answers == c.answers {
		return
	}
	if c.packets+c.answers == 0 {
		c.index, c.taken, c.progressed = int32(len(m.holders)), 0, m.shard.loop.Now()
		m.holders = append(m.holders, c)
	} else if packets+answers == 0 {
		last := len(m.holders) - 1
		m.holders[c.index], m.holders[last].index = m.holders[last], c.index
		m.holders[last] = nil
		m.holders = m.holders[:last]
	}
	m.packets += int64(packets - c.packets)
	m.answers += int64(answers - c.answers)
	c.packets, c.answers = packets, answers
	m.held.Store(m.packets + m.answers)
}

// enforce acts on the counts.
func (m *memory) enforce() {
	for m.packets+m.answers > m.share() && m.packets > m.share()/4 {
		m.worst(0, func(c *Client) int32 { return c.packets }).end(reason.Memory)
	}
	if !m.paused && m.answers > m.limit() {
		m.paused = true
		m.shard.loop.Schedule(&m.timer, m.shard.carrier.pauseLimit, m)
	}
	if now := m.shard.loop.Now(); m.answers > m.share()/2 && now >= m.nextCheck {
		m.nextCheck = now + time.Second
		m.cutStuck(max(stuckAfter, m.shard.carrier.pauseLimit), m.share()/2)
	}
	m.resumeIfRoom()
}

// Expire implements relay.Expirer: the links have been paused for pauseLimit.
func (m *memory) Expire() {
	m.shard.loop.Schedule(&m.timer, m.shard.carrier.pauseLimit, m)
	m.cutStuck(m.shard.carrier.pauseLimit, m.resumeAt())
	m.resumeIfRoom()
}

func (m *memory) resumeIfRoom() {
	if !m.paused || m.answers > m.resumeAt() {
		return
	}
	m.paused = false
	m.shard.loop.Cancel(&m.timer)
	for _, l := range m.shard.links {
		m.shard.loop.Again(l.fd)
	}
}

// cutStuck cuts clients that have not read for the given time, until the answers are down to target.
func (m *memory) cutStuck(stuck time.Duration, target int64) {
	for m.answers > target {
		c := m.worst(stuck, func(c *Client) int32 { return c.answers })
		if c == nil {
			return
		}
		c.end(reason.Memory)
	}
}

// worst returns the client that has held the most for the longest without progress, and for at least
// stuck, or nil. So one that stalls on purpose goes before one that is in the middle of a packet.
func (m *memory) worst(stuck time.Duration, chunks func(*Client) int32) (worst *Client) {
	var most float64
	for _, c := range m.holders {
		age := m.shard.loop.Now() - c.progressed
		if cost := float64(chunks(c)) * float64(age+1); age >= stuck && cost > most {
			worst, most = c, cost
		}
	}
	return worst
}
