// Package transfer sends messages that hold open sockets to another process, over a unix stream.
//
// A socket has one owner at every moment. The sender passes a message's sockets first, closes its
// own copies, and only then writes the state that makes them usable. The receiver touches none
// until it has all of that state. If either process dies in between, the sockets are reset.
//
// On the wire a message is one or more chunks and a value in encoding/gob. A chunk is a four-byte
// count of sockets, which travel with it as SCM_RIGHTS. The last chunk's count is zero.
package transfer

import (
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxChunk = 253 // the kernel's SCM_MAX_FD
	countLen = 4
)

// ErrEnded means that the other process has closed the stream, or has died.
var ErrEnded = errors.New("the other process has ended")

var errNoRoom = errors.New("this process has run out of descriptors; raise its limit (LimitNOFILE, ulimit -n)")

// Conn is one end of the stream. One goroutine uses it, and any may close it.
type Conn struct {
	conn    *net.UnixConn
	encoder *gob.Encoder
	decoder *gob.Decoder
}

// New takes stream, even when it fails.
func New(stream *os.File) (*Conn, error) {
	defer stream.Close()
	conn, err := net.FileConn(stream)
	if err != nil {
		return nil, fmt.Errorf("open the stream for connections: %w", err)
	}
	c := &Conn{conn: conn.(*net.UnixConn)}
	c.encoder, c.decoder = gob.NewEncoder(conn), gob.NewDecoder(unbuffered{conn})
	return c, nil
}

// Close ends every call in progress, here and in the other process.
func (c *Conn) Close() { c.conn.Close() }

// SetTimeout makes all calls fail once d has passed.
func (c *Conn) SetTimeout(d time.Duration) { c.conn.SetDeadline(time.Now().Add(d)) }

// Send sends value and the sockets that it names. It closes them here, even when it fails. files may be nil.
func (c *Conn) Send(value any, files *Files) error { return nameEnd(c.send(value, files)) }

func (c *Conn) send(value any, files *Files) error {
	if files != nil {
		err := c.sendSockets(files.fds)
		files.Close()
		if err != nil {
			return err
		}
	}
	if _, err := c.conn.Write(make([]byte, countLen)); err != nil {
		return err
	}
	return c.encoder.Encode(value)
}

func (c *Conn) sendSockets(fds []int) error {
	for chunk := range slices.Chunk(fds, maxChunk) {
		count := binary.BigEndian.AppendUint32(nil, uint32(len(chunk))) //nolint:gosec // at most maxChunk
		if _, _, err := c.conn.WriteMsgUnix(count, unix.UnixRights(chunk...), nil); err != nil {
			return err
		}
	}
	return nil
}

// Receive reads one message into value. The caller closes its files.
func (c *Conn) Receive(value any) (*Files, error) {
	files := new(Files)
	err := c.receiveSockets(files)
	if err == nil {
		err = c.decoder.Decode(value)
	}
	if err != nil {
		files.Close()
		return nil, nameEnd(err)
	}
	return files, nil
}

// nameEnd turns each of the ways in which the peer's end shows into ErrEnded.
func nameEnd(err error) error {
	for _, end := range []error{io.EOF, io.ErrUnexpectedEOF, unix.EPIPE, unix.ECONNRESET} {
		if errors.Is(err, end) {
			return ErrEnded
		}
	}
	return err
}

func (c *Conn) receiveSockets(files *Files) error {
	count, control := make([]byte, countLen), make([]byte, unix.CmsgSpace(4*maxChunk))
	for {
		n, controlLen, _, _, err := c.conn.ReadMsgUnix(count, control) // it sets close-on-exec
		if err != nil {
			return err
		}
		fds, err := parseRights(control[:controlLen])
		files.fds = append(files.fds, fds...)
		if err != nil {
			return err
		}
		if _, err := io.ReadFull(c.conn, count[n:]); err != nil {
			return err
		}
		switch want := int(binary.BigEndian.Uint32(count)); {
		case want != len(fds): // the kernel drops those that it has no number for
			return errNoRoom
		case want == 0:
			return nil
		}
	}
}

func parseRights(control []byte) ([]int, error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	return unix.ParseUnixRights(&messages[0])
}

// Pending reports whether a message has begun to arrive, or the stream has ended. It does not wait.
func (c *Conn) Pending() (pending bool) {
	c.control(func(fd int) {
		_, _, err := unix.Recvfrom(fd, make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
		pending = !errors.Is(err, unix.EAGAIN)
	})
	return pending
}

// Reserve makes room for n descriptors in this process's table. The kernel grows the table in
// steps, and each stops every thread that opens a descriptor for an RCU grace period.
func (c *Conn) Reserve(n int) {
	c.control(func(fd int) {
		high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, n)
		if err == nil { // otherwise n is past the limit, and the table grows as it fills
			_ = unix.Close(high)
		}
	})
}

func (c *Conn) control(f func(fd int)) {
	if raw, err := c.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) }) // fails only after Close
	}
}

// unbuffered keeps package gob from reading ahead, which would drop the next message's sockets.
// It adds a buffer to any reader that is not an io.ByteReader.
type unbuffered struct{ io.Reader }

func (r unbuffered) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return b[0], err
}
