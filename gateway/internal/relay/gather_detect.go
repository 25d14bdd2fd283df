package relay

import "time"

const (
	// A flow is a stream once it has brought streamAfter bytes, net of the deductions below.
	streamAfter = 256 << 10
	maxRun      = streamAfter + 128<<10

	// Each message in the other direction deducts requestCost. So replies up to that size never add up
	// to a stream, while Telegram's parts of 128 KB do, even with an acknowledgement beside each request.
	requestCost = 48 << 10

	// A read of less than a packet is a message, and does not count.
	minStreamRead = 1 << 10
	// A read of this much came in a batch already, so it is no reason to start gathering.
	batchedRead = 16 << 10
	// After a pause, the first requestCost bytes may be a reply to something else.
	streamPause = 25 * time.Millisecond

	// Rates are in bytes a millisecond. Under slowRate (2 Mbit/s) a round would find one packet at
	// most, which saves nothing. Over fastRate (130 Mbit/s) a wait could fill the receive buffer and
	// slow the sender. A flow is that fast once it is maxBurst ahead of the rate.
	slowRate = 256
	fastRate = 16 << 10
	maxBurst = 128 << 10
)

// StreamDetector tells a paced stream, which is worth gathering, from chat, from replies and from
// a transfer at full speed. It follows one direction of a connection. The zero value is ready.
type StreamDetector struct {
	last  time.Duration // of the latest read
	run   int32         // see streamAfter
	burst int32         // bytes ahead of fastRate
}

// Read notes a read of n bytes at loop time now.
func (d *StreamDetector) Read(n int, now time.Duration) {
	// Reads at one loop time share the allowance for the gap before the first.
	if gap := min(now-d.last, time.Minute); gap > 0 {
		d.last = now
		d.burst = max(d.burst, 0) - int32(gap*fastRate/time.Millisecond)
		d.run = max(d.run-int32(gap*slowRate/time.Millisecond), 0)
		if gap > streamPause {
			d.run = min(d.run, streamAfter-requestCost)
		}
	}
	d.burst += int32(n)
	switch {
	case d.burst > maxBurst:
		d.burst, d.run = maxBurst, 0
	case n >= minStreamRead:
		d.run = min(d.run+int32(n), maxRun)
	}
}

// Request notes a read in the other direction.
func (d *StreamDetector) Request() { d.run = max(d.run-requestCost, 0) }

// Streaming reports whether the flow is a paced stream, as of its latest read.
func (d *StreamDetector) Streaming() bool { return d.run >= streamAfter }

// adjustGathering follows a read of n bytes from f. The other direction is to.
func (p *Pipe) adjustGathering(f, to *flow, n int) {
	l, extra := p.loop, p.needExtra()
	stream, opposite := &extra.downStream, &extra.upStream
	if f.up {
		stream, opposite = opposite, stream
	}
	stream.Read(n, l.now)
	opposite.Request()
	if !opposite.Streaming() {
		l.StopGathering(int(to.fd))
	}
	switch {
	case !stream.Streaming():
		l.StopGathering(int(f.fd))
	case n >= minStreamRead && (n < batchedRead || l.Gathering(int(f.fd))):
		l.Gather(int(f.fd))
	}
}
