package exchange

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
)

// Fields is a set of a user's settings.
type Fields uint16

// The settings.
const (
	Name Fields = 1 << iota
	Secret
	Enabled
	Expires
	MaxConns
	MaxAddrs
	Quota
	Period
	RateUp
	RateDown
	AdTag
)

// Has reports whether the set holds any of other.
func (f Fields) Has(other Fields) bool { return f&other != 0 }

type user = record.User

// column is one setting: its headings, and the way in and out.
type column struct {
	field   Fields
	name    string // as the HTTP API has it
	aliases string // other headings, in lower case without spaces or signs
	read    func(*importer, *user, cell) error
	write   func(*user) any // a string, a bool, an int64 or nil
	copy    func(to, from *user)
}

func define[T any](field Fields, name, aliases string, at func(*user) *T, read func(*importer, cell) (T, error), write func(T) any) *column {
	return &column{
		field: field, name: name, aliases: aliases,
		read:  func(im *importer, u *user, c cell) (err error) { *at(u), err = read(im, c); return err },
		write: func(u *user) any { return write(*at(u)) },
		copy:  func(to, from *user) { *at(to) = *at(from) },
	}
}

var columns = []*column{
	define(Name, "username", "name user login", func(u *user) *string { return &u.Name },
		func(_ *importer, c cell) (string, error) { return strings.Clone(c.text), nil }, func(s string) any { return s }),
	define(Secret, "secret", "key", func(u *user) *mtproto.Secret { return &u.Secret },
		readSecret, func(s mtproto.Secret) any { return s.Hex() }),
	define(Enabled, "enabled", "active disabled", func(u *user) *bool { return &u.Disabled },
		readDisabled, func(disabled bool) any { return !disabled }),
	define(Expires, "expiration_rfc3339", "expires expiry expiration expiresat expirydate expirationdate validuntil",
		func(u *user) *int64 { return &u.Expires }, readExpiry, writeExpiry),
	define(MaxConns, "max_tcp_conns", "maxconns maxconnections conns connections",
		func(u *user) *record.Limit { return &u.MaxConns }, readLimit, writeLimit),
	define(MaxAddrs, "max_unique_ips", "maxips maxaddrs maxaddresses ips",
		func(u *user) *record.Limit { return &u.MaxAddrs }, readLimit, writeLimit),
	define(Quota, "data_quota_bytes", "quota dataquota", func(u *user) *record.Limit { return &u.Quota }, readLimit, writeLimit),
	define(Period, "quota_period", "period quotareset", func(u *user) *record.Period { return &u.Period },
		readPeriod, func(p record.Period) any { return unless(p == record.Never, p.String()) }),
	define(RateUp, "rate_limit_up_bps", "rateup ratelimitup", func(u *user) *int64 { return &u.RateUp }, readRate, writeRate),
	define(RateDown, "rate_limit_down_bps", "ratedown ratelimitdown", func(u *user) *int64 { return &u.RateDown }, readRate, writeRate),
	define(AdTag, "user_ad_tag", "adtag", func(u *user) *record.AdTag { return &u.AdTag },
		readAdTag, func(t record.AdTag) any { return unless(t.IsZero(), t.String()) }),
}

const usedHeading = "used_bytes"

// heading is a column as one file names it.
type heading struct {
	*column
	unit    string // of "Quota (GB)"
	negated bool   // "disabled" for "enabled"
}

var (
	// What an export or the API shows beside the settings.
	readOnly = regexp.MustCompile(`\A(|used.*|source|inruntime|current.*|activeuniqueips.*|total.*|links?|recent.*|lastreset.*|quotaused.*)\z`)
	// Passing over such a heading could leave a user unlimited, or give them a new secret.
	weighty = regexp.MustCompile(`quot|expir|limit|secr|\Amax`)
)

func letters(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, text)
}

