package mtproto

import (
	"encoding/binary"
	"fmt"
)

// MarshalBinary saves the reader's place, for a process of any release.
func (r RecordReader) MarshalBinary() ([]byte, error) {
	return binary.BigEndian.AppendUint16([]byte{r.have, r.kind}, r.left), nil
}

// UnmarshalBinary reverses MarshalBinary.
func (r *RecordReader) UnmarshalBinary(b []byte) error {
	if len(b) != 4 {
		return fmt.Errorf("a saved record reader has 4 bytes, not %d", len(b))
	}
	*r = RecordReader{have: b[0], kind: b[1], left: binary.BigEndian.Uint16(b[2:])}
	return nil
}
