package mtproto

import (
	"encoding/base64"
	"net/url"
	"strings"
)

// pathMarker precedes the secret in a WEB link that has a path, so that an app which knows no paths refuses the link.
const pathMarker = 0x70

// Padded returns the secret behind dd, as the apps hold it when they pad their packets.
func (s Secret) Padded() []byte { return append([]byte{securePrefix}, s[:]...) }

// WebLink returns a tg://webproxy link. server is a host, which a path may follow.
func WebLink(server string, s Secret) string {
	secret := s.LinkSecret(Secure, "")
	if strings.Contains(server, "/") {
		secret = base64.RawURLEncoding.EncodeToString(append([]byte{pathMarker}, s.Padded()...))
	}
	return "tg://webproxy?server=" + url.QueryEscape(server) + "&secret=" + secret
}
