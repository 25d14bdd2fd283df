package relay

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// maxSessionRead keeps the copies of one read in the CPU's cache.
const maxSessionRead = 128 << 10

// Session encrypts one socket of a pipe, as TLS does. It marks the end of a stream itself, so a FIN
// without that mark means that the stream was cut short.
type Session interface {
	// Open appends to dst what received decrypts to. The error is io.EOF at the mark of the end.
	Open(dst, received []byte) ([]byte, error)
	// Seal appends to dst the encryption of plain, and the mark of the end if it is the last.
	Seal(dst, plain []byte, last bool) ([]byte, error)
}

// sessions is the state of a pipe that has a Session on one side or both.
type sessions struct{ client, server sessionSide }

type sessionSide struct {
	Session         // nil for a plain socket
	ending  bool    // nothing more is read; the flow ends once it holds nothing
	how     Outcome // how the Session's stream ended
}

// sides returns the sides that f reads from and writes to.
func (s *sessions) sides(f *flow) (from, to *sessionSide) {
	if f.up {
		return &s.client, &s.server
	}
	return &s.server, &s.client
}

// Encrypted reports whether the pipe has a Session. Such a pipe cannot be detached.
func (p *Pipe) Encrypted() bool { return p.extra != nil && p.extra.sessions != nil }

// startSessions encrypts the backlogs, and passes on what the sessions received with their handshakes.
func (p *Pipe) startSessions(plan *Plan) {
	p.needExtra().sessions = &sessions{
		client: sessionSide{Session: plan.Client.Session, how: Broken},
		server: sessionSide{Session: plan.Server.Session, how: Broken},
	}
	for _, pair := range [...][2]*flow{{&p.up, &p.down}, {&p.down, &p.up}} {
		f, to := pair[0], pair[1]
		backlog := f.held
		out := p.convert(f, to, backlog.Bytes(), nil, false)
		f.held = (*Buffer)(nil).Append(out)
		backlog.Free()
		if !f.up {
			p.moved(f, to, len(out))
		}
	}
}

// copyEncrypted is copy for a pipe with sessions.
func (p *Pipe) copyEncrypted(f, to *flow, want int) bool {
	b := p.loop.scratch[:min(want, maxSessionRead)]
	n, errno := Recv(int(f.fd), b)
	f.seen = f.seen.AfterRead(int(f.fd), n, len(b), errno)
	if n > 0 {
		f.got(n, len(b), errno)
	} else if errno != unix.EAGAIN {
		f.failed = f.failed || errno != 0
	}
	received := b[:n]
	if f.codec != nil && n > 0 {
		var ok bool
		if received, ok = f.codec.Recode(received); !ok {
			p.moved(f, to, n)
			return false
		}
	}
	var out []byte
	if errno != unix.EAGAIN {
		out = p.convert(f, to, nil, received, n == 0)
	}
	if f.up { // the meter counts what crosses the client's socket
		p.moved(f, to, n)
	} else {
		p.moved(f, to, len(out))
	}
	if len(out) > 0 {
		sent, errno := Send(int(to.fd), out)
		f.held = f.held.Append(out[sent:])
		f.sent(to, sent, len(out), errno)
	}
	return true
}

// endEncrypted ends f after what it holds, as if its sender had closed.
func (p *Pipe) endEncrypted(f, to *flow) {
	source, sink := p.extra.sessions.sides(f)
	if !source.ending && sink.Session != nil {
		mark, err := sink.Seal(nil, nil, true)
		f.held, to.failed = f.held.Append(mark), to.failed || err != nil
		if !f.up {
			p.moved(f, to, len(mark))
		}
	}
	source.ending = true
}

// answerEnd precedes a close without half-close. The side that ended first gets the mark of the end
// too, if its socket has room, since a TLS peer that waits for it takes a bare FIN for an error.
func (p *Pipe) answerEnd() {
	if !p.Encrypted() {
		return
	}
	for _, pair := range [...][2]*flow{{&p.up, &p.down}, {&p.down, &p.up}} {
		f, to := pair[0], pair[1]
		p.endEncrypted(f, to)
		if f.holding() {
			p.flush(f, to)
		}
	}
}

// convert returns what to write for a backlog of plaintext and the bytes that f has received. closed
// says that its socket has no more. The result is in one of the loop's buffers.
func (p *Pipe) convert(f, to *flow, backlog, received []byte, closed bool) []byte {
	l := p.loop
	source, sink := p.extra.sessions.sides(f)
	var plain []byte
	var complete bool
	switch {
	case source.Session != nil:
		var err error
		l.opened, err = source.Open(append(l.opened[:0], backlog...), received)
		plain, complete = l.opened, errors.Is(err, io.EOF)
		source.note(f, err, closed)
	case backlog != nil:
		plain = backlog
	default:
		plain, complete, source.ending = received, closed && !f.failed, closed
	}
	if framing := p.framing(f); framing != nil && sink.Session == nil {
		l.sealed = framing.appendFrames(l.sealed[:0], plain)
		return l.sealed
	}
	if sink.Session == nil {
		return plain
	}
	var err error
	l.sealed, err = sink.Seal(l.sealed[:0], plain, complete)
	to.failed = to.failed || err != nil
	return l.sealed
}

// note takes the result of Open. Any end but a marked one is passed on as a reset.
func (s *sessionSide) note(f *flow, err error, closed bool) {
	s.ending = err != nil || closed
	switch {
	case errors.Is(err, io.EOF):
		s.how = Finished
	case err != nil:
		s.how, f.failed = SessionFailed, true
	case closed && !f.failed:
		s.how, f.failed = Truncated, true
	}
}

// isEnding reports whether f ends once it holds nothing.
func (e *pipeExtra) isEnding(f *flow) bool {
	if e.sessions == nil {
		return e.endDownload && !f.up
	}
	source, _ := e.sessions.sides(f)
	return source.ending
}

// failure says how a pipe ends whose flow dead has failed. A stream with a marked end is whole even if
// a reset follows it, as one does when its sender closes without having read a session ticket.
func (p *Pipe) failure(dead *flow, delivered bool) Outcome {
	if !p.Encrypted() {
		return Broken
	}
	source, _ := p.extra.sessions.sides(dead)
	if source.how == Finished && !delivered {
		return Broken
	}
	return source.how
}
