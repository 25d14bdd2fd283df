package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/manage"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/record"
)

const (
	bitsPerByte = 8
	maxExtend   = 100 * 366 * 24 * time.Hour
)

// A setter puts one JSON value into a user. null clears a setting.
type setter func(u *record.User, raw json.RawMessage) error

var setters = map[string]setter{
	"enabled": field("true or false", func(u *record.User, on *bool) error {
		manage.Enable(u, on == nil || *on)
		return nil
	}),
	// As in telemt, a count of 0 is no limit, but a quota of 0 is spent.
	"max_tcp_conns":       number(func(u *record.User, n *int64) { u.MaxConns = countLimit(n) }),
	"max_unique_ips":      number(func(u *record.User, n *int64) { u.MaxAddrs = countLimit(n) }),
	"data_quota_bytes":    number(func(u *record.User, n *int64) { u.Quota = limit(n) }),
	"rate_limit_up_bps":   number(func(u *record.User, n *int64) { u.RateUp = byteRate(n) }),
	"rate_limit_down_bps": number(func(u *record.User, n *int64) { u.RateDown = byteRate(n) }),
	"expiration_rfc3339":  field(`a time like "2030-01-31T00:00:00Z"`, setExpiry),
	"note": field("a string", func(u *record.User, text *string) error {
		u.Note = orZero(text)
		return nil
	}),
	"domain": field(`a host name or "auto"`, func(u *record.User, text *string) (err error) {
		u.Domain, err = record.ParseDomain(orZero(text))
		return err
	}),
	"quota_period": field(`"daily" or "monthly"`, func(u *record.User, text *string) (err error) {
		u.Period, err = record.ParsePeriod(orZero(text))
		return err
	}),
	"user_ad_tag": field("32 hex digits", func(u *record.User, text *string) (err error) {
		u.AdTag, err = record.ParseAdTag(orZero(text))
		return err
	}),
	"secret": field("32 hex digits", setSecret),
}

// field decodes a value for set, which gets nil for null. Errors never quote the value, which may be a secret.
func field[T any](want string, set func(*record.User, *T) error) setter {
	return func(u *record.User, raw json.RawMessage) error {
		var value *T
		if err := json.Unmarshal(raw, &value); err != nil {
			return errors.New("must be " + want + ", or null")
		}
		return set(u, value)
	}
}