func findHeading(text string) (heading, bool) {
	const longest = 100
	if text == "" || len(text) > longest {
		return heading{}, false
	}
	key := letters(text)
	for _, c := range columns {
		for _, alias := range append(strings.Fields(c.aliases), letters(c.name)) {
			unit, ok := strings.CutPrefix(key, alias)
			_, isSize := sizeUnit(unit)
			if ok && (unit == "" || c.field == Quota && isSize || c.field.Has(RateUp|RateDown) && rateHeading.MatchString(unit)) {
				return heading{c, unit, key == "disabled"}, true
			}
		}
	}
	return heading{}, false
}

// unknownHeading remarks on a column that is not read.
func (im *importer) unknownHeading(line int, text string) {
	switch key := letters(text); {
	case readOnly.MatchString(key):
	case weighty.MatchString(key):
		var names []string
		for _, c := range columns {
			names = append(names, c.name)
		}
		im.errors.add(line, "unknown column %s; remove it, or name it one of %s", quote(text), strings.Join(names, ", "))
	default:
		im.warnings.add(line, "the column %s is not read", quote(text))
	}
}

var secretLike = regexp.MustCompile(`[0-9a-fA-F]{20,}`)

// quote shows a value in a message. A secret in the wrong column stays hidden.
func quote(text string) string {
	return fmt.Sprintf("%.40q", secretLike.ReplaceAllString(text, "[secret]"))
}

func unless(none bool, v any) any {
	if none {
		return nil
	}
	return v
}

func isNone(text string) bool {
	return slices.Contains([]string{"", "-", "–", "—", "∞", "none", "null", "never", "unlimited", "no limit"}, strings.ToLower(text))
}

var (
	linkParameter = regexp.MustCompile(`[?&]secret=([\w-]+)`)
	rounded       = regexp.MustCompile(`(?i)\A(\d([.,]\d+)?e\+\d+|\d{1,31}|\d{15}0{17})\z`)
)

// bareHex drops what keeps a spreadsheet from taking digits for a number: ' before them, or ="" around.
func bareHex(text string) string { return strings.Trim(text, `='"`) }

func readSecret(_ *importer, c cell) (mtproto.Secret, error) {
	text := bareHex(c.text)
	if m := linkParameter.FindStringSubmatch(text); m != nil {
		text = m[1]
	}
	// An export marks its digits as text, and then zeros at the end are real.
	if rounded.MatchString(text) && (len(text) != 32 || text == c.text && !c.verbatim) {
		return mtproto.Secret{}, errors.New("a spreadsheet has taken it for a number and dropped digits; " +
			"format the column as text, or put ' before the secret, and paste it again")
	}
	secret, _, _, err := mtproto.ParseLinkSecret(text)
	return secret, err
}

func readDisabled(_ *importer, c cell) (bool, error) {
	// Spreadsheets save TRUE and FALSE in their user's language.
	const yes, no = "true yes y on 1 1.0 enabled active да истина wahr vrai verdadero", "false no n off 0 0.0 disabled inactive нет ложь falsch faux falso"
	switch text := strings.ToLower(c.text); {
	case text == "disabled":
		return true, nil
	case slices.Contains(strings.Fields(yes), text):
		return c.negated, nil
	case slices.Contains(strings.Fields(no), text):
		return !c.negated, nil
	}
	return false, fmt.Errorf("%s is not known; write true or false", quote(c.text))
}

func readPeriod(_ *importer, c cell) (record.Period, error) {
	p, err := record.ParsePeriod(strings.ToLower(c.text))
	if err != nil && !isNone(c.text) {
		return p, fmt.Errorf("%s is not known; write daily, monthly or never", quote(c.text))
	}
	return p, nil
}

func readAdTag(_ *importer, c cell) (record.AdTag, error) {
	if isNone(c.text) {
		return record.AdTag{}, nil
	}
	return record.ParseAdTag(bareHex(c.text))
}

func writeExpiry(second int64) any {
	return unless(second == 0, time.Unix(second, 0).UTC().Format(time.RFC3339))
}

func writeLimit(l record.Limit) any {
	n, ok := l.Get()
	return unless(!ok, n)
}

func writeRate(bytes int64) any { return unless(bytes == 0, min(bytes, maxRate)*8) }
