package mtproto

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
)

// Secret is a user's key. One key serves every mode. It prints as
// "[secret]"; only Hex and the link functions reveal it.
type Secret [16]byte

const (
	secretLen = len(Secret{})
	redacted  = "[secret]"

	securePrefix = 0xdd
	tlsPrefix    = 0xee
)

// maxDomainLen is the longest domain in a link that every client accepts.
const maxDomainLen = 182

// NewSecret draws a random secret.
func NewSecret() (s Secret) {
	_, _ = rand.Read(s[:]) // never fails
	return s
}

// Hex returns the secret as 32 hex digits.
func (s Secret) Hex() string { return hex.EncodeToString(s[:]) }

// String hides the secret.
func (Secret) String() string { return redacted }

// GoString hides the secret from %#v.
func (Secret) GoString() string { return redacted }

// LogValue hides the secret from slog.
func (Secret) LogValue() slog.Value { return slog.StringValue(redacted) }

// ParseSecret reads exactly 32 hex digits. Its errors never quote the text.
func ParseSecret(text string) (Secret, error) {
	const fix = "make one with: openssl rand -hex 16"
	var s Secret
	if len(text) != 2*secretLen {
		return s, fmt.Errorf("a secret is 32 hex digits, and this has %d characters; %s", len([]rune(text)), fix)
	}
	if _, err := hex.Decode(s[:], []byte(text)); err != nil {
		return Secret{}, errors.New("a secret is 32 hex digits, and this has other characters; " + fix)
	}
	return s, nil
}

// ParseLinkSecret reads a secret in any form that a link carries: bare, behind
// dd, or between ee and a domain; in hex or in either base64.
func ParseLinkSecret(text string) (s Secret, mode Mode, domain string, err error) {
	isHex := strings.Trim(text, "0123456789abcdefABCDEF") == ""
	// The length decides first, since a bare secret may itself begin with dd or ee.
	switch b := decodeLinkSecret(text); {
	case len(b) == secretLen:
		return Secret(b), Classic, "", nil
	case len(b) == 1+secretLen && b[0] == securePrefix:
		return Secret(b[1:]), Secure, "", nil
	case len(b) >= 1+secretLen && b[0] == tlsPrefix:
		return Secret(b[1:]), TLS, string(b[1+secretLen:]), nil
	case !isHex && len(b) == 1+secretLen && b[0] == pathMarker, // in hex, that would be a secret with two stray digits
		len(b) == 2+secretLen && b[0] == pathMarker && b[1] == securePrefix:
		return Secret(b[len(b)-secretLen:]), Web, "", nil
	}
	return s, 0, "", errors.New("a secret is 32 hex digits: alone, after dd, or between ee and a domain")
}

func decodeLinkSecret(text string) []byte {
	b, err := hex.DecodeString(text)
	if err == nil {
		return b
	}
	if errors.Is(err, hex.ErrLength) {
		return nil // hex that has lost a digit must not pass for base64
	}
	for _, enc := range []*base64.Encoding{base64.RawURLEncoding, base64.RawStdEncoding} {
		if b, err := enc.DecodeString(strings.TrimRight(text, "=")); err == nil {
			return b
		}
	}
	return nil
}

// LinkSecret returns the secret as a link carries it. Only mode TLS uses domain.
func (s Secret) LinkSecret(mode Mode, domain string) string {
	switch mode {
	case Secure:
		return "dd" + s.Hex()
	case TLS:
		return "ee" + s.Hex() + hex.EncodeToString([]byte(domain))
	default:
		return s.Hex()
	}
}

// Link is what a client needs to use a proxy.
type Link struct {
	Host   string // a name or a bare address
	Port   int
	Secret Secret
	Mode   Mode
	Domain string
}

// URL returns the link as tg://proxy?….
func (l Link) URL() string {
	// A query may hold colons, and an IPv6 address reads better with them.
	host := strings.ReplaceAll(url.QueryEscape(strings.Trim(l.Host, "[]")), "%3A", ":")
	return fmt.Sprintf("tg://proxy?server=%s&port=%d&secret=%s", host, l.Port, l.Secret.LinkSecret(l.Mode, l.Domain))
}