func number(set func(*record.User, *int64)) setter {
	return field("a whole number from 0 up", func(u *record.User, n *uint64) error {
		if n == nil {
			set(u, nil)
		} else {
			set(u, new(int64(min(*n, math.MaxInt64))))
		}
		return nil
	})
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

func limit(n *int64) record.Limit {
	if n == nil {
		return record.Limit{}
	}
	return record.LimitOf(*n)
}

func countLimit(n *int64) record.Limit {
	if orZero(n) == 0 {
		return record.Limit{}
	}
	return limit(n)
}

// byteRate rounds up, so that a few bits a second do not become no limit.
func byteRate(bits *int64) int64 {
	return (min(orZero(bits), math.MaxInt64-bitsPerByte) + bitsPerByte - 1) / bitsPerByte
}

// setExpiry refuses a year that is most likely of another calendar, or a program's zero
// value. It takes the dates by which bots say "ended" and "never", such as 1970 and 9999.
func setExpiry(u *record.User, t *time.Time) error {
	if t == nil {
		u.Expires = 0
		return nil
	}
	if year := t.Year(); year < 1969 || year > 2199 && year < 2999 {
		return api.CheckYear(year)
	}
	u.Expires = max(t.Unix(), 1) // 0 would read as "never"
	return nil
}

// setSecret takes a link's dd or ee secret too. null leaves the secret as it is.
func setSecret(u *record.User, text *string) error {
	if text == nil {
		return nil
	}
	secret, err := mtproto.ParseSecret(*text)
	if inner, mode, _, linkErr := mtproto.ParseLinkSecret(*text); linkErr == nil && mode != mtproto.Classic {
		secret, err = inner, nil
	}
	if err == nil && secret == (mtproto.Secret{}) {
		return errors.New("everyone knows the all-zero secret; leave it out to get a random one")
	}
	u.Secret = secret
	return err
}

// A bot may send back a user that it has read. These are the fields of one that are not settings.
var (
	telemtReadOnly = []string{
		"in_runtime", "current_connections", "active_unique_ips", "active_unique_ips_list",
		"recent_unique_ips", "recent_unique_ips_list", "total_octets", "links",
	}
	ownReadOnly = []string{"page_url", "status", "source", "octets_up", "octets_down", "total_connections", "used_bytes", "last_reset_epoch_secs"}
)

// fieldAdvice is for the fields that people try in place of the right one.
var fieldAdvice = map[string]string{
	"extend_secs": "a new user takes expiration_rfc3339; extend_secs is for PATCH",
	"reset_quota": "a new user's quota is fresh; reset_quota is for PATCH",
	"status":      "it is read-only; set enabled",
	"used_bytes":  "it is read-only; PATCH with reset_quota sets it to 0",
}

// readEdit checks that fields are settings, and returns the function that applies them, or nil if there are none.
func readEdit(r *Request, fields map[string]json.RawMessage) (func(*record.User) error, error) {
	_, wholeUser := fields["in_runtime"]
	var settings, ignored []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch {
		case setters[name] != nil:
			settings = append(settings, name)
		case slices.Contains(telemtReadOnly, name), wholeUser && slices.Contains(ownReadOnly, name):
			ignored = append(ignored, name)
		default:
			known := "the settings are " + strings.Join(slices.Sorted(maps.Keys(setters)), ", ")
			return nil, badRequest("unknown field %.64q; %s", name, cmp.Or(fieldAdvice[name], known))
		}
	}
	if ignored != nil {
		r.Warnf("these fields are read-only, and were ignored: %s", strings.Join(ignored, ", "))
	}
	if settings == nil {
		return nil, nil
	}
	edit := func(u *record.User) error {
		for _, name := range settings {
			if err := setters[name](u, fields[name]); err != nil {
				return badRequest("%s: %v", name, err)
			}
		}
		return nil
	}
	return edit, edit(new(record.User))
}

func readNewUser(r *Request, fields map[string]json.RawMessage) (u record.User, err error) {
	if u.Name, err = pluck[string](fields, "username", "a string"); err != nil {
		return u, err
	}
	edit, err := readEdit(r, fields)
	if err != nil {
		return u, err
	}
	if err := record.ValidateName(u.Name); err != nil {
		return u, badRequest("username: %v", err)
	}
	if edit != nil {
		err = edit(&u)
	}
	return u, err
}

// pluck decodes one field and takes it out of fields.
func pluck[T any](fields map[string]json.RawMessage, name, want string) (value T, err error) {
	raw, ok := fields[name]
	if !ok {
		return value, nil
	}
	delete(fields, name)
	if err := json.Unmarshal(raw, &value); err != nil {
		return value, badRequest("%s: must be %s", name, want)
	}
	return value, nil
}

// readPatch reads settings, and the two parts of a renewal.
func readPatch(r *Request, fields map[string]json.RawMessage) (patch users.Patch, err error) {
	patch.IfMatch = r.ifMatch()
	seconds, err := pluck[uint64](fields, "extend_secs", "a whole number of seconds")
	if err != nil {
		return patch, err
	}
	if seconds > uint64(maxExtend/time.Second) {
		return patch, badRequest("extend_secs: is over 100 years; for no expiry set expiration_rfc3339 to null")
	}
	patch.Extend = time.Duration(seconds) * time.Second
	if patch.ResetQuota, err = pluck[bool](fields, "reset_quota", "true or false"); err != nil {
		return patch, err
	}
	patch.Edit, err = readEdit(r, fields)
	return patch, err
}
