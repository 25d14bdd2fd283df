package recrypt

import (
	"bytes"
	"testing"

	"mmgate/gateway/internal/ctr"
)

func TestRecordsCutAnywhereComeOutUnderTheOtherKey(t *testing.T) {
	from, to := ctr.New([32]byte{1}, [16]byte{2}), ctr.New([32]byte{3}, [16]byte{4})
	under := func(s ctr.Stream) []byte {
		b := []byte("twenty bytes of text")
		s.XOR(b, b)
		return b
	}
	sent := under(from)
	wire := bytes.Join([][]byte{{0x17, 3, 3, 0, 7}, sent[:7], {0x17, 3, 3, 0, 13}, sent[7:]}, nil)
	for cut := range wire {
		c, b := Codec{From: from, To: to, InRecords: true}, bytes.Clone(wire)
		first, _ := c.Recode(b[:cut:cut])
		second, _ := c.Recode(b[cut:])
		if got := append(first, second...); !bytes.Equal(got, under(to)) {
			t.Fatalf("cut at %d: got % x", cut, got)
		}
	}
}

func TestAnAlertRecordIsRefused(t *testing.T) {
	c := Codec{InRecords: true}
	if _, ok := c.Recode([]byte{0x15, 3, 3, 0, 2, 1, 0}); ok {
		t.Error("an alert passed for data")
	}
}
