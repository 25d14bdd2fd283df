package tlsconn

import (
	"bytes"
	"crypto/tls"
	"reflect"
	"sync"
	"unsafe"
)

// A tls.Conn keeps its input buffers at the largest size that they ever had, which would be nine tenths
// of an idle connection. It has no way to release them, so this file replaces them, and only while they
// are empty. If a release of Go renames them, they are left alone and a test fails.
var (
	recordBuffer    = bufferField("rawInput")
	handshakeBuffer = bufferField("hand")
)

// lentSize is over two records, so that bytes.Buffer moves its content down and never grows.
const lentSize = 40 << 10

var spareBuffers = sync.Pool{New: func() any { return new([lentSize]byte) }}

// bufferField returns an accessor for a bytes.Buffer in tls.Conn.
func bufferField(name string) func(*tls.Conn) *bytes.Buffer {
	field, ok := reflect.TypeFor[tls.Conn]().FieldByName(name)
	if !ok || field.Type != reflect.TypeFor[bytes.Buffer]() {
		return func(*tls.Conn) *bytes.Buffer { return new(bytes.Buffer) }
	}
	return func(c *tls.Conn) *bytes.Buffer { return (*bytes.Buffer)(unsafe.Add(unsafe.Pointer(c), field.Offset)) } //nolint:gosec // see above
}

// buffers lends a connection a shared buffer for as long as it has part of a record.
type buffers struct{ lent *[lentSize]byte }

func (b *buffers) lend(c *tls.Conn) {
	if records := recordBuffer(c); b.lent == nil && records.Len() == 0 {
		b.lent = spareBuffers.Get().(*[lentSize]byte)
		*records = *bytes.NewBuffer(b.lent[:0])
	}
}

// reclaim follows a Read that has failed, and so has left no content unread.
func (b *buffers) reclaim(c *tls.Conn) {
	if messages := handshakeBuffer(c); messages.Len() == 0 {
		*messages = bytes.Buffer{}
	}
	if records := recordBuffer(c); records.Len() == 0 {
		*records = bytes.Buffer{}
		if b.lent != nil {
			spareBuffers.Put(b.lent)
			b.lent = nil
		}
	}
}
