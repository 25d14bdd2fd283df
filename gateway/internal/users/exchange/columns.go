package exchange

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
)

// Fields is a set of a file's fields.
type Fields uint16

// The fields.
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
	Used
	LastReset
	Note
	Domain
)

// freeText are the fields in which every character counts.
const freeText = Name | Note

// Has reports whether the set holds any of other.
func (f Fields) Has(other Fields) bool { return f&other != 0 }

// column is one field: its headings, and the way in and out.
type column struct {
	field     Fields
	name      string   // as the HTTP API has it
	spellings []string // the letters of that name, and then of the other headings
	bareUnit  string   // of a number with none, as the name says it
	read      func(*importer, *Entry, cell) error
	write     func(*Entry) any // a string, a bool, an int64 or nil
	copy      func(to, from *Entry)
}

func define[T any](field Fields, name, aliases string, at func(*Entry) *T, read func(*importer, cell) (T, error), write func(T) any) *column {
	c := &column{
		field: field, name: name, spellings: append([]string{letters(name)}, strings.Fields(aliases)...),
		read:  func(im *importer, e *Entry, c cell) (err error) { *at(e), err = read(im, c); return err },
		write: func(e *Entry) any { return write(*at(e)) },
		copy:  func(to, from *Entry) { *at(to) = *at(from) },
	}
	switch {
	case field == Secret:
		c.read = readSecret
	case field == Enabled:
		// As in the API, where a limit of 0 is none: a row that is posted there must keep the user out too.
		c.write = func(e *Entry) any { return !e.User.Disabled && !allowsNobody(&e.User) }
	case field.Has(Quota | Used):
		c.bareUnit = "B"
	case field.Has(RateUp | RateDown):
		c.bareUnit = "bps"
	}
	return c
}

// columns are in the order of an export. New ones go last, for scripts that count them.
var columns = []*column{
	define(Name, "username", "name user login имя логин пользователь", func(e *Entry) *string { return &e.User.Name }, readName, writeText),
	define(Secret, "secret", "key password link links url секрет ключ пароль ссылка", func(e *Entry) *mtproto.Secret { return &e.User.Secret },
		nil, func(s mtproto.Secret) any { return s.Hex() }),
	define(Enabled, "enabled", "active disabled", func(e *Entry) *bool { return &e.User.Disabled }, readDisabled, nil),
	define(Expires, "expiration_rfc3339", "expires expiry expiration expiresat expirydate expirationdate validuntil",
		func(e *Entry) *int64 { return &e.User.Expires }, readExpiry, writeTime),
	define(MaxConns, "max_tcp_conns", "maxconns maxconnections conns connections",
		func(e *Entry) *record.Limit { return &e.User.MaxConns }, readLimit, writeLimit),
	define(MaxAddrs, "max_unique_ips", "maxips maxaddrs maxaddresses ips",
		func(e *Entry) *record.Limit { return &e.User.MaxAddrs }, readLimit, writeLimit),
	define(Quota, "data_quota_bytes", "quota dataquota", func(e *Entry) *record.Limit { return &e.User.Quota }, readLimit, writeLimit),
	define(Period, "quota_period", "period quotareset", func(e *Entry) *record.Period { return &e.User.Period },
		readPeriod, func(p record.Period) any { return unless(p == record.Never, p.String()) }),
	define(RateUp, "rate_limit_up_bps", "rateup ratelimitup", func(e *Entry) *int64 { return &e.User.RateUp }, readRate, writeRate),
	define(RateDown, "rate_limit_down_bps", "ratedown ratelimitdown", func(e *Entry) *int64 { return &e.User.RateDown }, readRate, writeRate),
	define(AdTag, "user_ad_tag", "adtag", func(e *Entry) *record.AdTag { return &e.User.AdTag },
		readAdTag, func(t record.AdTag) any { return unless(t.IsZero(), t.String()) }),
	define(Used, "used_bytes", "used quotaused", func(e *Entry) *int64 { return &e.Used }, readUsed, func(n int64) any { return n }),
	define(LastReset, "last_reset_epoch_secs", "", func(e *Entry) *int64 { return &e.LastReset },
		readLastReset, func(second int64) any { return unless(second == 0, second) }),
	define(Domain, "domain", "tlsdomain sni домен", func(e *Entry) *string { return &e.User.Domain }, readDomain, writeText),
	define(Note, "note", "notes comment comments remark remarks заметка примечание комментарий", func(e *Entry) *string { return &e.User.Note }, readText, writeText),
}

// allowsNobody reports whether a limit of 0 connections or addresses keeps the user out.
func allowsNobody(u *record.User) bool {
	return u.MaxConns == record.LimitOf(0) || u.MaxAddrs == record.LimitOf(0)
}

func unless(none bool, v any) any {
	if none {
		return nil
	}
	return v
}

// readText copies the text, which would else keep its whole line in memory.
func readText(_ *importer, c cell) (string, error) { return strings.Clone(c.text), nil }

var scientific = regexp.MustCompile(`\A\d[.,]\d+E\+\d\d\z`)

func readName(im *importer, c cell) (string, error) {
	if !c.verbatim && scientific.MatchString(c.text) {
		return c.text, fmt.Errorf("a spreadsheet has taken %s for a number and dropped digits; format the column as text, and paste it again", quote(c.text))
	}
	return readText(im, c)
}

// Spreadsheets save TRUE and FALSE in their user's language.
var (
	trueWords  = strings.Fields("true yes y 1 1.0 да истина wahr vrai verdadero")
	falseWords = strings.Fields("false no n 0 0.0 нет ложь falsch faux falso")
)

func readDisabled(_ *importer, c cell) (bool, error) {
	switch text := strings.ToLower(c.text); {
	case text == "disabled" || text == "inactive":
		return true, nil
	case text == "enabled" || text == "active":
		return false, nil
	case slices.Contains(trueWords, text) || text == "on" && !c.negated:
		return c.negated, nil
	case slices.Contains(falseWords, text) || text == "off" && !c.negated:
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
	text := bareHex(c.text)
	switch {
	case isNone(text):
		return record.AdTag{}, nil
	case text == c.text && !c.verbatim && rounded.MatchString(text):
		return record.AdTag{}, errors.New("a spreadsheet has taken it for a number and dropped digits; put ' before the tag, and paste it again")
	}
	return record.ParseAdTag(text)
}

func readDomain(_ *importer, c cell) (string, error) {
	if isNone(c.text) {
		return "", nil
	}
	domain, err := record.ParseDomain(cellText(c.text))
	return strings.Clone(domain), err
}

func writeText(text string) any { return unless(text == "", text) }

func writeTime(second int64) any {
	return unless(second == 0, time.Unix(second, 0).UTC().Format(time.RFC3339))
}

func writeLimit(l record.Limit) any {
	n, ok := l.Get()
	return unless(!ok, n)
}

func writeRate(bytes int64) any { return unless(bytes == 0, min(bytes, maxRate)*8) }
