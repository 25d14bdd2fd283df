package exchange

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"mmgate/gateway/internal/mtproto"
)

var (
	linkParameter = regexp.MustCompile(`(?i)(?:[?&;]|\\u0026)secret=([\w%+/-]+)`)
	rounded       = regexp.MustCompile(`(?i)\A(\d([.,]\d+)?e\+\d+|\d{1,31}|\d{15}0{17})\z`)
	hexSecret     = regexp.MustCompile(`[[:xdigit:]]{32}`)
	// Base64 of a secret after dd or ee, or of a bare one with its padding.
	base64Secret = regexp.MustCompile(`\A(?:(?:3[Q-Za-f]|7[g-v])[\w+/-]{21,}=*|[\w+/-]{22}==)\z`)
	secretLike   = regexp.MustCompile(`[[:xdigit:]]{20,}|(?i:secret=)\S+`)
)

// holdsSecret reports whether a value has a secret or a link in it.
func holdsSecret(text string) bool {
	const shortest = 22 // 16 bytes in base64
	return len(text) >= shortest && (hexSecret.MatchString(text) || linkParameter.MatchString(text) || base64Secret.MatchString(text))
}

// quote shows a value in a message. A secret in the wrong column stays hidden.
func quote(text string) string {
	if base64Secret.MatchString(text) {
		text = "[secret]"
	}
	return fmt.Sprintf("%.40q", secretLike.ReplaceAllString(text, "[secret]"))
}

// bareHex drops what keeps a spreadsheet from taking digits for a number: ' before them, or ="" around.
func bareHex(text string) string { return strings.Trim(text, `='"`) }

// readSecret reads a secret, or any number of links that share one. A row may give it in several columns.
func readSecret(_ *importer, e *Entry, c cell) error {
	texts := []string{bareHex(c.text)}
	if links := linkParameter.FindAllStringSubmatch(c.text, -1); links != nil {
		texts = nil
		for _, link := range links {
			text, _ := url.PathUnescape(link[1]) // a bad escape leaves "", which is refused
			texts = append(texts, text)
		}
	}
	for _, text := range texts {
		// An export marks its digits as text, and then zeros at the end are real.
		if rounded.MatchString(text) && (len(text) != 32 || text == c.text && !c.verbatim) {
			return errors.New("a spreadsheet has taken it for a number and dropped digits; " +
				"format the column as text, or put ' before the secret, and paste it again")
		}
		secret, _, _, err := mtproto.ParseLinkSecret(text)
		switch {
		case err != nil:
			return err
		case secret == mtproto.Secret{}:
			return errors.New(`it is all zeros, which anyone can guess; write another, or "auto" to draw one`)
		case e.HasSecret() && secret != e.User.Secret:
			return errors.New("the row has two different secrets; correct one, or leave its column out with --skip-column")
		}
		e.User.Secret = secret
		e.Given |= Secret
	}
	return nil
}
