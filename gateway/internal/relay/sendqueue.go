package relay

import (
	"errors"
	"math"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// billAhead is how much is billed without asking the kernel whether it has left, since the queue
	// was last seen empty. So small messages and short connections cost no system call.
	billAhead = 32 << 10
	// Other bytes are billed after billDelay, or when billBatch of them have gathered.
	billDelay = 250 * time.Millisecond
	billBatch = 4 << 20

	// A peer is lost when it has acknowledged nothing for this many probe intervals. With the longest
	// interval that is 90 s, and finding the start of the silence takes up to one interval more.
	intervalsUntilLost = 6
	maxProbeInterval   = 15 // seconds
	// recheck is how often a queue is looked at while it is not empty.
	recheck = 2 * time.Second
	// Checks for an acknowledgement fall on multiples of this, so that one wake-up serves many quiet connections.
	ackCheckStep = 100 * time.Millisecond
	// One lost window probe must not end a connection, and before Linux 6.15 the next may be two minutes away.
	probesUntilLost = 3
)

// SendQueue follows the bytes that are written to one socket until the peer has acknowledged them.
// It bills them when they have left, keeps the kernel's backlog small, and notices a peer that is gone.
//
// TCP_USER_TIMEOUT would notice that too, but it also ends a live peer whose window stays closed.
// Keep-alive probes are not sent while anything is queued.
type SendQueue struct {
	due         time.Duration // of the next Check; zero while nothing is outstanding
	fd          int32
	unbilled    int32  // given to Hold, and not yet to Bill
	billedAhead uint16 // at most billAhead
	silentSince tick   // zero while the peer answers
	interval    uint8  // seconds
	batches     uint8  // times that billBatch gathered within billDelay, which is over 130 Mbit/s
	retry       uint8  // milliseconds; see Retry
	flags       queueFlags
}

type queueFlags uint8

const (
	queueUp      queueFlags = 1 << iota // the direction in which its bytes are metered
	queueBulk                           // billAhead was passed, and the backlog is limited
	queueProbing                        // the kernel has been told to retry at least once an interval
	queueLocal                          // a client's unix socket, whose bytes have not left until they are read
)

func (f *queueFlags) set(flag queueFlags, on bool) {
	if on {
		*f |= flag
	}
}

func (q *SendQueue) isUp() bool   { return q.flags&queueUp != 0 }
func (q *SendQueue) isBulk() bool { return q.flags&queueBulk != 0 }

// tick is a loop time in two bytes. It wraps after 54 minutes, which is far longer than a peer may be silent.
type tick uint16

const (
	tickLen   = 100 * time.Millisecond
	tickValid = 1 << 15 // tells a time from the zero tick
)

func tickAt(t time.Duration) tick { return tick(t/tickLen) | tickValid }

func (t tick) age(now time.Duration) time.Duration {
	return time.Duration((tickAt(now)-t)%tickValid) * tickLen
}

// Init starts on fd. up is the direction in which its bytes are metered. A keepAlive of under 15 s
// shortens the wait for a silent peer, as it does for an idle one.
func (q *SendQueue) Init(fd int, up bool, keepAlive time.Duration) {
	*q = SendQueue{fd: int32(fd), interval: maxProbeInterval}
	q.flags.set(queueUp, up)
	if keepAlive > 0 {
		q.interval = uint8(min(max(keepAlive/time.Second, 1), maxProbeInterval))
	}
}

