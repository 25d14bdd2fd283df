package ctr

import (
	"encoding/binary"
	"fmt"
	"slices"
)

const (
	ivAt       = len(Stream{}.key)
	offsetAt   = ivAt + blockLen
	encodedLen = offsetAt + 8
)

// MarshalBinary returns the key, the IV and the offset, so that another process can continue the stream.
func (s Stream) MarshalBinary() ([]byte, error) {
	return binary.BigEndian.AppendUint64(slices.Concat(s.key[:], s.iv[:]), s.offset), nil
}

// UnmarshalBinary is the inverse of MarshalBinary.
func (s *Stream) UnmarshalBinary(b []byte) error {
	if len(b) != encodedLen {
		return fmt.Errorf("the state of an AES-CTR stream has %d bytes, not %d", len(b), encodedLen)
	}
	*s = Stream{key: [32]byte(b), iv: [blockLen]byte(b[ivAt:]), offset: binary.BigEndian.Uint64(b[offsetAt:])}
	return nil
}
