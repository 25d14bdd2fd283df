package customer

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// nearToken matches a token that may be mistyped or cut short.
var nearToken = regexp.MustCompile(`[A-Za-z0-9]{12,}`)

func blank(word string) string { return strings.Repeat("x", len(word)) }

// redact returns r as the site may see it, whose logs would keep an address. It blanks a true token
// wherever it stands. Below the page's path it blanks wrong ones too, since they may be one letter
// from a true one, or be true at an edge that has the user. Any other request is returned as it is.
func (st *state) redact(r *http.Request) *http.Request {
	clean := r
	edit := func() *http.Request {
		if clean == r {
			clean = r.Clone(r.Context())
		}
		return clean
	}
	if path := st.blankTrue(st.blankBelowPath(r.URL.Path)); path != r.URL.Path {
		edit().URL.Path, edit().URL.RawPath = path, ""
	}
	if query := st.blankTrue(r.URL.RawQuery); query != r.URL.RawQuery {
		edit().URL.RawQuery = query
	}
	for name, values := range r.Header {
		for i, value := range values {
			text := value
			if name == "Referer" { // as when the site's 404 page loads its icon
				text = st.blankReferer(text)
			}
			if text = st.blankTrue(text); text != value {
				edit().Header[name][i] = text
			}
		}
	}
	if clean != r {
		clean.RequestURI = clean.URL.RequestURI()
	}
	return clean
}

func (st *state) blankBelowPath(path string) string {
	if rest, below := strings.CutPrefix(path, st.URL.Path); below {
		return st.URL.Path + nearToken.ReplaceAllStringFunc(rest, blank)
	}
	return path
}

func (st *state) blankReferer(referer string) string {
	u, err := url.Parse(referer)
	if err != nil || !strings.HasPrefix(u.Path, st.URL.Path) {
		return referer
	}
	u.Path, u.RawPath = st.blankBelowPath(u.Path), ""
	return u.String()
}

// blankTrue tries both ends of each word, since a token may follow an escape such as %2f.
func (st *state) blankTrue(text string) string {
	endsWord := func(c rune) bool { return (c < 'a' || c > 'z') && (c < '2' || c > '7') }
	for word := range strings.FieldsFuncSeq(text, endsWord) {
		if len(word) < tokenChars {
			continue
		}
		for _, token := range []string{word[:tokenChars], word[len(word)-tokenChars:]} {
			if _, found := st.find(token); found {
				text = strings.ReplaceAll(text, token, blank(token))
			}
		}
	}
	return text
}