// Add takes the place of m.Spend for n bytes that go to this socket. Those of earlier calls must
// have been written to it. m may be nil.
func (q *SendQueue) Add(m BillingMeter, n int, now time.Duration) {
	if m == nil {
		m = unmetered{}
	}
	if n == 0 {
		m.Spend(q.isUp(), 0)
		return
	}
	if q.unbilled == 0 && int(q.billedAhead)+n <= billAhead {
		q.billedAhead += uint16(n)
		m.Spend(q.isUp(), n)
		q.expectAck(now)
		return
	}
	if !q.isBulk() {
		q.flags |= queueBulk
		err := unix.SetsockoptInt(int(q.fd), unix.SOL_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
		q.flags.set(queueLocal, errors.Is(err, unix.EOPNOTSUPP) && !q.isUp())
	}
	if q.unbilled >= billBatch {
		q.batches = min(q.batches+1, batchesUntilRelease)
		q.Bill(m, 0)
		if q.batches < batchesUntilRelease {
			// The next batch gets a whole billDelay too. Later ones do not, or Check would never run.
			q.due = now + billDelay
		}
	}
	q.unbilled += int32(n)
	m.Hold(q.isUp(), n)
	q.checkBy(now + billDelay)
}

// Due is the loop time at which Check wants to be called, or zero.
func (q *SendQueue) Due() time.Duration { return q.due }

// Bill bills what has left the socket by now, and reports whether that was everything. held is how
// many of the added bytes the caller has yet to write. Call it before the socket is closed.
func (q *SendQueue) Bill(m BillingMeter, held int) (all bool) {
	if q.unbilled > 0 {
		q.billAllBut(m, held+q.unsent())
	}
	return q.unbilled == 0
}

// unsent is a little too much for a client's unix socket, where the kernel counts its overhead too.
func (q *SendQueue) unsent() int {
	if q.flags&queueLocal != 0 {
		return unacknowledged(int(q.fd))
	}
	return unsent(int(q.fd))
}

// Check bills as Bill does, and reports whether the peer is lost. Before Due it does nothing.
func (q *SendQueue) Check(m BillingMeter, held int, now time.Duration) (lost bool) {
	if q.due == 0 || now < q.due {
		return false
	}
	var info unix.TCPInfo
	queued := unacknowledged(int(q.fd))
	if queued > 0 { // most checks find nothing, and this costs less to ask
		info = tcpInfo(int(q.fd))
	}
	q.retry = q.retryMillis(&info)
	waiting := held + int(info.Notsent_bytes)
	if q.flags&queueLocal != 0 {
		waiting += queued
	}
	q.billAllBut(m, waiting)
	if waiting == 0 && info.Unacked == 0 {
		q.due, q.silentSince = 0, 0
		return false
	}
	q.due = now + min(recheck, q.probeInterval())
	if windowClosed := info.Unacked == 0; q.flags&queueProbing == 0 && (windowClosed || info.Retransmits > 0) {
		q.flags |= queueProbing
		limitBackoff(int(q.fd), q.probeInterval())
	}
	return q.peerLost(&info, now)
}

// Retry is how soon to write to a full socket again without waiting for its edge, or zero for never.
//
// The kernel sends that edge only while a third of the send buffer is free. Since little may wait
// unsent, that would keep the bytes in flight to two thirds of the buffer, and slow a long fat path.
func (q *SendQueue) Retry() time.Duration { return time.Duration(q.retry) * time.Millisecond }

// retryMillis aims at two writes of maxUnsent for each that the send buffer holds, in every round trip.
func (q *SendQueue) retryMillis(info *unix.TCPInfo) uint8 {
	inFlight := int(info.Unacked) * int(info.Snd_mss)
	if inFlight < maxUnsent || info.Retransmits > 0 {
		return 0
	}
	buffer := sendBuffer(int(q.fd))
	if inFlight < buffer/3 {
		return 0
	}
	rtt := time.Duration(info.Min_rtt) * time.Microsecond
	writes := max(2*buffer/maxUnsent, 2)
	return uint8(min(max(rtt.Milliseconds()/int64(writes), 1), math.MaxUint8))
}

// peerLost times the silence from when a retransmission or a window probe was first seen unanswered.
// The last acknowledgement may be much older, if the connection was idle.
func (q *SendQueue) peerLost(info *unix.TCPInfo, now time.Duration) bool {
	sinceAck := time.Duration(info.Last_ack_recv) * time.Millisecond
	switch {
	case info.Retransmits == 0 && info.Probes == 0:
		q.silentSince = 0
		return false
	case q.silentSince == 0 || sinceAck < q.silentSince.age(now)-tickLen:
		q.silentSince = tickAt(now)
	}
	return q.silentSince.age(now) >= intervalsUntilLost*q.probeInterval() && (info.Retransmits > 0 || info.Probes >= probesUntilLost)
}

func (q *SendQueue) billAllBut(m BillingMeter, waiting int) {
	if left := int(q.unbilled) - waiting; left > 0 {
		q.unbilled -= int32(left)
		if m != nil {
			m.Bill(q.isUp(), left)
		}
	}
	if waiting == 0 {
		q.billedAhead = 0
	}
}

// expectAck notes that something was written.
func (q *SendQueue) expectAck(now time.Duration) {
	q.checkBy((now + q.probeInterval()).Truncate(ackCheckStep))
}

func (q *SendQueue) checkBy(when time.Duration) {
	if q.due == 0 || when < q.due {
		q.due = when
	}
}

func (q *SendQueue) probeInterval() time.Duration { return time.Duration(q.interval) * time.Second }
