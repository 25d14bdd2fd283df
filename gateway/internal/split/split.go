// Package split sends a server's first TLS flight in small TCP segments, for filters that do not
// reassemble them. It treats a FakeTLS reply and a real web server's handshake alike.
//
// Each segment is one write with MSG_EOR. The kernel then never appends to that buffer, and never
// merges it with the next, so the segments stay apart under autocorking, pacing, segmentation offload
// and retransmission. The connection's MSS does not change, so later bytes leave in full segments.
package split

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/mtproto"
)

// The segment sizes that a Writer takes.
const (
	MinSize = 64
	MaxSize = 1400
)

const (
	// maxFlight bounds the bytes that are split. The longest FakeTLS reply has about 11,500.
	maxFlight = 16 << 10
	// minMSS keeps a peer from making us write a few bytes at a time.
	minMSS = MinSize / 2

	recordHandshake = 0x16
	recordLengthAt  = 3
)

// A Writer splits the start of what one socket sends. It is done when the peer has answered that, after
// 16 KiB, and at once if the bytes are not a TLS handshake.
type Writer struct {
	size     int
	segments int    // that the send buffer still has room for
	received uint64 // the peer's bytes when the flight began

	// These are offsets in the flight.
	sent       int
	nextRecord int // of the first record whose header is not whole yet
	helloEnd   int

	held          []byte // follows sent
	started, done bool
}

// NewWriter returns a Writer for segments of size bytes, or nil if size is 0.
func NewWriter(size int) *Writer {
	if size == 0 {
		return nil
	}
	return &Writer{size: size}
}

// Started reports whether Write has had any bytes.
func (w *Writer) Started() bool { return w.started }

// Done reports whether Write now returns its bytes as they are.
func (w *Writer) Done() bool { return w.done }

// Held returns the bytes that Write has kept back.
func (w *Writer) Held() []byte { return w.held }

// Write sends b to the non-blocking socket fd. Within a record it keeps back what does not fill a
// segment, so the cuts do not depend on how the bytes arrive. Once it is done it returns the bytes that
// the caller must send. It also ends when a write fails, and leaves that error for the caller to meet.
func (w *Writer) Write(fd int, b []byte) (rest []byte) {
	if w.done || len(b) == 0 {
		return b
	}
	if w.held != nil {
		b, w.held = append(w.held, b...), nil
	}
	info, err := unix.GetsockoptTCPInfo(fd, unix.SOL_TCP, unix.TCP_INFO)
	switch {
	case err != nil:
		w.done = true
	case w.started:
		w.done = info.Bytes_received > w.received
	case b[0] != recordHandshake || info.Snd_mss < minMSS:
		w.done = true
	default:
		w.size, w.received = min(w.size, int(info.Snd_mss)), info.Bytes_received
		w.segments = makeRoom(fd, w.size)
	}
	w.started = true
	if !w.done {
		b = w.sendSegments(fd, b)
	}
	if w.done {
		return b
	}
	if len(b) > 0 {
		w.held = slices.Clone(b)
	}
	return nil
}

// sendSegments takes the bytes from offset w.sent on, and returns those that it has not sent.
func (w *Writer) sendSegments(fd int, b []byte) []byte {
	total := w.sent + len(b)
	w.readHeaders(b)
	for len(b) > 0 && !w.done {
		cut := mtproto.SafeCut(w.sent+w.size, w.helloEnd)
		if w.nextRecord == total { // the server may now be waiting for the client
			cut = min(cut, total)
		} else if cut > min(total, w.nextRecord) {
			break
		}
		want := cut - w.sent
		n, err := unix.SendmsgN(fd, b[:want], nil, nil, unix.MSG_EOR|unix.MSG_NOSIGNAL)
		b, w.sent, w.segments = b[n:], w.sent+n, w.segments-1
		w.done = err != nil || n < want || w.segments <= 0 || w.sent >= maxFlight
	}
	return b
}

func (w *Writer) readHeaders(b []byte) {
	for w.nextRecord+mtproto.RecordHeaderLen <= w.sent+len(b) {
		header := b[w.nextRecord-w.sent:]
		w.nextRecord += mtproto.RecordHeaderLen + int(binary.BigEndian.Uint16(header[recordLengthAt:]))
		if w.helloEnd == 0 {
			w.helloEnd = w.nextRecord
		}
	}
}
