package relay

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// Framing cuts a stream into frames: a fixed prefix, a 16-bit big-endian length, and the body.
// A Codec on the same side sees the bodies alone, and must keep their length.
type Framing struct {
	Prefix [3]byte // not all zeros
}

const (
	frameHeaderLen = 5
	frameBodyMax   = 1 << 14
)

func (fr *Framing) header(bodyLen int) (h [frameHeaderLen]byte) {
	copy(h[:], fr.Prefix[:])
	binary.BigEndian.PutUint16(h[len(fr.Prefix):], uint16(bodyLen))
	return h
}

// readFramed reads up to want bytes as whole frames. The kernel scatters the bodies around the gaps
// for the headers, so nothing is copied again, which costs less than splicing each body behind its header.
// It also returns the number of bytes read.
func (l *Loop) readFramed(fd int, fr *Framing, want int) (b []byte, n int, errno unix.Errno) {
	if want <= frameBodyMax {
		n, errno = Recv(fd, l.scratch[frameHeaderLen:][:want])
	} else {
		l.scatter = l.scatter[:0]
		for at := frameHeaderLen; want > 0; at, want = at+frameHeaderLen+frameBodyMax, want-frameBodyMax {
			l.scatter = append(l.scatter, unix.Iovec{Base: &l.scratch[at], Len: uint64(min(want, frameBodyMax))})
		}
		n, errno = readv(fd, l.scatter)
	}
	end := 0
	for left := n; left > 0; left -= frameBodyMax {
		body := min(left, frameBodyMax)
		*(*[frameHeaderLen]byte)(l.scratch[end:]) = fr.header(body)
		end += frameHeaderLen + body
	}
	return l.scratch[:end], n, errno
}

// appendFrames is for bytes that have been read already.
func (fr *Framing) appendFrames(dst, b []byte) []byte {
	for body := range slices.Chunk(b, frameBodyMax) {
		header := fr.header(len(body))
		dst = append(append(dst, header[:]...), body...)
	}
	return dst
}

// recode applies c to each body of what readFramed returned.
func (fr *Framing) recode(frames []byte, c Codec) bool {
	for len(frames) > 0 {
		end := min(len(frames), frameHeaderLen+frameBodyMax)
		if _, ok := c.Recode(frames[frameHeaderLen:end]); !ok {
			return false
		}
		frames = frames[end:]
	}
	return true
}
