package blocks

import (
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/relay"
)

const (
	// HelloWait is how long a client may take over its hello before that counts as a stall.
	HelloWait = 5 * time.Second

	// A connection is first read at FirstReading, so a short one costs no system call. Each later
	// reading comes at twice the age, until lastReading.
	FirstReading = 3 * time.Second
	lastReading  = 45 * time.Second

	// A stalled connection is read every recheck. Under ordinary loss it recovers within patience.
	recheck  = time.Second
	patience = 8 * time.Second
	// One timeout is ordinary loss, even on a good path.
	timeoutsToStall = 2

	// firstBytes is well past the 16 KiB or so after which filters are reported to freeze a flow.
	firstBytes = 128 << 10
)

// Reading is the state of a client's socket.
type Reading struct {
	Sent, Acked uint64 // bytes
	Timeouts    int    // retransmissions since anything new was acknowledged; a closed window causes none
	Reset       bool
}

// Read returns zeros for a socket that is not TCP.
func Read(fd int) Reading {
	info := relay.TCPInfo(fd)
	// x/sys names the kernel's TCP states only by their BPF aliases.
	return Reading{
		Sent: info.Bytes_sent - info.Bytes_retrans, Acked: info.Bytes_acked,
		Timeouts: int(info.Retransmits), Reset: info.State == unix.BPF_TCP_CLOSE,
	}
}

// A Trace judges one connection by readings of its socket, and tells the Detector. It looks only at
// what the client acknowledges, so a server that says nothing is no stall.
type Trace struct {
	Detector *Detector
	Customer Customer

	stalledAt time.Duration // the age at which it was first seen to stall; zero while it moves
	stage     Stage         // of that stall
	replied   bool          // the client has acknowledged our first answer
	done      bool
}

// Next returns the age at which to read the socket again, or zero if there is no more to learn.
func (t *Trace) Next(age time.Duration) time.Duration {
	switch {
	case t.done:
		return 0
	case t.Stalling():
		return age + recheck
	case age >= lastReading:
		return 0
	}
	return 2 * age
}

// Stalling reports whether the last reading showed a stall.
func (t *Trace) Stalling() bool { return t.stalledAt != 0 }

// Observe takes a reading at the given age. inHandshake says that the client has yet to answer our
// FakeTLS reply, of which it may have acknowledged a part.
func (t *Trace) Observe(r Reading, age time.Duration, inHandshake bool) {
	if t.done || r.Reset { // a reset clears the kernel's counts, and Closed follows
		return
	}
	if !t.replied && r.Acked > 0 && !inHandshake {
		t.replied = true
		t.Detector.Passed(t.Customer, Reply)
	}
	switch {
	case r.Acked >= firstBytes:
		t.done = true
		t.Detector.Passed(t.Customer, Freeze)
	case r.Timeouts < timeoutsToStall:
		t.stalledAt = 0
	case !t.Stalling():
		t.stalledAt, t.stage = age, Reply
		if t.replied {
			t.stage = Freeze
		}
	case age-t.stalledAt >= patience:
		t.Closed(age)
	}
}

// Closed ends the trace. A stall counts, since the client has given up on it.
func (t *Trace) Closed(age time.Duration) {
	if !t.done && t.Stalling() {
		t.Detector.Stalled(t.Customer, Stall{Stage: t.stage, Age: age, Since: age - t.stalledAt})
	}
	t.done = true
}

// ClosedInHandshake is Closed for a client that has left between its hello and its next message.
// A forged reset does that long before the first reading.
func (t *Trace) ClosedInHandshake(r Reading, age time.Duration) {
	if unanswered := r.Acked < r.Sent || r.Reset && r.Acked == 0; unanswered && !t.Stalling() {
		t.stalledAt, t.stage = max(age, 1), Reply
	}
	t.Closed(age)
}
