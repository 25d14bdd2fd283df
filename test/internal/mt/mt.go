// Package mt speaks the MTProto proxy protocols for tests: obfuscated2, FakeTLS
// and the three framings, as a client and as the server inside the fakes.
//
// It shares no code with the gateway, so that a misreading of the protocol in
// one shows up against the other.
package mt

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"
)

// A Mode is one of the three kinds of proxy link.
type Mode int

// The modes, with the names that the config file gives them.
const (
	TLS Mode = iota
	Secure
	Classic
)

func (m Mode) String() string { return [...]string{"tls", "secure", "classic"}[m] }

// A Framing says how packets are delimited. Its value is the byte of its tag.
type Framing byte

// The framings.
const (
	Abridged     Framing = 0xef
	Intermediate Framing = 0xee
	Padded       Framing = 0xdd
)

// Modes and Framings list them all, for table tests.
var (
	Modes    = []Mode{TLS, Secure, Classic}
	Framings = []Framing{Abridged, Intermediate, Padded}
)

func (f Framing) String() string {
	return map[Framing]string{Abridged: "abridged", Intermediate: "intermediate", Padded: "padded"}[f]
}

// Domain is the server name of a hello, unless Options has another.
const Domain = "example.org"

// Options describe a client. With only a Secret it is a FakeTLS client of DC 2.
type Options struct {
	Secret   string // 32 hex digits; empty when talking to a DC
	Mode     Mode
	Framing  Framing // default: abridged for Classic, else padded
	DC       int     // default 2
	Coalesce bool    // hold the obfuscated2 header back for the first write, as the apps do

	// Pieces are the sizes of the writes that carry the first flight, each
	// followed by a short pause. The rest goes in one write.
	Pieces []int

	// The fields below are for FakeTLS.
	Domain           string
	NoSNI            bool
	BrokenExtensions bool
	HelloSize        int       // default 517; from 1,600 it has an ML-KEM share
	HelloRecords     int       // TLS records that the hello is split over
	Time             time.Time // default now; time.Unix(n, 0) for an uptime
	RecordSize       int       // largest record sent afterwards; default 16,384
	LongRecords      bool      // take records that are too long for TLS, as mtprotoproxy's are
	InnerSecret      string    // of the obfuscated2 header; default Secret
}

// Secret returns the same 32 hex digits for the same name or number.
func Secret(of any) string {
	sum := sha256.Sum256(fmt.Append(nil, "test secret ", of))
	return hex.EncodeToString(sum[:16])
}

// LinkSecret returns the secret as a tg://proxy link has it.
func (m Mode) LinkSecret(secret string) string {
	return [...]string{"ee" + secret + hex.EncodeToString([]byte(Domain)), "dd" + secret, secret}[m]
}

// ParseLinkSecret is the reverse of LinkSecret.
func ParseLinkSecret(text string) (Options, error) {
	raw, err := hex.DecodeString(text)
	switch {
	case err != nil:
		return Options{}, fmt.Errorf("link secret: %w", err)
	case len(raw) == 16:
		return Options{Mode: Classic, Secret: text}, nil
	case len(raw) == 17 && raw[0] == 0xdd:
		return Options{Mode: Secure, Secret: text[2:]}, nil
	case len(raw) > 17 && raw[0] == 0xee:
		return Options{Mode: TLS, Secret: text[2:34], Domain: string(raw[17:])}, nil
	}
	return Options{}, fmt.Errorf("link secret %q has none of the three forms", text)
}

func decodeSecret(secret string) []byte {
	key, err := hex.DecodeString(secret)
	if err != nil || len(key) != 16 && len(key) != 0 {
		panic(fmt.Sprintf("mt: secret %q is not 32 hex digits", secret))
	}
	return key
}
