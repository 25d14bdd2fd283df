package tagged

import (
	"fmt"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/rpc"
)

// While a link has this many chunks (1 MiB) unsent, its clients are not read.
const congestedChunks = 64

// reply queues a control message that the server asked for. It is dropped when the queue is long,
// because a server that does not read could otherwise make the queue grow without end.
func (l *link) reply(t rpc.Type, id uint64) {
	if l.out.chunks < 4*congestedChunks {
		l.control(t, id)
	}
}

func (l *link) control(t rpc.Type, id uint64) {
	l.willQueue()
	l.out.write(l.writer.AppendControl(l.shard.frame[:0], t, id))
}

// request finishes the frame that a client has gathered, and takes it.
func (l *link) request(frame *queue) {
	l.writer.Number(frame.head.bytes[:])
	l.seal(frame, frame.sum(l.Checksum, 0))
}

// requestPending is request for a frame whose checksum is known, but for its start.
func (l *link) requestPending(p *pendingFrame) {
	start := p.head.bytes[:rpc.NumberEnd]
	l.writer.Number(start)
	l.seal(&p.queue, l.Checksum.Join(l.Checksum.Update(0, start), p.rest, int(p.len)-len(start)))
}

func (l *link) seal(frame *queue, sum uint32) {
	frame.write(rpc.Trailer(l.shard.frame[:0], sum, int(frame.len)))
	l.willQueue()
	l.out.take(frame)
}

func (l *link) willQueue() {
	if l.plainLen() == 0 {
		l.shard.plain = append(l.shard.plain, l)
	}
	if !l.full {
		l.shard.loop.Again(l.fd)
	}
}

func (l *link) plainLen() int { return int(l.out.len) - l.encrypted }

func (l *link) congested() bool {
	if l.incoming != nil {
		return l.incoming.size >= congestedChunks*chunkLen
	}
	return l.out.chunks >= congestedChunks
}

// job returns the next plain bytes. It walks the queue only from where it last
// looked, which must be forgotten once a send has freed chunks.
func (l *link) job() cbc.Job {
	return cbc.Job{Stream: l.Send, Data: l.cursor.seek(&l.out, l.encrypted)}
}

// flush sends once, and encrypts only when it has to. Until then the bytes may
// be encrypted together with another link's, which is cheaper.
func (l *link) flush() {
	if l.full || l.out.len == 0 {
		return
	}
	if l.encrypted < chunkLen {
		l.shard.encrypt(l)
	}
	n, full, errno := l.out.send(l.fd, l.encrypted)
	if errno != 0 {
		l.end(fmt.Errorf("write: %w", errno), reason.LinkLost)
		return
	}
	l.encrypted, l.full, l.cursor = l.encrypted-n, full, cursor{}
	l.resumeStalled()
}

func (l *link) resumeStalled() {
	if l.congested() {
		return
	}
	for _, c := range l.stalled {
		c.stalled = false
		if c.link == l {
			l.shard.loop.Again(c.fd)
		}
	}
	clear(l.stalled)
	l.stalled = l.stalled[:0]
}
