package site

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"
)

func TestCorkedWritesArriveInOrderEvenWithoutUncork(t *testing.T) {
	ours, theirs := net.Pipe()
	defer ours.Close()
	c := &corkable{Conn: ours}
	var writes [][]byte
	for i, size := range []int{10, corkSize - 5, 20, corkSize + 1, 30, 40} {
		writes = append(writes, bytes.Repeat([]byte{byte(i)}, size))
	}
	go func() {
		c.cork(false)
		for _, b := range writes {
			_, _ = c.Write(b) // a failure shows at the reader
		}
	}()
	want := bytes.Join(writes, nil)
	got := make([]byte, len(want))
	theirs.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadFull(theirs, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the bytes differ, or %v", err)
	}
}
