// Package recrypt carries one direction of an obfuscated2 stream from one key to another.
package recrypt

import (
	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/mtproto"
)

// Codec is a relay.Codec.
type Codec struct {
	From, To ctr.Stream

	// InRecords says that the input is FakeTLS, whose record headers Records takes out.
	InRecords bool
	Records   mtproto.RecordReader
}

// Recode re-encrypts b in place. It fails if b holds a record that is not data.
func (c *Codec) Recode(b []byte) ([]byte, bool) {
	if c.InRecords {
		n, err := c.Records.Strip(b)
		if err != nil {
			return nil, false
		}
		b = b[:n]
	}
	c.From.XOR(b, b)
	c.To.XOR(b, b)
	return b, true
}
