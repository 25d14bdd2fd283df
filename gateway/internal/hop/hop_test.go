package hop

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
)

func TestParseWaitsForTheWholeOpening(t *testing.T) {
	v4, v6 := netip.MustParseAddrPort("192.0.2.7:4000"), netip.MustParseAddrPort("[2001:db8::7]:443")
	for _, want := range []Customer{{Addr: v4, Local: v4}, {Addr: v6, Local: v4, Name: "Иван\n", AdTag: [16]byte{15: 1}}} {
		var opening mtproto.Header
		mtproto.Dial(&opening, mtproto.Padded, -4, nil)
		header := want.AppendHeader(nil)
		wire := append(header, opening[:]...)
		for cut := range len(wire) {
			if _, _, _, err := Parse(wire[:cut]); !errors.Is(err, proxyhdr.ErrShort) {
				t.Fatalf("%d of %d bytes: %v", cut, len(wire), err)
			}
		}
		got, session, n, err := Parse(wire)
		if err != nil || got != want || n != len(header) || session.DC != -4 || session.Framing != mtproto.Padded {
			t.Errorf("got %+v, DC %d, %v, %d bytes, %v; want %+v", got, session.DC, session.Framing, n, err, want)
		}
		if _, _, _, err := Parse(append(new(Customer).AppendHeader(nil), opening[:]...)); !errors.Is(err, errOpening) {
			t.Errorf("a header with no address: %v", err)
		}
	}
}

func TestAProofFitsOneDirectionConnectionAndSecret(t *testing.T) {
	a, b := Secret{1}, Secret{2}
	proofs := map[string]bool{
		a.proof(innerLabel, []byte{1}): true, a.proof(farLabel, []byte{1}): true,
		a.proof(innerLabel, []byte{2}): true, b.proof(innerLabel, []byte{1}): true,
	}
	if len(proofs) != 4 {
		t.Errorf("only %d of 4 proofs differ", len(proofs))
	}
}

func TestEdgesAreBoundedAndForgotten(t *testing.T) {
	var edges Edges
	now, addr := time.Now(), netip.MustParseAddr("10.0.0.0")
	for range maxEdges + 1 {
		addr = addr.Next()
		edges.Add(addr, now)
	}
	if !edges.Has(addr.Prev(), now) || edges.Has(addr, now) {
		t.Errorf("want exactly the first %d remembered", maxEdges)
	}
	later := now.Add(rememberFor + time.Second)
	edges.Add(addr, later)
	if edges.Has(addr.Prev(), later) || !edges.Has(addr, later) {
		t.Error("the old addresses did not make room")
	}
}
