package mtproto

import (
	"bytes"
	"encoding/binary"
)

// Once Android has the whole ServerHello record, it reads the ChangeCipherSpec and the next record's
// header without waiting for them. So its handshake fails if a TCP segment ends at that record's end,
// or within unsafeLen bytes after it.
const unsafeLen = len(changeCipherSpec) + RecordHeaderLen

// serverHelloEnd returns the length of the reply's first record, if that is a handshake record.
func serverHelloEnd(reply []byte) (end int, ok bool) {
	if len(reply) < RecordHeaderLen || !bytes.HasPrefix(reply, []byte{recordHandshake, 3, 3}) {
		return 0, false
	}
	return RecordHeaderLen + int(binary.BigEndian.Uint16(reply[3:])), true
}

// ReplyNeedsMore reports whether the start of a reply is too short to be sent on safely. It is false
// from 65,552 bytes on.
func ReplyNeedsMore(start []byte) bool {
	end, ok := serverHelloEnd(start)
	return len(start) < RecordHeaderLen || ok && len(start) <= end+unsafeLen
}

// SafeCut returns where a segment should end in place of the offset cut, in a reply whose ServerHello
// record ends at helloEnd. That is cut itself, or up to 12 bytes sooner.
func SafeCut(cut, helloEnd int) int {
	if cut >= helloEnd && cut <= helloEnd+unsafeLen {
		return helloEnd - 1
	}
	return cut
}

// ReplyHead returns how many bytes of a reply must be sent apart from the rest, so that no segment of
// mss bytes ends where Android fails. For nearly every MSS that is 0, and the reply leaves in full
// segments, as a web server's does.
func ReplyHead(reply []byte, mss int) int {
	end, ok := serverHelloEnd(reply)
	if !ok || mss <= 0 || len(reply) <= end+unsafeLen || (end+unsafeLen)%mss > unsafeLen {
		return 0
	}
	return end - 1
}
