package mtproto

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var (
	testSecret = Secret{1, 2, 3}
	testTime   = time.Unix(1_900_000_000, 0)
)

// splitRecords cuts a hello's message into records of the sizes that next gives.
func splitRecords(hello []byte, next func() int) (wire []byte) {
	for body := hello[RecordHeaderLen:]; len(body) > 0; {
		n := min(next(), len(body))
		wire, body = append(append16(append(wire, 0x16, 3, 1), n), body[:n]...), body[n:]
	}
	return wire
}

// sizedHello has nothing but zeros behind its session id, and so broken extensions.
func sizedHello(size int) ClientHello {
	h := make(ClientHello, size)
	copy(h, NewHello(testSecret, "", testTime)[:sessionIDEnd])
	binary.BigEndian.PutUint16(h[3:], uint16(size-5))
	binary.BigEndian.PutUint16(h[7:], uint16(size-9))
	h.Sign(testSecret, testTime)
	return h
}

func TestAHelloSplitOverRecordsIsRebuilt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	hellos := [][]byte{NewHello(testSecret, "example.org", testTime), sizedHello(1900), sizedHello(MaxHelloLen)}
	for _, v := range vectors(t, TLS) {
		hellos = append(hellos, v.First)
	}
	for _, want := range hellos {
		for _, most := range []int{30, 600, 5000} {
			wire := splitRecords(want, func() int { return 1 + random.IntN(most) })
			followed := append(slices.Clone(wire), changeCipherSpec...)
			wantVerdictAt(t, followed, len(wire), Hello)
			if got, n, err := JoinHello(nil, followed); err != nil || n != len(wire) || !bytes.Equal(got, want) {
				t.Fatalf("%d bytes in records of up to %d: took %d of %d, %v", len(want), most, n, len(wire), err)
			}
		}
	}
}

func TestTheSignatureAloneDecides(t *testing.T) {
	for _, h := range []ClientHello{NewHello(testSecret, "", testTime), NewHello(testSecret, "other.example", testTime), sizedHello(517)} {
		if stamp, ok := h.Verify(testSecret); !ok || int64(stamp) != testTime.Unix() || Classify(h, TLS) != Hello {
			t.Errorf("verified %v at %d", ok, stamp)
		}
	}
}

func TestOnlyTheClockCanBeChanged(t *testing.T) {
	h := NewHello(testSecret, "example.org", testTime)
	nonce := slices.Clone(h.Nonce())
	for i := range h {
		h[i] ^= 1
		_, ok := h.Verify(testSecret)
		if inClock := i >= RandomAt+stampAt && i < RandomEnd; ok != inClock || ok && !bytes.Equal(h.Nonce(), nonce) {
			t.Errorf("byte %d changed: verified %v", i, ok)
		}
		h[i] ^= 1
	}
}

func TestSignatureIsHMAC(t *testing.T) {
	message := sizedHello(700)
	mac := hmac.New(sha256.New, testSecret[:])
	mac.Write(slices.Concat([]byte("prefix"), message[:11], make([]byte, 32), message[43:]))
	if got := signature(testSecret, []byte("prefix"), message); !bytes.Equal(got[:], mac.Sum(nil)) {
		t.Errorf("got %x", got)
	}
}

