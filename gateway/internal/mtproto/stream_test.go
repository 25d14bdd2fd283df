package mtproto

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"mmgate/gateway/internal/ctr"
)

func keystream(s ctr.Stream) (b [40]byte) {
	s.XOR(b[:], b[:])
	return b
}

func TestOpenUndoesDial(t *testing.T) {
	for _, framing := range []Framing{Abridged, Intermediate, Padded} {
		for _, dc := range []int16{1, -2, 203, -203, 10002, -10002} {
			var h Header
			sent := Dial(&h, framing, dc, &testSecret)
			if got, ok := Open(&h, testSecret); !ok || got != sent || got.DC != dc || got.Framing != framing {
				t.Errorf("%v, DC %d: opened %v as %v, DC %d", framing, dc, ok, got.Framing, got.DC)
			}
		}
	}
}

func TestFastModeGivesTheDCTheClientsKey(t *testing.T) {
	v := vectors(t, Secure)[0]
	client, _ := Open((*Header)(v.First), v.key)
	var h Header
	up := DialFast(&h, &client, 4)

	// The DC's side, which has no secret.
	fromUs, plain := ctr.New([32]byte(h[8:]), [16]byte(h[40:])), h
	fromUs.XOR(plain[:], plain[:])
	reversed := slices.Clone(h[8:56])
	slices.Reverse(reversed)
	toUs := ctr.New([32]byte(reversed), [16]byte(reversed[32:]))

	if string(plain[56:62]) != "\xdd\xdd\xdd\xdd\x04\x00" || keystream(fromUs) != keystream(up) || keystream(toUs) != keystream(client.Down) {
		t.Errorf("the DC reads %x, or derives other streams", plain[56:62])
	}
}

func TestOurOpeningsAreNeverTakenForAnotherProtocol(t *testing.T) {
	for range 5000 {
		var h Header
		Dial(&h, Abridged, 2, nil)
		if h[0] == 0xef || h[0] == 0x16 && h[1] == 3 {
			t.Fatalf("an opening starts with %x", h[:8])
		}
	}
	for _, start := range []string{"HEADxxxx", "POSTxxxx", "GET xxxx", "OPTIxxxx", "\xdd\xdd\xdd\xddxxxx", "\xee\xee\xee\xeexxxx", "\x16\x03\x01\x02xxxx", "xxxx"} {
		var h Header
		if copy(h[:], start); !forbiddenStart(&h) {
			t.Errorf("%q is allowed", start)
		}
	}
}

func dataRecord(body []byte) []byte {
	return append(append16([]byte{0x17, 3, 3}, len(body)), body...)
}

// stripInTwo reads wire as if TCP had cut it in one place.
func stripInTwo(wire []byte, cut int) (payload []byte, err error) {
	var r RecordReader
	for _, piece := range [][]byte{slices.Clone(wire[:cut]), slices.Clone(wire[cut:])} {
		n, err := r.Strip(piece)
		if payload = append(payload, piece[:n]...); err != nil {
			return payload, err
		}
	}
	return payload, nil
}

func TestRecordsCutAnywhere(t *testing.T) {
	long := bytes.Repeat([]byte{0x17}, 300)
	wire := slices.Concat([]byte(changeCipherSpec), dataRecord([]byte("a")), dataRecord(nil), dataRecord(long), []byte(changeCipherSpec), dataRecord([]byte("z")))
	for cut := range wire {
		if got, err := stripInTwo(wire, cut); err != nil || string(got) != "a"+string(long)+"z" {
			t.Fatalf("cut at %d: %q, %v", cut, got, err)
		}
	}
	if got, err := stripInTwo(dataRecord(make([]byte, MaxRecordIn)), 4); err != nil || len(got) != MaxRecordIn {
		t.Errorf("the largest record: %d bytes, %v", len(got), err)
	}
}

func TestOtherRecordsAreRefused(t *testing.T) {
	for _, wire := range []string{"\x15", "\x16", "\x17\x03\x01", "\x17\x03\x03\x41\x01", "\x14\x03\x03\x00\x02", "\x14\x03\x03\x00\x00"} {
		if _, err := stripInTwo([]byte(wire), 0); !errors.Is(err, ErrRecord) {
			t.Errorf("%x: %v", wire, err)
		}
	}
}

func FuzzRecords(f *testing.F) {
	f.Add([]byte(vectors(f, TLS)[0].Second), uint(9))
	f.Fuzz(func(t *testing.T, wire []byte, cut uint) {
		want, wantErr := stripInTwo(wire, 0)
		got, err := stripInTwo(wire, int(cut%uint(len(wire)+1)))
		if !bytes.Equal(got, want) || !errors.Is(err, wantErr) {
			t.Fatalf("whole: %x, %v; cut: %x, %v", want, wantErr, got, err)
		}
	})
}
