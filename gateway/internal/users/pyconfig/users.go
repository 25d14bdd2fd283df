package pyconfig

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
)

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
	limits, err := s.limitTables(secrets)
	if err != nil {
		return nil, err
	}
	if len(secrets.index) == 0 {
		s.warn(listed.line, "USERS is empty, so this file lets nobody in")
	}
	f := &File{Users: make([]record.User, 0, len(secrets.index)), Worker: s.worker(), Environment: slices.Sorted(maps.Keys(s.asked)), vars: s.vars}
	for e := range secrets.all {
		if u, line, err := s.user(e, limits); err != nil {
			f.refuse(fmt.Sprintf("%s: user %.64q is refused: %v", s.place(line), u.Name, err))
		} else {
			f.Users = append(f.Users, u)
		}
	}
	// Refusals come first, since callers show only so many warnings.
	f.Warnings = slices.Concat(f.Refused, s.warnings)
	return f, nil
}

func (f *File) refuse(message string) {
	if len(f.Refused) < maxWarnings {
		f.Refused = append(f.Refused, message)
	}
}

// user returns, with an error, the line of the value at fault.
func (s *scope) user(listed entry, limits []limitTable) (u record.User, line int, err error) {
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
	}
	if slices.Contains(stockSecrets, u.Secret.Hex()) {
		return u, listed.line, errors.New("the secret is one that mtprotoproxy publishes as an example, so anyone could use it; " +
			"remove the user, give it a secret from `openssl rand -hex 16`, or set the environment variable that the file takes it from")
	}
	if remark != "" {
		s.warn(listed.line, "user %q: %s", u.Name, remark)
	}
	for _, table := range limits {
		if e, ok := limitFor(table.entries, listed.key, u.Name); ok {
			if err := s.applyLimit(&u, table.key, e); err != nil {
				return u, e.line, fmt.Errorf("%s %w", table.key, err)
			}
		} else if e, ok := table.misspeltFor(u.Name); ok {
			return u, e.line, fmt.Errorf("%s has a limit for %.64q, who is not in USERS; spell the two names alike, or remove the entry", table.key, e.key)
		}
	}
	return u, 0, nil
}

// stockSecrets are the worker's default, and the two in its sample config.py.
var stockSecrets = []string{"00000000000000000000000000000000", "00000000000000000000000000000001", "0123456789abcdef0123456789abcdef"}

var (
	linkSecret = regexp.MustCompile(`(?i)\A(?:dd([\da-f]{32})\z|ee([\da-f]{32}))`)
	notHex     = regexp.MustCompile(`[^\da-fA-F]`)
)

// secretOf reads a secret, and remarks on any repair.
func secretOf(v value) (secret mtproto.Secret, remark string, err error) {
	const digits, fix = 2 * len(secret), "write 32 hex digits in quotes"
	text, ok := v.(string)
	if !ok {
		return secret, "", fmt.Errorf("the secret is %s; %s", kindOf(v), fix)
	}
	if secret, err = mtproto.ParseSecret(text); err == nil {
		return secret, "", nil
	}
	if m := linkSecret.FindStringSubmatch(strings.TrimSpace(text)); m != nil {
		secret, err = mtproto.ParseSecret(m[1] + m[2])
		return secret, "the secret was pasted from a link, and the link's 16 bytes are used; " +
			"a worker reads it as another secret, so keep only the 32 digits after dd or ee", err
	}
	// A placeholder such as "SECRET_HERE" must not become a secret that anyone can guess.
	kept := notHex.ReplaceAllString(text, "")
	if strings.Trim(kept, "0") == "" || kept != text && len(kept) < digits/2 {
		return secret, "", errors.New("the secret is empty or not hex; " + fix)
	}
	secret, err = mtproto.ParseSecret((strings.Repeat("0", max(digits-len(kept), 0)) + kept)[:digits])
	return secret, "the secret is not 32 hex digits, and is repaired as the worker does it " +
		"(other characters dropped, zeros added on the left, cut to 32); " + fix, err
}
