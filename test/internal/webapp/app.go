// Package webapp plays a Telegram app that uses a WEB proxy. Its streams are net.Conns, and travel
// through a Go client of the session routes or through the bridge page in a real browser.
//
// It shares no code with the gateway.
package webapp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"mmgate/test/internal/lab"
)

// The types of frames.
const (
	Open    = 0x01
	Data    = 0x02
	Close   = 0x03
	Window  = 0x04
	Hello   = 0x10
	Welcome = 0x11
)

const (
	// InitialWindow is the credit with which each direction of a stream starts.
	InitialWindow = 4 << 20

	headerLen = 8
	maxData   = 64 << 10
)

var be = binary.BigEndian

// Frame returns a frame as on the wire.
func Frame(kind byte, stream uint32, payload ...byte) []byte {
	b := be.AppendUint32(make([]byte, 0, headerLen+len(payload)), uint32(kind)<<24|stream)
	return append(be.AppendUint32(b, uint32(len(payload))), payload...)
}

// Grant returns a WINDOW frame.
func Grant(stream uint32, credit int) []byte {
	return Frame(Window, stream, be.AppendUint32(nil, uint32(credit))...)
}

func streamOf(frame []byte) uint32 { return be.Uint32(frame) & 0xffffff }

// Split cuts a batch into its frames.
func Split(batch []byte) (frames [][]byte, err error) {
	for len(batch) > 0 {
		if len(batch) < headerLen || int(be.Uint32(batch[4:])) > min(len(batch)-headerLen, maxData) {
			return nil, fmt.Errorf("a frame is cut short or too long: %x", batch[:min(len(batch), headerLen)])
		}
		size := headerLen + int(be.Uint32(batch[4:]))
		frames, batch = append(frames, batch[:size]), batch[size:]
	}
	return frames, nil
}

// An App is one session. Any goroutine may call its methods.
type App struct {
	send func(frame []byte)

	mu      sync.Mutex
	streams map[uint32]*Stream
	lastID  uint32
	ready   bool
	err     error
}

func newApp(send func(frame []byte)) *App { return &App{send: send, streams: map[uint32]*Stream{}} }

// Err says why the session has ended, or is nil.
func (a *App) Err() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.err
}

func (a *App) welcomed() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ready
}

func (a *App) fail(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.err == nil {
		a.err = err
	}
	for _, s := range a.streams {
		s.end(a.err)
	}
}

// receive takes frames from the server, and keeps batch.
func (a *App) receive(batch []byte) {
	frames, err := Split(batch)
	for _, frame := range frames {
		err = errors.Join(err, a.receiveFrame(frame))
	}
	if err != nil {
		a.fail(err)
	}
}

func (a *App) receiveFrame(frame []byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	s, payload := a.streams[streamOf(frame)], frame[headerLen:]
	switch {
	case frame[0] == Welcome && !a.ready:
		a.ready = true
	case !a.ready || streamOf(frame) == 0:
		return fmt.Errorf("an unexpected frame %x", frame[:headerLen])
	case s == nil:
	case frame[0] == Data && len(payload) > 0 && len(payload) <= s.window:
		s.window -= len(payload)
		s.unread = append(s.unread, payload)
		s.changed.Broadcast()
	case frame[0] == Window && s.credit+int(be.Uint32(payload)) <= InitialWindow:
		s.credit += int(be.Uint32(payload))
		s.changed.Broadcast()
	case frame[0] == Close:
		s.end(io.EOF)
	default:
		return fmt.Errorf("the frame %x is unknown, or breaks the flow control", frame[:headerLen])
	}
	return nil
}

// Open starts a stream whose deadline is lab.Patience away.
func (a *App) Open() *Stream {
	a.mu.Lock()
	a.lastID++
	s := &Stream{app: a, id: a.lastID, credit: InitialWindow, window: InitialWindow, err: a.err}
	s.changed.L = &a.mu
	a.streams[s.id] = s
	a.mu.Unlock()
	s.SetDeadline(time.Now().Add(lab.Patience))
	a.send(Frame(Open, s.id))
	return s
}

// Forward makes a stream of each connection to ln, as the apps do for their MTProto libraries.
func (a *App) Forward(ln net.Listener) {
	for {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		s := a.Open()
		relay := func(to io.WriteCloser, from io.Reader) {
			_, _ = io.Copy(to, from) // either end is an abort
			to.Close()
		}
		go relay(s, conn)
		go relay(conn, s)
	}
}

// A Stream is a net.Conn. It grants credit as it is read. The app's lock guards it.
type Stream struct {
	app            *App
	id             uint32
	changed        sync.Cond
	unread         [][]byte
	credit, window int // what we may send, and what the server may
	err            error
	deadline       *time.Timer
}

func (s *Stream) end(err error) {
	if s.err == nil {
		s.err = err
	}
	s.changed.Broadcast()
}

// Unread returns how many bytes have come and not been read.
func (s *Stream) Unread() int {
	s.app.mu.Lock()
	defer s.app.mu.Unlock()
	return InitialWindow - s.window
}

func (s *Stream) Read(b []byte) (n int, err error) {
	s.app.mu.Lock()
	for len(s.unread) == 0 && s.err == nil {
		s.changed.Wait()
	}
	for len(s.unread) > 0 && n < len(b) {
		copied := copy(b[n:], s.unread[0])
		if n, s.unread[0] = n+copied, s.unread[0][copied:]; len(s.unread[0]) == 0 {
			s.unread = s.unread[1:]
		}
	}
	s.window, err = s.window+n, s.err
	s.app.mu.Unlock()
	if n == 0 {
		return 0, err
	}
	if err == nil {
		s.app.send(Grant(s.id, n))
	}
	return n, nil
}

func (s *Stream) Write(b []byte) (written int, err error) {
	for written < len(b) {
		s.app.mu.Lock()
		for s.credit == 0 && s.err == nil {
			s.changed.Wait()
		}
		n := min(len(b)-written, s.credit, maxData)
		s.credit, err = s.credit-n, s.err
		s.app.mu.Unlock()
		if err != nil {
			return written, err
		}
		s.app.send(Frame(Data, s.id, b[written:][:n]...))
		written += n
	}
	return written, nil
}

// Close aborts the stream.
func (s *Stream) Close() error {
	s.app.mu.Lock()
	open := s.app.streams[s.id] != nil && !errors.Is(s.err, io.EOF)
	delete(s.app.streams, s.id)
	s.end(net.ErrClosed)
	if s.deadline != nil {
		s.deadline.Stop()
	}
	s.app.mu.Unlock()
	if open {
		s.app.send(Frame(Close, s.id))
	}
	return nil
}

// SetDeadline sets the time at which the stream fails for good.
func (s *Stream) SetDeadline(t time.Time) error {
	s.app.mu.Lock()
	defer s.app.mu.Unlock()
	if s.deadline != nil {
		s.deadline.Stop()
	}
	if !t.IsZero() {
		s.deadline = time.AfterFunc(time.Until(t), func() {
			s.app.mu.Lock()
			defer s.app.mu.Unlock()
			s.end(os.ErrDeadlineExceeded)
		})
	}
	return nil
}

// SetReadDeadline is SetDeadline.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.SetDeadline(t) }

// SetWriteDeadline is SetDeadline.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.SetDeadline(t) }

// LocalAddr names the stream.
func (s *Stream) LocalAddr() net.Addr { return &net.UnixAddr{Name: fmt.Sprint("WEB stream ", s.id)} }

// RemoteAddr is LocalAddr.
func (s *Stream) RemoteAddr() net.Addr { return s.LocalAddr() }
