package rpc

// The payload of PROXY_ANS starts with type, flags and conn; no other message
// that we read is longer than that.
const (
	answerHead = frameHead + 2*wordLen + connLen

	// MaxUnread is the most that Reader.Next leaves unread.
	MaxUnread = answerHead + wordLen + checksumLen
)

// A Message is what the server sent. An Answer may come in several Messages,
// each with the next run of its packet.
type Message struct {
	Type  Type
	ID    uint64 // the client's conn, or a ping's id
	Token uint32 // of an Ack

	// Size is the length of an Answer's whole packet, and Data the next run of it.
	Size int
	Data []byte
	// First and Last mark the runs at the packet's ends. In the buffer given to
	// Next, the 4 bytes before a first run and the 4 after a last are spent, and
	// the caller may write there.
	First, Last bool
}

// A Reader takes messages out of a link's decrypted stream without ever holding
// a frame. It releases the end of a packet only once the frame's checksum has
// been verified, so no client receives a whole packet that is damaged.
type Reader struct {
	Checksum Checksum

	seq  int32
	sum  uint32
	left int     // payload bytes of the open frame that are still to come; 0 between frames
	open Message // what the open frame says
}

// Awaited returns how many more bytes the open frame is certain to bring.
func (r *Reader) Awaited() int { return r.left }

// Next reads from the start of b and returns how much it has used up. When that
// is 0, call it again with the same bytes and more. Filler, unknown types and
// messages of the wrong size come back with Type 0.
func (r *Reader) Next(b []byte) (m Message, n int, err error) {
	if r.left > 0 {
		return r.body(b, 0)
	}
	if len(b) >= wordLen && le.Uint32(b) == filler {
		return m, wordLen, nil
	}
	if len(b) < frameHead {
		return m, 0, nil
	}
	length, err := checkHead(b, r.seq)
	if err != nil || len(b) < min(length, MaxUnread) {
		return m, 0, err
	}
	r.seq++
	head := min(length-checksumLen, answerHead)
	r.left = length - checksumLen - head
	r.open, r.sum = parseMessage(b[frameHead:head], r.left), 0
	return r.body(b, head)
}

// body reads as much of the open frame as b holds, after head bytes of header.
func (r *Reader) body(b []byte, head int) (m Message, n int, err error) {
	m = r.open
	m.First, m.Last = head > 0, len(b) >= head+r.left+checksumLen
	end := head + r.left
	if !m.Last {
		if end = min(len(b), end-wordLen); end == 0 {
			return Message{}, 0, nil
		}
	}
	r.sum = r.Checksum.Update(r.sum, b[:end])
	r.left -= end - head
	m.Data, n = b[head:end], end
	if m.Last {
		if le.Uint32(b[end:]) != r.sum {
			return Message{}, 0, ErrChecksum
		}
		n += checksumLen
	}
	return m, n, nil
}
