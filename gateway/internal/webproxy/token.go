package webproxy

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"mmgate/gateway/internal/capability"
	"mmgate/gateway/internal/mtproto"
)

// credential is a capability or a token. Both travel as 43 characters of base64url.
type credential [32]byte

const credentialChars = 43

func (v *credential) encode() string { return base64.RawURLEncoding.EncodeToString(v[:]) }

func parseCredential(text string) (v credential, ok bool) {
	if len(text) != credentialChars {
		return v, false
	}
	n, err := base64.RawURLEncoding.Decode(v[:], []byte(text))
	return v, err == nil && n == len(v)
}

// A token is signed twice, so that it is recognised, and kept from the site, after its session has
// gone. The user's signature is checked by any edge that has the user, and this host's signature
// even once the user is removed. A token starts with the hint of the user's capability.
const (
	issuedAt  = 4
	randomAt  = issuedAt + 4
	userMACAt = randomAt + 8
	hostMACAt = userMACAt + 8

	bootstrapLifetime = 2 * time.Minute
)

// The labels under which the user's secret signs each kind of token.
const (
	bootstrapLabel = "mmgate web bootstrap"
	sessionLabel   = "mmgate web session"
)

// hostKey signs this host's tokens.
type hostKey [32]byte

// loadHostKey reads the key at path, or writes a new one there.
func loadHostKey(path string) (*hostKey, error) {
	key := new(hostKey)
	stored, err := os.ReadFile(path)
	switch {
	case err == nil && len(stored) == len(key):
		copy(key[:], stored)
		return key, nil
	case err == nil, errors.Is(err, fs.ErrNotExist): // a crash may have left it empty
		_, _ = rand.Read(key[:]) // never fails
		err = os.WriteFile(path, key[:], 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("keep the key of the WEB proxy's tokens: %w", err)
	}
	return key, nil
}

// bootstrap returns the token for a page. Nothing is stored for it.
func (k *hostKey) bootstrap(page credential, secret mtproto.Secret, now time.Time) credential {
	token := page
	binary.BigEndian.PutUint32(token[issuedAt:], uint32(now.Unix()))
	_, _ = rand.Read(token[randomAt:userMACAt]) // never fails
	return k.seal(token, secret, bootstrapLabel)
}

// session returns the token for which a bootstrap is traded. A repeated request gets the same one.
func (k *hostKey) session(bootstrap credential, secret mtproto.Secret) credential {
	return k.seal(bootstrap, secret, sessionLabel)
}

func (k *hostKey) seal(token credential, secret mtproto.Secret, label string) credential {
	copy(token[userMACAt:], token.userMAC(secret, label))
	mac := capability.Sign(k[:], token[:hostMACAt])
	copy(token[hostMACAt:], mac[:])
	return token
}

func (k *hostKey) signed(token *credential) bool {
	mac := capability.Sign(k[:], token[:hostMACAt])
	return hmac.Equal(token[hostMACAt:], mac[:len(token)-hostMACAt])
}

func (v *credential) userMAC(secret mtproto.Secret, label string) []byte {
	mac := capability.Sign(secret[:], append([]byte(label), v[:userMACAt]...))
	return mac[:hostMACAt-userMACAt]
}

// findToken returns the secret that has signed a token under label.
func (c *capabilities) findToken(token *credential, label string) (mtproto.Secret, bool) {
	return c.Search(token.hint(), func(secret mtproto.Secret) bool {
		return hmac.Equal(token[userMACAt:hostMACAt], token.userMAC(secret, label))
	})
}

func (v *credential) fresh(now time.Time) bool {
	issued := time.Unix(int64(binary.BigEndian.Uint32(v[issuedAt:])), 0)
	return now.Sub(issued).Abs() <= bootstrapLifetime
}
