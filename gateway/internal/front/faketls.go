package front

import (
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/split"
)

// startReply sends what must leave in segments of its own of our FakeTLS reply. It returns the rest,
// which the caller sends in one write.
func (c *conn) startReply(fd int, reply []byte) (rest []byte) {
	if small := split.NewWriter(c.listener.splitReply()); small != nil {
		return small.Write(fd, reply)
	}
	return sendReplyHead(fd, reply)
}

// splitReply is the size of the segments in which TLS handshakes are answered, or 0 for full ones.
func (l *Listener) splitReply() int {
	if l.Protocol != config.ProtocolMTProto {
		return 0
	}
	return l.snapshot.Config.MTProto.SplitReply
}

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

// serverReply is a relay.Codec for a server that answers the hello itself: a worker, or with split_reply
// a stranger's site. It passes the reply on as startReply does ours. Then it removes itself.
type serverReply struct {
	pipe   *relay.Pipe
	client int
	gather bool // the start of a worker's reply, however that arrives. A real server may stop there and wait.
	held   []byte
	small  *split.Writer // nil without split_reply
}

func (c *conn) newServerReply(client int) *serverReply {
	return &serverReply{pipe: &c.pipe, client: client, gather: c.lease.Account() != nil, small: split.NewWriter(c.listener.splitReply())}
}

func (w *serverReply) Recode(b []byte) ([]byte, bool) {
	if w.held != nil {
		b = append(w.held, b...)
	}
	if w.gather && mtproto.ReplyNeedsMore(b) {
		w.held = append(w.held, b[len(w.held):]...)
		return nil, true
	}
	w.gather, w.held = false, nil
	if w.small == nil {
		w.pipe.DropServerCodec()
		return sendReplyHead(w.client, b), true
	}
	rest := w.small.Write(w.client, b)
	if w.small.Done() {
		w.pipe.DropServerCodec()
	}
	return rest, true
}

// openingWatcher is a relay.Codec that changes nothing. When a worker terminates FakeTLS, it finds the
// opening inside for the replay cache. Then it removes itself, so that uploads can be spliced.
type openingWatcher struct {
	conn    *conn
	secret  mtproto.Secret
	records mtproto.RecordReader
	opening mtproto.Header
	have    int
	broken  bool
}

func (w *openingWatcher) Recode(b []byte) ([]byte, bool) {
	for rest := b; len(rest) > 0 && w.have < len(w.opening) && !w.broken; {
		payload, next, err := w.records.Next(rest)
		rest, w.broken = next, err != nil
		w.have += copy(w.opening[w.have:], payload)
		if w.have == len(w.opening) {
			w.conn.rememberOpening(w.secret, &w.opening)
		}
	}
	if w.broken || w.have == len(w.opening) {
		w.conn.pipe.DropClientCodec()
	}
	return b, true
}

// rememberOpening puts the opening inside FakeTLS in the replay cache. The records do not encrypt it,
// so an onlooker could otherwise replay it without them.
func (c *conn) rememberOpening(secret mtproto.Secret, opening *mtproto.Header) {
	verifier := &c.listener.snapshot.verifier
	if verifier.Modes == mtproto.TLS {
		return
	}
	outcome := verifier.Remember(secret, opening, time.Now())
	if fleet := c.srv.Fleet(); fleet != nil && outcome.Refusal == reason.None {
		fleet.Claim(outcome.Entry, func(bool) {})
	}
}
