// Package liveness finds out within seconds whether a TCP client is still there.
//
// It sends no byte of the stream. It has the kernel send keepalive probes, and
// reads from TCP_INFO whether those, or retransmissions, are acknowledged.
package liveness

import (
	"net/netip"
	"sync"
	"time"
)

const (
	// ackTimeout is how long a client has to acknowledge something. It covers a phone's radio waking up.
	ackTimeout = 3 * time.Second

	// answerTime is the least for which a probe or a retransmission must have gone unanswered.
	answerTime = time.Second

	// inFlight is how long packets that a client sent before it vanished may go on arriving.
	inFlight = 500 * time.Millisecond

	// Linux acknowledges at most one probe in 500 ms (net.ipv4.tcp_invalid_ratelimit).
	probeEvery = 600 * time.Millisecond

	// maxSilence is how long a half-closed client, or one behind a balancer, may move nothing.
	maxSilence = 2 * time.Second
)

// Verdict is what a Check has found.
type Verdict uint8

// The verdicts.
const (
	Pending    Verdict = iota
	Alive              // it has answered, or is moving bytes
	Unknown            // it could not be asked: its window is closed, or the check sends no probes
	Reset              // the connection has ended, and the gateway has yet to close it
	Dead               // it acknowledges nothing
	HalfClosed         // it has closed its side, and nothing moves
	Silent             // it is behind a balancer, which acknowledges for it, and sends nothing
)

// Socket is a client's connection.
type Socket struct {
	FD     int
	Client netip.AddrPort // if that is not the socket's peer, then the peer is a balancer
	Idle   time.Duration  // since the gateway last moved bytes of it; zero for unknown
}

// Check watches one connection until it has a verdict. Any goroutine may read the Result.
type Check struct {
	// Probe lets the check send probes. Without them it finds only clients that have reset or half closed.
	Probe bool

	mu       sync.Mutex
	started  time.Time
	probedAt time.Time
	saved    *keepalive // the socket's own settings, while ours are in force
	history  history
	verdict  Verdict
	silence  time.Duration
}

// Result returns the verdict so far, and for how long the client has sent no data.
func (c *Check) Result() (verdict Verdict, silence time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.verdict, c.silence
}

// Step looks at the socket once. Whoever owns the socket calls it several times a second until
// there is a verdict, which is also when the socket gets its own keepalive settings back.
func (c *Check) Step(s Socket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.verdict != Pending {
		return
	}
	now := time.Now()
	if c.started.IsZero() {
		c.started = now
		c.history = history{probing: c.Probe, proxied: proxied(s)}
	}
	c.verdict = Unknown
	if sample, err := read(s); err == nil {
		c.verdict, c.silence = c.history.judge(sample, now.Sub(c.started)), sample.sinceData
	}
	switch {
	case c.verdict != Pending && c.saved != nil:
		c.saved.set(s.FD)
	case c.verdict == Pending && c.Probe && now.Sub(c.probedAt) >= probeEvery:
		if c.saved == nil {
			c.saved = keepaliveOf(s.FD)
		}
		c.probedAt = now
		probeNow.set(s.FD)
	}
}

// history is what a check keeps of its earlier samples. Times count from its start.
type history struct {
	probing, proxied bool

	sampled     bool
	base        sample        // a change from this one is a sign of life
	settleUntil time.Duration // until then base follows the samples
	answeredAt  time.Duration // the latest sample that had nothing unanswered
}

func (h *history) judge(s sample, elapsed time.Duration) Verdict {
	if !h.sampled && s.sincePacket < inFlight {
		h.settleUntil = inFlight
	}
	if !h.sampled || elapsed < h.settleUntil {
		h.sampled, h.base = true, s
	}
	if !s.unanswered {
		h.answeredAt = elapsed
	}
	heard := s.packets != h.base.packets

	switch {
	case s.reset:
		return Reset
	case s.halfClosed && s.sinceMoved >= maxSilence:
		return HalfClosed
	case s.halfClosed && heard && s.sinceMoved < elapsed-h.settleUntil:
		return Alive
	case s.halfClosed: // it moves something soon, or becomes HalfClosed
	case !h.probing:
		return Unknown
	case heard && !h.proxied:
		return Alive
	case h.proxied && (s.received != h.base.received || s.unread != h.base.unread):
		return Alive
	case heard && elapsed >= maxSilence:
		return Silent
	}

	switch {
	case elapsed < ackTimeout:
		return Pending
	case !s.unanswered || heard || !h.probing:
		return Unknown
	case elapsed-h.answeredAt < answerTime:
		return Pending
	}
	return Dead
}
