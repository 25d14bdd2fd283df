package pyconfig

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
)

const (
	connsKey  = "USER_MAX_TCP_CONNS"
	quotaKey  = "USER_DATA_QUOTA"
	expiryKey = "USER_EXPIRATIONS"
)

var limitKeys = [...]string{connsKey, quotaKey, expiryKey}

func (s *scope) file() (*File, error) {
	listed, ok := s.vars.get("USERS")
	if !ok {
		return nil, fmt.Errorf(`%s: USERS is not assigned; %s, or else add USERS = {"name": "<32 hex digits>"}`,
			s.place(s.lastLine), halfWritten)
	}
	secrets, ok := listed.value.(*dict)
	if !ok {
		return nil, fmt.Errorf(`%s: USERS is %s; write USERS = {"name": "<32 hex digits>"}`, s.place(listed.line), kindOf(listed.value))
	}
	limits, err := s.limits()
	if err != nil {
		return nil, err
	}
	if len(secrets.index) == 0 {
		s.warn(listed.line, "USERS is empty, so this file lets nobody in")
	}
	f := &File{Users: make([]record.User, 0, len(secrets.index)), Worker: s.worker()}
	for e := range secrets.all {
		if u, line, err := s.user(e, limits); err != nil {
			s.warn(line, "user %.64q is refused: %v", u.Name, err)
		} else {
			f.Users = append(f.Users, u)
		}
	}
	f.Warnings = s.warnings
	return f, nil
}

func (s *scope) limits() (limits [len(limitKeys)]*dict, err error) {
	for i, key := range limitKeys {
		e, _ := s.vars.get(key)
		if limits[i], _ = e.value.(*dict); limits[i] != nil {
			continue
		}
		if e.value != nil {
			return limits, fmt.Errorf(`%s: %s is %s; write %[2]s = {"name": value}`, s.place(e.line), key, kindOf(e.value))
		}
		limits[i] = &dict{}
	}
	return limits, nil
}

// user returns, with an error, the line of the value at fault.
func (s *scope) user(listed entry, limits [len(limitKeys)]*dict) (u record.User, line int, err error) {
	u.Source = s.path
	switch name := listed.key.(type) {
	case string:
		u.Name = strings.Clone(name) // or it would keep the whole file in memory
	case int64: // a Telegram ID
		u.Name = strconv.FormatInt(name, 10)
	default:
		return u, listed.line, fmt.Errorf("the name is %s; write it in quotes", kindOf(name))
	}
	if err := record.ValidateName(u.Name); err != nil {
		return u, listed.line, err
	}
	var remark string
	if u.Secret, remark, err = secretOf(listed.value); err != nil {
		return u, listed.line, err
	} else if remark != "" {
		s.warn(listed.line, "user %q: %s", u.Name, remark)
	}
	for i, key := range limitKeys {
		if e, ok := limitFor(limits[i], listed.key, u.Name); ok {
			if err := s.applyLimit(&u, key, e); err != nil {
				return u, e.line, fmt.Errorf("%s %w", key, err)
			}
		}
	}
	return u, 0, nil
}

// limitFor takes 42 and "42" for one user, so that a slip of that kind lifts no limit.
func limitFor(limits *dict, key value, name string) (entry, bool) {
	if e, ok := limits.get(key); ok || len(limits.index) == 0 {
		return e, ok
	}
	if _, isText := key.(string); !isText {
		return limits.get(name)
	}
	if id, err := strconv.ParseInt(name, 10, 64); err == nil && strconv.FormatInt(id, 10) == name {
		return limits.get(id)
	}
	return entry{}, false
}

func (s *scope) applyLimit(u *record.User, key string, e entry) error {
	if key == expiryKey {
		text, _ := e.value.(string)
		day, err := time.ParseInLocation("2/1/2006", strings.TrimSpace(text), time.Local)
		if err != nil {
			return errors.New(`is not a date; write day/month/year in quotes, like "31/12/2030"`)
		}
		u.Expires = max(day.Unix(), 1)
		return nil
	}
	n, ok := wholeNumberOf(e.value)
	if !ok {
		return errors.New("is not a number; write one, or remove the entry for no limit")
	}
	if n <= 0 {
		s.warn(e.line, "user %q: %s is %d, which blocks the user, as it does in the worker; remove the entry for no limit", u.Name, key, n)
	}
	if key == connsKey {
		u.MaxConns = record.LimitOf(n)
	} else {
		u.Quota = record.LimitOf(n)
	}
	return nil
}

// wholeNumberOf reads a number, or one in a string, and drops its fraction.
func wholeNumberOf(v value) (int64, bool) {
	switch v := v.(type) {
	case int64:
		return v, true
	case float64:
		if v >= math.MaxInt64 {
			return math.MaxInt64, true
		}
		return int64(max(v, math.MinInt64)), !math.IsNaN(v)
	case string:
		n, err := strconv.ParseInt(strings.TrimSpace(v), 10, 64)
		return n, err == nil || errors.Is(err, strconv.ErrRange)
	}
	return 0, false
}

var (
	linkSecret = regexp.MustCompile(`(?i)\A(?:dd([\da-f]{32})\z|ee([\da-f]{32}))`)
	notHex     = regexp.MustCompile(`[^\da-fA-F]`)
)

// secretOf reads a secret, and remarks on any repair.
func secretOf(v value) (secret mtproto.Secret, remark string, err error) {
	const digits, cure = 2 * len(secret), "write 32 hex digits in quotes"
	text, ok := v.(string)
	if !ok {
		return secret, "", fmt.Errorf("the secret is %s; %s", kindOf(v), cure)
	}
	if secret, err = mtproto.ParseSecret(text); err == nil {
		if secret == (mtproto.Secret{}) {
			remark = "the secret is all zeros, which anyone can guess; make one with: openssl rand -hex 16"
		}
		return secret, remark, nil
	}
	if m := linkSecret.FindStringSubmatch(strings.TrimSpace(text)); m != nil {
		secret, err = mtproto.ParseSecret(m[1] + m[2])
		return secret, "the secret was pasted from a link, and the link's 16 bytes are used; " +
			"a worker reads it as another secret, so keep only the 32 digits after dd or ee", err
	}
	// A placeholder such as "SECRET_HERE" must not become a secret that anyone can guess.
	kept := notHex.ReplaceAllString(text, "")
	if strings.Trim(kept, "0") == "" || kept != text && len(kept) < digits/2 {
		return secret, "", errors.New("the secret is empty or not hex; " + cure)
	}
	secret, err = mtproto.ParseSecret((strings.Repeat("0", max(digits-len(kept), 0)) + kept)[:digits])
	return secret, "the secret is not 32 hex digits, and is repaired as the worker does it " +
		"(other characters dropped, zeros added on the left, cut to 32); " + cure, err
}
