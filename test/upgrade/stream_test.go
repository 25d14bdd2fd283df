package upgrade

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	patternLen = 4 << 20
	unit       = 64 // every size is a multiple of this, which makes it a valid MTProto packet
	maxWrite   = 48 << 10
)

// A socket counts its own bytes, as a customer who checks a bill would.
type socket struct {
	*net.TCPConn
	up, down atomic.Int64
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.TCPConn.Read(p)
	s.down.Add(int64(n))
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.TCPConn.Write(p)
	s.up.Add(int64(n))
	return n, err
}

// A stream sends consecutive bytes of mt.Pattern, and expects the same ones back. Each stream starts
// at another offset, so a byte that is lost, doubled, reordered or meant for another client shows.
// One goroutine may send while another receives.
type stream struct {
	*socket
	path           path
	telegram       *mt.Conn // nil for plain TCP
	sent, received int      // offsets in the pattern
	sending        chan error
}

func (s *stream) String() string { return fmt.Sprintf("%s client %v", s.path.name, s.LocalAddr()) }

// patternAt returns up to n bytes from offset on.
func patternAt(offset, n int) []byte {
	rest := mt.Pattern(patternLen)[offset%patternLen:]
	return rest[:min(n, len(rest))]
}

func (s *stream) send(n int) (err error) {
	for end := s.sent + n; s.sent < end && err == nil; {
		piece := patternAt(s.sent, min(end-s.sent, maxWrite))
		s.sent += len(piece)
		if s.telegram != nil {
			err = s.telegram.Send(piece)
		} else {
			_, err = s.Write(piece)
		}
	}
	return err
}

// receiveUntil checks what arrives, at least up to an offset.
func (s *stream) receiveUntil(end int) error {
	s.SetDeadline(time.Now().Add(lab.Patience))
	var buffer []byte
	for s.received < end {
		var got []byte
		var err error
		if s.telegram != nil {
			got, err = s.telegram.Recv()
		} else {
			size := len(patternAt(s.received, min(end-s.received, maxWrite)))
			if len(buffer) < size {
				buffer = make([]byte, size)
			}
			size, err = s.Read(buffer[:size])
			got = buffer[:size]
		}
		if err != nil {
			return fmt.Errorf("%v, with %d bytes to come: %w", s, end-s.received, err)
		}
		if !bytes.Equal(got, patternAt(s.received, len(got))) {
			return fmt.Errorf("%v got %w, with %d to come", s, errWrongBytes, end-s.received)
		}
		s.received += len(got)
	}
	return nil
}

var errWrongBytes = errors.New("wrong bytes")

// begin sends n bytes in the background and reads nothing, so a large n stalls both directions.
// It returns the offset at which the echo will be whole, for finish.
func (s *stream) begin(n int) (end int) {
	s.SetDeadline(time.Now().Add(lab.Patience))
	end, s.sending = s.sent+n, make(chan error, 1)
	go func() { s.sending <- s.send(n) }()
	return end
}

// finish returns the errors of both directions, since the kernel reports a reset to only one.
func (s *stream) finish(end int) error {
	err := s.receiveUntil(end)
	if errors.Is(err, errWrongBytes) {
		return err
	}
	return errors.Join(err, <-s.sending)
}

func (s *stream) echo(n int) error { return s.finish(s.begin(n)) }

// sendTo passes n bytes, few enough for the kernel to hold, to the other end of a connection.
func (s *stream) sendTo(other *stream, n int) error {
	s.SetDeadline(time.Now().Add(lab.Patience))
	if err := s.send(n); err != nil {
		return fmt.Errorf("%v: %w", s, err)
	}
	return other.receiveUntil(s.sent)
}

// expectEOF checks that the stream ends cleanly, with nothing more in it.
func (s *stream) expectEOF() error {
	s.SetDeadline(time.Now().Add(lab.Patience))
	if n, err := s.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		return errors.Join(fmt.Errorf("%v read %d bytes, want a clean end", s, n), err)
	}
	return nil
}

// hangUp closes both directions in order.
func (s *stream) hangUp() error {
	defer s.Close()
	if err := s.CloseWrite(); err != nil {
		return fmt.Errorf("%v: %w", s, err)
	}
	return s.expectEOF()
}
