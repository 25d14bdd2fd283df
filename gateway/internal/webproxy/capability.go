package webproxy

import (
	"crypto/hmac"

	"mmgate/gateway/internal/capability"
	"mmgate/gateway/internal/mtproto"
)

// capabilities finds users by the capability in the page's address. A user has two, since the app
// may hold the secret with dd or without.
type capabilities struct {
	*capability.Index
	message []byte // that is signed
}

func newCapabilities(s *Settings) *capabilities {
	message := "tdesktop-web-proxy-bridge-v1\n" + s.Host
	if s.Path != "" {
		message = "tdesktop-web-proxy-bridge-v2\n" + s.Host + "\n" + s.Path
	}
	c := &capabilities{message: []byte(message)}
	c.Index = capability.NewIndex(func(hints []capability.Hint, secret mtproto.Secret) []capability.Hint {
		both := c.of(secret)
		return append(hints, both[0].hint(), both[1].hint())
	})
	return c
}

func (c *capabilities) of(secret mtproto.Secret) [2]credential {
	return [2]credential{capability.Sign(secret[:], c.message), capability.Sign(secret.Padded(), c.message)}
}

func (v *credential) hint() capability.Hint { return capability.Hint(v[:]) }

// find returns the secret whose capability is v.
func (c *capabilities) find(v *credential) (mtproto.Secret, bool) {
	return c.Search(v.hint(), func(secret mtproto.Secret) bool {
		both := c.of(secret)
		return hmac.Equal(both[0][:], v[:]) || hmac.Equal(both[1][:], v[:])
	})
}
