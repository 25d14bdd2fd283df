// Package customer serves each user a page on the gateway's own site, with their state, what is left and their links.
//
// The page's address ends in a token that is an HMAC under the user's secret. So nothing is stored for
// it, any edge can serve it, and a new secret revokes it. Start reading at Server.Serve.
package customer

import (
	"crypto/hmac"
	"encoding/base32"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"mmgate/gateway/internal/capability"
	"mmgate/gateway/internal/mtproto"
)

// EveryEdge stands for all of a fleet's edges in Settings.Edges.
const EveryEdge = "*"

// Settings are the [customer_page] table.
type Settings struct {
	URL   *url.URL // its path ends in a slash; nil turns the page off
	Edges []string // whose links are shown; if empty, the edge that serves the page
}

var pathSyntax = regexp.MustCompile(`^(/[A-Za-z0-9][\w-]*)+/$`)

// ParseURL reads the part of the address that all users share. It must have a path, since
// whatever looks like a token below it is kept from the site.
func ParseURL(text string) (*url.URL, error) {
	const example = `write it like "https://example.org/my"`
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/") + "/")
	switch {
	case err != nil || u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("is not an https address; " + example)
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("can have no user, query or fragment; " + example)
	case !pathSyntax.MatchString(u.EscapedPath()):
		return nil, errors.New("needs a path that your site does not use, of Latin letters, digits, - and _; " + example)
	}
	return u, nil
}

// Address returns the address of a user's page, or "" if the page is off.
func (s *Settings) Address(secret mtproto.Secret) string {
	if s.URL == nil {
		return ""
	}
	return s.URL.String() + tokenEncoding.EncodeToString(tokenOf(secret))
}

// Shows reports whether the operator has chosen an edge. self says that it is the one which serves the page.
func (s *Settings) Shows(edge string, self bool) bool {
	if len(s.Edges) == 0 {
		return self
	}
	return slices.Contains(s.Edges, EveryEdge) || slices.Contains(s.Edges, edge)
}

// A token is written without - and _, which chats take for punctuation or for markup.
const (
	tokenAlphabet = "abcdefghijklmnopqrstuvwxyz234567"
	tokenBytes    = 20
	tokenChars    = tokenBytes * 8 / 5
)

var tokenEncoding = base32.NewEncoding(tokenAlphabet)

// tokenOf must never change, since customers keep their addresses.
func tokenOf(secret mtproto.Secret) []byte {
	mac := capability.Sign(secret[:], []byte("mmgate customer page"))
	return mac[:tokenBytes]
}

func appendHint(hints []capability.Hint, secret mtproto.Secret) []capability.Hint {
	return append(hints, capability.Hint(tokenOf(secret)))
}

// find returns the secret whose token is text.
func (st *state) find(text string) (mtproto.Secret, bool) {
	if len(text) != tokenChars {
		return mtproto.Secret{}, false
	}
	token, err := tokenEncoding.DecodeString(text)
	if err != nil || len(token) != tokenBytes {
		return mtproto.Secret{}, false
	}
	return st.index.Search(capability.Hint(token), func(secret mtproto.Secret) bool { return hmac.Equal(tokenOf(secret), token) })
}
