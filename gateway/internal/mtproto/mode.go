package mtproto

import (
	"fmt"
	"strings"
)

// Mode is the way a client disguises its connection. Modes are bits, so a Mode is also a set of them.
type Mode uint8

// The modes, and the set of those that a client speaks on a TCP connection of its own.
const (
	Classic Mode = 1 << iota // a bare secret
	Secure                   // dd: padded packets
	TLS                      // ee: inside FakeTLS records
	Web                      // a stream of the WEB proxy

	AllModes = Classic | Secure | TLS
)

var modeNames = [...]string{"classic", "secure", "tls", "web"}

// ParseModes returns the set of the named modes.
func ParseModes(names ...string) (Mode, error) {
	var set Mode
	for _, name := range names {
		switch name {
		case "classic":
			set |= Classic
		case "secure":
			set |= Secure
		case "tls":
			set |= TLS
		case "web":
			set |= Web
		default:
			return 0, fmt.Errorf("unknown mode %q: use tls, web, secure or classic", name)
		}
	}
	return set, nil
}

// Has reports whether the set holds any of other.
func (m Mode) Has(other Mode) bool { return m&other != 0 }

// Names lists the modes in the set.
func (m Mode) Names() []string {
	var names []string
	for i, name := range modeNames {
		if m.Has(1 << i) {
			names = append(names, name)
		}
	}
	return names
}

func (m Mode) String() string { return strings.Join(m.Names(), ",") }

// Framing is the way packets are delimited inside obfuscated2. Its value is the
// byte that the opening's tag repeats four times.
type Framing uint8

// The framings.
const (
	Abridged     Framing = 0xef
	Intermediate Framing = 0xee
	Padded       Framing = 0xdd
)

// Mode returns the mode of a client that opens with this framing outside FakeTLS.
func (f Framing) Mode() Mode {
	if f == Padded {
		return Secure
	}
	return Classic
}

func (f Framing) String() string {
	switch f {
	case Abridged:
		return "abridged"
	case Intermediate:
		return "intermediate"
	case Padded:
		return "padded"
	}
	return "unknown"
}
