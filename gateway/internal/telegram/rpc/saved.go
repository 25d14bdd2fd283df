package rpc

// A Position is how far a link's two streams have got. It goes to another process, which may be of
// another release, so fields are only ever added, to it and to Message.
type Position struct {
	Sent, Received int32 // the next sequence numbers

	// The frame that the Reader is in the middle of, if Left is not 0.
	Left int
	Sum  uint32
	Open Message
}

// PositionOf returns the position of a link's Reader and Writer.
func PositionOf(r *Reader, w *Writer) Position {
	return Position{Sent: w.seq, Received: r.seq, Left: r.left, Sum: r.sum, Open: r.open}
}

// Restore makes r and w continue from p.
func (p *Position) Restore(r *Reader, w *Writer) {
	w.seq, r.seq, r.left, r.sum, r.open = p.Sent, p.Received, p.Left, p.Sum, p.Open
}
