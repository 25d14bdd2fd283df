package mtproto

import (
	"encoding/binary"
	"errors"
)

// TLS records, RFC 8446 section 5.1.
const (
	RecordHeaderLen = 5     // type, version, length
	MaxRecordOut    = 16384 // the largest body to send
	MaxRecordIn     = 16640 // the largest body to accept: iOS exceeds MaxRecordOut

	recordLengthAt = 3

	recordChangeCipher = 0x14
	recordHandshake    = 0x16
	recordData         = 0x17

	changeCipherSpec = "\x14\x03\x03\x00\x01\x01"
)

// ErrRecord means that a FakeTLS stream holds something other than data records.
var ErrRecord = errors.New("not a TLS data record")

// PutRecordHeader writes the header of a data record with n bytes of body, 1 to MaxRecordOut.
func PutRecordHeader(b []byte, n int) {
	*(*[RecordHeaderLen]byte)(b) = [...]byte{recordData, 3, 3, byte(n >> 8), byte(n)}
}

func recordLen(header []byte) int { return int(binary.BigEndian.Uint16(header[recordLengthAt:])) }

// RecordReader takes the obfuscated2 stream out of a client's records, however
// they are cut. The zero value stands at the start of a record. After an error
// the connection is beyond use.
type RecordReader struct {
	left uint16 // body bytes still to come; within a header, the length so far
	have uint8  // header bytes seen, 0 within a body
	kind uint8
}

// Next returns the first run of payload in b, and the bytes behind it. It moves nothing.
// The payload is empty only when b is used up.
func (r *RecordReader) Next(b []byte) (payload, rest []byte, err error) {
	for len(b) > 0 {
		if r.have > 0 || r.left == 0 {
			if !r.headerByte(b[0]) {
				return nil, nil, ErrRecord
			}
			b = b[1:]
			continue
		}
		n := min(int(r.left), len(b))
		r.left -= uint16(n)
		if r.kind == recordData {
			return b[:n], b[n:], nil
		}
		b = b[n:]
	}
	return nil, nil, nil
}

// Strip removes record headers and ChangeCipherSpec records from b in place. The payload is b[:n].
func (r *RecordReader) Strip(b []byte) (n int, err error) {
	for rest := b; len(rest) > 0 && err == nil; {
		var payload []byte
		payload, rest, err = r.Next(rest)
		n += copy(b[n:], payload)
	}
	return n, err
}

func (r *RecordReader) headerByte(c byte) (ok bool) {
	at := r.have
	r.have++
	switch at {
	case 0:
		r.kind = c
		return c == recordData || c == recordChangeCipher
	case recordLengthAt:
		r.left = uint16(c) << 8
		return true
	case recordLengthAt + 1:
		r.left |= uint16(c)
		r.have = 0
		return r.left == 1 || r.kind == recordData && r.left <= MaxRecordIn
	default:
		return c == 3
	}
}
