package webproxy

import (
	"errors"
	"io"
)

var (
	errCutBody  = errors.New("a batch did not arrive whole")
	errTooLarge = errors.New("a batch is too large")
)

// readBatch reads all of r, whose size may be unknown: -1. While memory is short it calls wait, until that fails.
// The caller frees the result.
func (n *session) readBatch(r io.Reader, size int64, wait func() error) (*buffer, error) {
	if size > maxUpBatch {
		return nil, errTooLarge
	}
	b, err := n.user.allocBatch(int(size), wait)
	for err == nil && int64(len(b.b)) != size {
		if len(b.room()) == 0 && len(b.b) < maxUpBatch {
			b, err = n.user.enlarge(b, wait)
			continue
		}
		room := b.room()
		if len(room) == 0 {
			room = make([]byte, 1) // only the end may follow
		}
		got, readErr := r.Read(room)
		if got > len(b.room()) {
			err = errTooLarge
			break
		}
		b.grow(got)
		n.hear()
		if readErr == io.EOF {
			break
		} else if readErr != nil {
			err = errCutBody
		}
	}
	if err != nil && b != nil {
		n.user.free(b)
	}
	return b, err
}

func (u *user) allocBatch(size int, wait func() error) (*buffer, error) {
	switch {
	case size < 0:
		return u.alloc(smallBuffer), nil
	case size <= smallBuffer:
		return u.alloc(size), nil
	}
	for {
		if b := u.tryAlloc(size); b != nil {
			return b, nil
		}
		if err := wait(); err != nil {
			return nil, err
		}
	}
}

// enlarge returns a larger copy of b, and frees b whether or not it fails.
func (u *user) enlarge(b *buffer, wait func() error) (*buffer, error) {
	defer u.free(b)
	larger, err := u.allocBatch(min(8*cap(b.b), maxUpBatch), wait)
	if err == nil {
		larger.b = append(larger.b, b.b...)
	}
	return larger, err
}
