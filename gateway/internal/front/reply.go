package front

import (
	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/relay"
)

// sendReplyHead sends the part of a FakeTLS reply, if any, that must end a TCP segment for the
// client's MSS. It returns the rest, which the caller sends in one write.
func sendReplyHead(fd int, reply []byte) (rest []byte) {
	mss, _ := unix.GetsockoptInt(fd, unix.SOL_TCP, unix.TCP_MAXSEG) // cannot fail on an open TCP socket
	head := mtproto.ReplyHead(reply, mss)
	if head == 0 {
		return reply
	}
	// MSG_EOR keeps the kernel from joining the two writes, even when it retransmits.
	sent, err := unix.SendmsgN(fd, reply[:head], nil, nil, unix.MSG_EOR|unix.MSG_NOSIGNAL)
	if err != nil { // the caller's write meets the same error
		return reply
	}
	return reply[sent:]
}

// workerReply is a relay.Codec for a worker that answers the hello itself. It gathers the start of
// the reply, however that arrives, to pass it on as sendReplyHead does ours. Then it steps aside.
type workerReply struct {
	pipe   *relay.Pipe
	client int
	held   []byte
}

func (w *workerReply) Recode(b []byte) ([]byte, bool) {
	if w.held != nil {
		b = append(w.held, b...)
	}
	if mtproto.ReplyNeedsMore(b) {
		w.held = append(w.held, b[len(w.held):]...)
		return nil, true
	}
	w.pipe.DropServerCodec()
	return sendReplyHead(w.client, b), true
}
