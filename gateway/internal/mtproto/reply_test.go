package mtproto

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"testing"
)

func TestReplyByteForByte(t *testing.T) {
	hello := NewHello(testSecret, "example.org", testTime)
	for _, c := range []struct {
		shape                Shape
		start, before, after string // in hex: up to the random, and around the share
	}{
		{Shape{AES128, X25519, true, 1}, "160303007a020000760303", "130100002e00330024001d0020", "002b00020304" + "140303000101" + "1703030001"},
		{Shape{AES256, MLKEM, false, MaxFlight}, "16030304ba020004b60303", "130200046e002b000203040033046411ec0460", "140303000101" + "1703032800"},
	} {
		share := bytes.Repeat([]byte{0xaa}, c.shape.Group.ShareLen())
		reply := AppendReply([]byte("kept"), hello, testSecret, c.shape, share)[4:]
		want := c.start + hex.EncodeToString(reply[11:43]) + "20" + hex.EncodeToString(hello[sessionIDAt:sessionIDEnd]) + c.before + hex.EncodeToString(share) + c.after
		if got := hex.EncodeToString(reply[:len(reply)-c.shape.Flight]); got != want || len(reply) > MaxReplyLen {
			t.Errorf("%+v:\n got %s\nwant %s", c.shape, got, want)
		}
		if n, err := hello.VerifyReply(reply, testSecret); err != nil || n != len(reply) {
			t.Errorf("%+v: %d of %d bytes, %v", c.shape, n, len(reply), err)
		}
	}
}

func TestVerifyReplyWaitsForAllAndRefusesAnyChange(t *testing.T) {
	hello := NewHello(testSecret, "", testTime)
	reply := AppendReply(nil, hello, testSecret, Shape{AES128, X25519, true, 50}, make([]byte, X25519ShareLen))
	for i := range reply {
		if _, err := hello.VerifyReply(reply[:i], testSecret); !errors.Is(err, ErrShort) {
			t.Errorf("cut at %d: %v", i, err)
		}
		changed := slices.Clone(reply)
		changed[i] ^= 1
		if _, err := hello.VerifyReply(changed, testSecret); err == nil {
			t.Errorf("byte %d changed, and it passes", i)
		}
	}
	if _, err := hello.VerifyReply([]byte("H"), testSecret); !errors.Is(err, ErrReply) {
		t.Errorf("a web server's answer: %v", err)
	}
}

func TestFitKeepsToWhatTheClientOffersAndAccepts(t *testing.T) {
	safari, chrome := Offer{Suites: [3]Suite{AES256, ChaCha20, AES128}}, Offer{[3]Suite{AES128, AES256}, true}
	for _, c := range []struct {
		site  Shape
		offer Offer
		want  Shape
	}{
		{Shape{0, MLKEM, true, 3000}, safari, Shape{AES256, X25519, true, 3000}},
		{Shape{AES256, MLKEM, false, 20_000}, chrome, Shape{AES256, MLKEM, false, MaxFlight}},
		{Shape{ChaCha20, X25519, false, 0}, chrome, Shape{AES128, X25519, false, 1}},
		{Shape{AES256, 0x17, false, 9}, Offer{}, Shape{AES128, X25519, false, 9}},
	} {
		if got := c.site.Fit(c.offer); got != c.want {
			t.Errorf("%+v for %+v: %+v", c.site, c.offer, got)
		}
	}
}

func TestHandshakesNeedNoAllocs(t *testing.T) {
	v := vectors(t, TLS)[0]
	wire, scratch := splitRecords(v.First, func() int { return 500 }), make([]byte, MaxHelloLen)
	out, share := make([]byte, MaxReplyLen), make([]byte, MLKEMShareLen)
	allocs := testing.AllocsPerRun(20, func() {
		hello, _, _ := JoinHello(scratch, wire)
		if _, ok := hello.Verify(v.key); !ok || Classify(wire, AllModes) != Hello {
			t.Fatal("refused")
		}
		AppendReply(out[:0], hello, v.key, Shape{Group: MLKEM, Flight: 3000}.Fit(hello.Offer()), share)
		var h Header
		Dial(&h, Padded, 2, &v.key)
		s, _ := Open(&h, v.key)
		DialFast(&h, &s, 2)
	})
	// Without AES instructions the cipher itself allocates.
	var s Session
	if cipher := testing.AllocsPerRun(20, func() { s.Up.XOR(share, share) }); cipher == 0 && allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func FuzzVerifyReply(f *testing.F) {
	v := vectors(f, TLS)[0]
	f.Add([]byte(v.Reply))
	f.Fuzz(func(t *testing.T, reply []byte) {
		if n, err := ClientHello(v.First).VerifyReply(reply, v.key); err == nil && !bytes.Equal(reply[:n], v.Reply) {
			t.Fatal("a forged reply passes")
		}
	})
}
