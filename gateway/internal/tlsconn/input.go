package tlsconn

import (
	"bytes"
	"crypto/tls"
)

// InputBuffers returns c's buffers of records and of handshake messages. Only the goroutine that
// reads c may use them, and only to replace one that is empty. See buffers.go.
func InputBuffers(c *tls.Conn) (records, messages *bytes.Buffer) {
	return recordBuffer(c), handshakeBuffer(c)
}
