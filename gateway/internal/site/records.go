package site

import (
	"bytes"
	"crypto/tls"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/tlsconn"
)

// recordBufferSize lets one system call fetch several records of an upload.
const recordBufferSize = 128 << 10

var recordBuffers = sync.Pool{New: func() any { return new([recordBufferSize]byte) }}

// recordReader reads the socket for a user's tls.Conn, which would keep 18 KiB or more for as long as
// it waits. It lends the tls.Conn a shared buffer while there are bytes, and takes it back when there are none.
type recordReader struct {
	socket            syscall.RawConn
	records, messages *bytes.Buffer
	lent              *[recordBufferSize]byte
}

func newRecordReader(c *tls.Conn, socket syscall.RawConn) *recordReader {
	records, messages := tlsconn.InputBuffers(c)
	return &recordReader{socket: socket, records: records, messages: messages}
}

// Read is called by the tls.Conn, with a part of its buffer. Having replaced that buffer, it
// returns no bytes and no error, and so is called again with the new one.
func (r *recordReader) Read(b []byte) (n int, err error) {
	if r.lent == nil && r.records.Len() == 0 {
		r.lend()
		return 0, nil
	}
	var errno unix.Errno
	err = r.socket.Read(func(fd uintptr) (done bool) {
		if b == nil {
			return true
		}
		n, errno = relay.Recv(int(fd), b)
		if errno == unix.EAGAIN && r.records.Len() == 0 {
			b = nil
			r.reclaim()
		}
		return errno != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case b == nil:
		r.lend()
		return 0, nil
	case errno != 0:
		return 0, os.NewSyscallError("recvfrom", errno)
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (r *recordReader) lend() {
	r.lent = recordBuffers.Get().(*[recordBufferSize]byte)
	*r.records = *bytes.NewBuffer(r.lent[:0])
}

func (r *recordReader) reclaim() {
	*r.records = bytes.Buffer{}
	recordBuffers.Put(r.lent)
	r.lent = nil
	if r.messages.Len() == 0 {
		*r.messages = bytes.Buffer{}
	}
}
