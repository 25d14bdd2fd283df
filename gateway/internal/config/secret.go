package config

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
)

const redacted = "(hidden)"

// Secret is a 16-byte key that prints as "(hidden)". Convert it to [16]byte to use it.
type Secret [16]byte

// Format hides the key from every verb of package fmt.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText hides the key from logs and JSON.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// Hidden is a token. Convert it to string to use it.
type Hidden string

// Format hides the text from every verb of package fmt.
func (Hidden) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText hides the text from logs and JSON.
func (Hidden) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// parseSecret reads 32 hex digits. Its errors never repeat the text.
func parseSecret(text string) (Secret, error) {
	var s Secret
	digits := hex.EncodedLen(len(s))
	if len(text) == digits {
		if _, err := hex.Decode(s[:], []byte(text)); err != nil {
			return Secret{}, errors.New("must be 32 hex digits, but has other characters; make one with `openssl rand -hex 16`")
		}
		return s, nil
	}
	lower := strings.ToLower(text)
	if len(text) >= digits+2 && (strings.HasPrefix(lower, "dd") || strings.HasPrefix(lower, "ee")) {
		return s, fmt.Errorf("looks like the secret of a link; keep only the 32 hex digits after %q", lower[:2])
	}
	return s, fmt.Errorf("must be 32 hex digits, but has %d characters; make one with `openssl rand -hex 16`", len(text))
}