func TestClassify(t *testing.T) {
	hello := string(sizedHello(517))
	noise := string(bytes.Repeat([]byte{0x9a, 0x01}, 32))
	for _, c := range []struct {
		name, wire string
		modes      Mode
		want       Flight
	}{
		{"short HTTP", "GET / HTTP/1.0\r\n\r\n", AllModes, Stranger},
		{"a method alone", "GET ", AllModes, Stranger},
		{"SSH", "SSH-2.0-x\r\n", AllModes, Stranger},
		{"an unknown method", "BREW /pot HTTP/1.1\r\n", AllModes, Stranger},
		{"one byte that is not TLS", "\x9a", TLS, Stranger},
		{"an opening where only TLS is served", noise, TLS, Stranger},
		{"an opening", noise, Secure, Opening},
		{"most of an opening", noise[:63], AllModes, NeedMore},
		{"an opening with a forbidden start", "\xef" + noise, AllModes, Opening},
		{"an opening that starts like HTTP", "GET " + noise, AllModes, Opening},
		{"an opening that starts like TLS", "\x16\x03\x01" + noise, AllModes, Opening},
		{"a hello where TLS is not served", hello, Classic, Stranger},
		{"a hello with no session id", hello[:43] + "\x00", AllModes, Stranger},
		{"a hello that is too long", string(sizedHello(MaxHelloLen + 1)[:9]), AllModes, Stranger},
		{"a record longer than its hello", "\x16\x03\x01\x02\x01" + hello[5:9], TLS, Stranger},
		{"an empty record", "\x16\x03\x01\x00\x00", AllModes, Stranger},
		{"an alert", "\x15\x03\x03\x00\x02\x02\x28", AllModes, Stranger},
		{"too many records", string(splitRecords(sizedHello(1900), func() int { return 1 })[:MaxHelloWire]), AllModes, Stranger},
	} {
		if got := Classify([]byte(c.wire), c.modes); got != c.want {
			t.Errorf("%s: %v, want %v", c.name, got, c.want)
		}
	}
}

func TestClockWindow(t *testing.T) {
	w := Window{Ahead: 20 * time.Minute, Behind: 10 * time.Minute}
	for off, want := range map[time.Duration]Clock{
		4 * time.Second: OnTime, 5 * time.Minute: OnTime, -5 * time.Minute: OnTime, w.Ahead: OnTime, -w.Behind: OnTime,
		w.Ahead + time.Second: Skewed, -w.Behind - time.Second: Skewed, time.Hour: Skewed, -time.Hour: Skewed,
	} {
		if got, skew := w.Check(uint32(testTime.Add(off).Unix()), testTime); got != want || skew != off {
			t.Errorf("%v off: verdict %d, skew %v", off, got, skew)
		}
	}
	if got, _ := w.Check(3600, testTime); got != Uptime {
		t.Errorf("an hour since boot: verdict %d", got)
	}
	stamp := uint32(testTime.Unix())
	before, _ := w.Check(stamp, w.Closes(stamp).Add(-time.Nanosecond))
	after, _ := w.Check(stamp, w.Closes(stamp))
	if before != OnTime || after != Skewed {
		t.Errorf("verdicts %d and %d around the close of the window", before, after)
	}
}

func FuzzFirstFlight(f *testing.F) {
	for _, v := range vectors(f, AllModes) {
		f.Add([]byte(v.First), uint8(v.mode))
	}
	f.Add(splitRecords(sizedHello(100), func() int { return 3 }), uint8(AllModes))
	f.Fuzz(func(t *testing.T, wire []byte, modes uint8) {
		hello, n, err := JoinHello(nil, wire)
		switch verdict := Classify(wire, Mode(modes)); {
		case verdict == Hello && err != nil,
			verdict == Opening && len(wire) < HeaderLen,
			verdict == NeedMore && len(wire) >= MaxHelloWire:
			t.Fatalf("%v for %d bytes, and JoinHello says %v", verdict, len(wire), err)
		}
		if err != nil {
			return
		}
		if len(hello) > MaxHelloLen || len(hello) != RecordHeaderLen+recordLen(hello) {
			t.Fatalf("a hello of %d bytes says it has %d", len(hello), recordLen(hello))
		}
		if _, _, err := JoinHello(nil, wire[:n-1]); !errors.Is(err, ErrShort) {
			t.Fatalf("one byte short: %v", err)
		}
		reply := AppendReply(nil, hello, testSecret, Shape{}.Fit(hello.Offer()), make([]byte, X25519ShareLen))
		if n, err := hello.VerifyReply(reply, testSecret); err != nil || n != len(reply) {
			t.Fatalf("our own reply: %v", err)
		}
	})
}
