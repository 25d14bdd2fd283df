package mtproto

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"
)

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.DecodeString(string(text))
	return err
}

// vector is a real client's handshake, recorded on the wire.
type vector struct {
	Client, Secret, Domain, Framing string
	DC                              int16
	Time                            int64    `json:"unix_time"`
	First                           hexBytes `json:"first_flight"`
	Reply                           hexBytes `json:"server_reply"`
	Second                          hexBytes `json:"second_flight"`

	key  Secret
	mode Mode
}

func vectors(t testing.TB, modes Mode) []vector {
	t.Helper()
	data, err := os.ReadFile("testdata/handshakes.json")
	if err != nil {
		t.Fatal(err)
	}
	var all, picked []vector
	if err := json.Unmarshal(data, &all); err != nil {
		t.Fatal(err)
	}
	for _, v := range all {
		var domain string
		if v.key, v.mode, domain, err = ParseLinkSecret(v.Secret); err != nil || domain != v.Domain {
			t.Fatalf("secret %s: domain %q, error %v", v.Secret, domain, err)
		}
		if modes.Has(v.mode) {
			picked = append(picked, v)
		}
	}
	if len(picked) == 0 {
		t.Fatalf("no vector of mode %v", modes)
	}
	return picked
}

func TestRealClientsResolve(t *testing.T) {
	for i, v := range vectors(t, AllModes) {
		t.Run(fmt.Sprint(i, v.Client, v.mode), func(t *testing.T) {
			if got := v.key.LinkSecret(v.mode, v.Domain); got != v.Secret {
				t.Errorf("link secret %s, want %s", got, v.Secret)
			}
			opening, whole, verdict := []byte(v.First), HeaderLen, Opening
			if v.mode == TLS {
				opening, whole, verdict = throughFakeTLS(t, v), len(v.First), Hello
			}
			wantVerdictAt(t, v.First, whole, verdict)
			s, ok := Open((*Header)(opening), v.key)
			if !ok || s.DC != v.DC || s.Framing.String() != v.Framing {
				t.Fatalf("opened %v: DC %d, %v; want DC %d, %s", ok, s.DC, s.Framing, v.DC, v.Framing)
			}
			if frame := opening[HeaderLen:]; len(frame) > 0 {
				s.Up.XOR(frame, frame)
				if !bytes.Contains(frame, []byte{0xf1, 0x8e, 0x7e, 0xbe}) {
					t.Errorf("no req_pq_multi in the first frame: %x", frame)
				}
			}
			if _, ok := Open((*Header)(opening), Secret{1}); ok {
				t.Error("a wrong secret opens it too")
			}
		})
	}
}

// wantVerdictAt checks that wire needs more until it is whole bytes long.
func wantVerdictAt(t *testing.T, wire []byte, whole int, verdict Flight) {
	t.Helper()
	for n := range len(wire) + 1 {
		want := verdict
		if n < whole {
			want = NeedMore
		}
		if got := Classify(wire[:n], AllModes); got != want {
			t.Fatalf("at %d of %d bytes: %v, want %v", n, whole, got, want)
		}
	}
}

// throughFakeTLS checks the outer handshake and returns the stream inside it.
func throughFakeTLS(t *testing.T, v vector) []byte {
	t.Helper()
	hello, n, err := JoinHello(nil, v.First)
	if err != nil || n != len(v.First) {
		t.Fatalf("joined %d of %d bytes: %v", n, len(v.First), err)
	}
	stamp, ok := hello.Verify(v.key)
	if clock, skew := (Window{2 * time.Second, 2 * time.Second}).Check(stamp, time.Unix(v.Time, 0)); !ok || clock != OnTime {
		t.Fatalf("verified %v, %v off", ok, skew)
	}
	if _, ok := hello.Verify(Secret{1}); ok {
		t.Error("a wrong secret verifies too")
	}
	if got, want := hello.Offer(), (Offer{[3]Suite{AES128, AES256, ChaCha20}, true}); got != want {
		t.Errorf("offer %x, want %x", got.Suites, want.Suites)
	}
	if n, err := hello.VerifyReply(v.Reply, v.key); err != nil || n != len(v.Reply) {
		t.Errorf("mtprotoproxy's reply: %d of %d bytes, %v", n, len(v.Reply), err)
	}
	var records RecordReader
	if n, err = records.Strip(v.Second); err != nil {
		t.Fatal(err)
	}
	return v.Second[:n]
}
