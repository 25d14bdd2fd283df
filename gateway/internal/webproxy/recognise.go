package webproxy

import (
	"net/http"
	"strings"
)

// holdsCredential reports whether a true capability or token is anywhere in a request's target or
// headers. Such a request must not reach the site, whose logs would keep it.
func (st *state) holdsCredential(r *http.Request) bool {
	if st.inText(r.RequestURI) {
		return true
	}
	for _, values := range r.Header {
		for _, value := range values {
			if st.inText(value) {
				return true
			}
		}
	}
	return false
}

// inText tries each word of base64url that has the right length. A word may follow an escape such
// as %3D, as in an address within an address.
func (st *state) inText(text string) bool {
	if len(text) < credentialChars {
		return false
	}
	for word := range strings.FieldsFuncSeq(text, endsWord) {
		const escapedTwice = len("253D")
		if extra := len(word) - credentialChars; extra >= 0 && extra <= escapedTwice {
			if v, ok := parseCredential(word[extra:]); ok && st.recognises(&v) {
				return true
			}
		}
	}
	return false
}

func endsWord(c rune) bool {
	return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' && c != '_'
}

func (st *state) recognises(v *credential) bool {
	_, isCapability := st.capabilities.find(v)
	_, isBootstrap := st.capabilities.findToken(v, bootstrapLabel)
	_, isSession := st.capabilities.findToken(v, sessionLabel)
	return isCapability || isBootstrap || isSession || st.key.signed(v)
}
