package resolver

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"iter"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"mmgate/gateway/internal/mtproto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	home      = netip.MustParseAddr("192.0.2.7")
	nextDoor  = netip.MustParseAddr("192.0.2.8")
	elsewhere = netip.MustParseAddr("198.51.100.1")
	kinds     = []Kind{Opening, Hello}
)

// secret returns the ith test secret. Negative ones are in no table.
func secret(i int) (s mtproto.Secret) {
	source := rand.NewPCG(uint64(i), 1)
	binary.BigEndian.PutUint64(s[:], source.Uint64())
	binary.BigEndian.PutUint64(s[8:], source.Uint64())
	return s
}

func secrets(n int) []mtproto.Secret {
	all := make([]mtproto.Secret, n)
	for i := range all {
		all[i] = secret(i)
	}
	return all
}

func withoutDomains(all []mtproto.Secret) iter.Seq2[mtproto.Secret, string] {
	return func(yield func(mtproto.Secret, string) bool) {
		for _, secret := range all {
			if !yield(secret, "") {
				return
			}
		}
	}
}

// inPrefix returns an address in the nth /24.
func inPrefix(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10 + byte(n>>16), byte(n >> 8), byte(n), 1})
}

func knownDC(dc int16) bool { return dc >= 1 && dc <= 5 }

func newResolver(tb testing.TB, opts Options, users int) *Resolver {
	tb.Helper()
	opts.KnownDC = knownDC
	r, err := New(opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(r.Close)
	r.Load(withoutDomains(secrets(users)))
	return r
}

func wantFound(tb testing.TB, res Result, want mtproto.Secret) {
	tb.Helper()
	if res.Verdict != Found || res.Secret != want {
		tb.Fatalf("verdict %d with secret %x after %d tries, want Found with %x", res.Verdict, res.Secret[:], res.Tried, want[:])
	}
}

func wantVerdict(tb testing.TB, res Result, want Verdict) {
	tb.Helper()
	if res.Verdict != want || res.Secret != (mtproto.Secret{}) {
		tb.Fatalf("verdict %d with secret %x after %d tries, want verdict %d and no secret", res.Verdict, res.Secret[:], res.Tried, want)
	}
}

func wantTried(tb testing.TB, res Result, most int) {
	tb.Helper()
	if res.Tried < 1 || res.Tried > most {
		tb.Fatalf("tried %d secrets, want 1 to %d", res.Tried, most)
	}
}

func TestRealClientsResolveOnEveryKernel(t *testing.T) {
	data, err := os.ReadFile("../mtproto/testdata/handshakes.json")
	if err != nil {
		t.Fatal(err)
	}
	var vectors []struct {
		Secret string
		First  string `json:"first_flight"`
	}
	if err := json.Unmarshal(data, &vectors); err != nil || len(vectors) == 0 {
		t.Fatalf("%d vectors, error %v", len(vectors), err)
	}
	var keys []mtproto.Secret
	var handshakes []Handshake
	for _, v := range vectors {
		key, mode, _, err := mtproto.ParseLinkSecret(v.Secret)
		first, hexErr := hex.DecodeString(v.First)
		if err != nil || hexErr != nil {
			t.Fatal(err, hexErr)
		}
		h := Handshake{Kind: Opening, Bytes: first[:mtproto.HeaderLen]}
		if mode == mtproto.TLS {
			h = Handshake{Kind: Hello, Bytes: first}
		}
		keys, handshakes = append(keys, key), append(handshakes, h)
	}
	for _, name := range Kernels() {
		t.Run(name, func(t *testing.T) {
			r := newResolver(t, Options{Kernel: name}, 0)
			r.Load(withoutDomains(slices.Concat(secrets(250), keys, secrets(270))))
			for i, h := range handshakes {
				wantFound(t, r.Find(t.Context(), h), keys[i])
			}
		})
	}
}

func TestEveryUserIsFoundAndNobodyElse(t *testing.T) {
	for _, users := range []int{0, 1, 3, 4, 15, 16, 17, 47, 48, 49, 64, 65, 383, 384, 385, 1000} {
		r := newResolver(t, Options{}, users)
		for _, kind := range kinds {
			for _, i := range []int{0, users / 2, users - 1} {
				if users > 0 {
					wantFound(t, r.Find(t.Context(), handshake(kind, secret(i), home)), secret(i))
				}
			}
			res := r.Find(t.Context(), handshake(kind, secret(-1), home))
			if wantVerdict(t, res, Stranger); res.Tried != users {
				t.Errorf("a stranger among %d users: tried %d", users, res.Tried)
			}
		}
	}
}

func TestAShortHandshakeIsAStranger(t *testing.T) {
	r := newResolver(t, Options{}, 600)
	r.Remember(home, secret(0))
	for _, kind := range kinds {
		for n := range mtproto.HeaderLen {
			h := handshake(kind, secret(0), home)
			h.Bytes = h.Bytes[:n]
			wantVerdict(t, r.Find(t.Context(), h), Stranger)
		}
	}
}

func TestBadOptionsAreNamedAndChangeNothing(t *testing.T) {
	r := newResolver(t, Options{Kernel: "portable"}, 1)
	for want, opts := range map[string]Options{
		`"turbo" is unknown: use auto, or one of`: {Kernel: "turbo"},
		"cannot keep -1 hints":                    {Hints: -1},
		"cannot keep 67108865 hints":              {Hints: maxHints + 1},
		"a queue of -1":                           {Queue: -1},
	} {
		if _, err := r.Prepare(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Prepare: error %v, want %q", err, want)
		}
		if _, err := New(opts); err == nil {
			t.Errorf("New accepts %+v", opts)
		}
	}
	if got := r.Stats().Kernel; got != "portable" {
		t.Errorf("the kernel became %s", got)
	}
}

func TestAReloadKeepsSecretsAndHints(t *testing.T) {
	r := newResolver(t, Options{Kernel: "portable", Hints: 1024}, 1000)
	r.Remember(home, secret(700))
	name := Kernels()[0]
	commit, err := r.Prepare(Options{Kernel: name, Hints: 8192})
	if err != nil {
		t.Fatal(err)
	}
	commit()
	if got, want := r.Stats(), (Stats{Kernel: name, Secrets: 1000, Hints: 2}); got != want {
		t.Errorf("stats %+v, want %+v", got, want)
	}
	wantFound(t, r.NewSearcher().Try(handshake(Hello, secret(700), home)), secret(700))
}
