package mask

import (
	"crypto/ecdh"
	"crypto/mlkem"
	"encoding/binary"
	"math"
	"testing"
	"time"

	"filippo.io/edwards25519"
	"filippo.io/edwards25519/field"

	"mmgate/gateway/internal/mtproto"
)

// inSubgroup is the test by which an onlooker tells an X25519 key from random bytes.
func inSubgroup(key []byte) bool {
	u, _ := new(field.Element).SetBytes(key)
	one := new(field.Element).One()
	y := new(field.Element).Subtract(u, one)
	y.Multiply(y, new(field.Element).Invert(new(field.Element).Add(u, one)))
	p, err := new(edwards25519.Point).SetBytes(y.Bytes())
	if err != nil || key[31] >= 0x80 {
		return false
	}
	unit, _ := new(edwards25519.Scalar).SetCanonicalBytes(one.Bytes())
	orderLessOne := new(edwards25519.Scalar).Negate(unit)
	times := new(edwards25519.Point).VarTimeDoubleScalarBaseMult(orderLessOne, p, new(edwards25519.Scalar))
	return times.Add(times, p).Equal(edwards25519.NewIdentityPoint()) == 1
}

func TestKeySharesAreTrueKeysAndNeverRepeat(t *testing.T) {
	t.Parallel()
	genuine, _ := ecdh.X25519().GenerateKey(nil)
	if !inSubgroup(genuine.PublicKey().Bytes()) || inSubgroup(append([]byte{2}, make([]byte, 31)...)) {
		t.Fatal("the test cannot tell a key from other bytes")
	}
	r, seen := NewReplier(), map[string]bool{}
	for i := range 3 * keyBatch {
		share := r.keyShare([]mtproto.Group{mtproto.X25519, mtproto.MLKEM}[i%2])
		key := share[len(share)-mtproto.X25519ShareLen:]
		if !inSubgroup(key) || seen[string(key)] {
			t.Fatalf("key %d is no key, or a repeat: %x", i, key)
		}
		seen[string(key)] = true
	}
}

// Of a ciphertext's 10-bit values, 257 have four chances in 3329 and the rest have three.
// Random bytes would put 25.1% of the values among those 257, and a true ciphertext puts 30.9%.
func TestCiphertextsHaveTheBiasOfTrueOnes(t *testing.T) {
	t.Parallel()
	var chances [1024]int
	for x := range mlkemQ {
		chances[int(math.Round(float64(x)*1024/mlkemQ))%1024]++
	}
	share := func(next func() []byte) float64 {
		const samples, values = 200, 768
		likely := 0
		for range samples {
			c := next()
			for i := range values {
				likely += chances[binary.LittleEndian.Uint16(c[i*10/8:])>>(i*10%8)&1023] - 3
			}
		}
		return float64(likely) / (samples * values)
	}
	key, _ := mlkem.GenerateKey768()
	r := NewReplier()
	want := share(func() []byte { _, c := key.EncapsulationKey().Encapsulate(); return c })
	got := share(func() []byte { return r.keyShare(mtproto.MLKEM) })
	if math.Abs(got-want) > 0.02 { // twelve standard deviations
		t.Errorf("%.3f of our values are likely ones, and %.3f of true ones", got, want)
	}
}

func TestFlightFollowsTheSuiteAndTheSignature(t *testing.T) {
	var s Site
	s.known.Store(&siteState{Status: Status{Shape: mtproto.Shape{Flight: 3000}}, measured: mtproto.AES128, ecdsa: true})
	seen := map[int]bool{}
	for range 300 {
		seen[s.Shape(mtproto.Offer{Suites: [3]mtproto.Suite{mtproto.AES256}}).Flight] = true
	}
	if len(seen) != 3 || !seen[3015] || !seen[3016] || !seen[3017] {
		t.Errorf("sizes %v", seen)
	}
}

func FuzzShapeOf(f *testing.F) {
	hello := mtproto.NewHello(mtproto.Secret{}, "", time.Now())
	f.Add(mtproto.AppendReply(nil, hello, mtproto.Secret{}, mtproto.Shape{Suite: mtproto.AES256, Group: mtproto.X25519, Flight: 9}, make([]byte, 32)))
	f.Fuzz(func(t *testing.T, flight []byte) {
		shape := shapeOf(flight).Fit(chrome)
		reply := mtproto.AppendReply(nil, hello, mtproto.Secret{}, shape, make([]byte, shape.Group.ShareLen()))
		if _, err := hello.VerifyReply(reply, mtproto.Secret{}); err != nil || len(reply) > mtproto.MaxReplyLen || shapeOf(reply) != shape {
			t.Fatalf("%+v gives %d bytes of shape %+v: %v", shape, len(reply), shapeOf(reply), err)
		}
	})
}

func BenchmarkReply(b *testing.B) {
	r, s := NewReplier(), newSite(settings{}, nil, nil)
	hello, out := mtproto.NewHello(mtproto.Secret{}, "", time.Now()), make([]byte, mtproto.MaxReplyLen)
	for b.ReportAllocs(); b.Loop(); {
		r.Append(out[:0], s, hello, mtproto.Secret{})
	}
}
