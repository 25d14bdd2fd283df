package proxyhdr

import "encoding/binary"

// TLVUser is the type of the TLV that holds a user's name.
const TLVUser = 0xE0

// AppendTLV adds a short value to a v2 header that stands alone in its slice.
func AppendTLV(header []byte, kind byte, value []byte) []byte {
	header = binary.BigEndian.AppendUint16(append(header, kind), uint16(len(value))) //nolint:gosec // it is short
	header = append(header, value...)
	binary.BigEndian.PutUint16(header[v2LengthAt:], uint16(len(header)-v2FixedLen)) //nolint:gosec // likewise
	return header
}

// TLV returns the first value of a type in a v2 header that Parse has accepted, or nil.
func TLV(header []byte, kind byte) []byte {
	addresses, _ := blockLen(header[v2FamilyAt])
	for rest := header[min(v2FixedLen+addresses, len(header)):]; len(rest) >= tlvHeaderLen; {
		end := tlvHeaderLen + int(binary.BigEndian.Uint16(rest[1:]))
		if end > len(rest) {
			break
		}
		if rest[0] == kind {
			return rest[tlvHeaderLen:end]
		}
		rest = rest[end:]
	}
	return nil
}
