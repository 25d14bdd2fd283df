package mask

import (
	cryptorand "crypto/rand"
	"math/rand/v2"

	"filippo.io/edwards25519"
	"filippo.io/edwards25519/field"
)

const (
	secretPoints = 256
	keyBatch     = 128 // keys that share one inversion and one fresh secret point
)

// keySource makes X25519 public keys whose private halves nobody needs.
//
// An onlooker can tell a true key from random bytes, since it is a point of the curve's
// prime-order subgroup. Making one in the usual way costs as much as the rest of a
// connection, but a sum of such points is one too. So the source walks through the
// subgroup, and each step is a sum of points from a secret table that changes with
// every step: no step is used twice, and the walk returns to a point no sooner than chance has it.
//
// The keys only have to look real. They are related, and must never protect anything.
type keySource struct {
	table [secretPoints]edwards25519.Point
	at    edwards25519.Point
	ready [keyBatch][32]byte
	left  int
}

func (s *keySource) seed() {
	setRandom(&s.at)
	for i := range s.table {
		setRandom(&s.table[i])
	}
}

func setRandom(p *edwards25519.Point) {
	var random [64]byte
	_, _ = cryptorand.Read(random[:]) // never fails
	var scalar edwards25519.Scalar
	_, _ = scalar.SetUniformBytes(random[:]) // fails only on another length
	p.ScalarBaseMult(&scalar)
}

// next returns a key that is valid until the next call.
func (s *keySource) next() *[32]byte {
	if s.left == 0 {
		s.refill()
	}
	s.left--
	return &s.ready[s.left]
}

func (s *keySource) step() {
	picks := rand.Uint32()
	a, b, c := &s.table[uint8(picks)], &s.table[uint8(picks>>8)], &s.table[uint8(picks>>16)]
	a.Add(a, b)
	s.at.Add(&s.at, a)
	s.at.Add(&s.at, c)
}

// refill converts a batch of points to u = (Z+Y)/(Z-Y), with Montgomery's trick of one inversion for all.
func (s *keySource) refill() {
	setRandom(&s.table[rand.IntN(secretPoints)])
	var scaled, divisors [keyBatch]field.Element // scaled[i] is Z+Y times all earlier divisors
	var product field.Element
	product.One()
	for i := range keyBatch {
		s.step()
		_, y, z, _ := s.at.ExtendedCoordinates()
		scaled[i].Multiply(scaled[i].Add(z, y), &product)
		product.Multiply(&product, divisors[i].Subtract(z, y))
	}
	inverse := product.Invert(&product)
	for i := keyBatch - 1; i >= 0; i-- {
		s.ready[i] = [32]byte(scaled[i].Multiply(&scaled[i], inverse).Bytes())
		inverse.Multiply(inverse, &divisors[i])
	}
	s.left = keyBatch
}
