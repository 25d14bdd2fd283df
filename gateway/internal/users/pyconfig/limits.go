package pyconfig

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/record"
)

const (
	connsKey  = "USER_MAX_TCP_CONNS"
	quotaKey  = "USER_DATA_QUOTA"
	expiryKey = "USER_EXPIRATIONS"
)

var limitKeys = [...]string{connsKey, quotaKey, expiryKey}

// limitTable is the dict under one of the limitKeys.
type limitTable struct {
	key      string
	entries  *dict
	unlisted map[string]entry // the entries whose name is not in USERS, by foldName
}

func (s *scope) limitTables(users *dict) (tables []limitTable, err error) {
	for _, key := range limitKeys {
		e, _ := s.vars.get(key)
		entries, isDict := e.value.(*dict)
		if !isDict && e.value != nil {
			return nil, fmt.Errorf(`%s: %s is %s; write %[2]s = {"name": value}`, s.place(e.line), key, kindOf(e.value))
		}
		if !isDict {
			if typo, found := s.misspeltKey(key); found {
				return nil, fmt.Errorf("%s: %s is not a setting, so its limits would be lost; write %s, or remove it", s.place(typo.line), typo.key, key)
			}
			continue
		}
		table := limitTable{key: key, entries: entries, unlisted: map[string]entry{}}
		for limit := range entries.all {
			name, isText := limit.key.(string)
			if _, listed := users.get(limit.key); isText && !listed {
				table.unlisted[foldName(name)] = limit
			}
		}
		tables = append(tables, table)
	}
	return tables, nil
}

// misspeltKey finds a dict with entries whose name is key but for its case or a slip or two.
func (s *scope) misspeltKey(key string) (entry, bool) {
	const mostSlips = 2
	for e := range s.vars.all {
		name, _ := e.key.(string)
		_, isDict := e.value.(*dict)
		if isDict && truth(e.value) && len(name) <= len(key)+mostSlips && levenshtein.ComputeDistance(strings.ToUpper(name), key) <= mostSlips {
			return e, true
		}
	}
	return entry{}, false
}

// misspeltFor finds a limit that was meant for name, but has other case or spaces around it.
func (t limitTable) misspeltFor(name string) (entry, bool) {
	if len(t.unlisted) == 0 {
		return entry{}, false
	}
	e, ok := t.unlisted[foldName(name)]
	return e, ok
}

func foldName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// isForeignLimit reports whether a variable looks like a fork's table of limits for each user.
func isForeignLimit(name string, v value) bool {
	_, isDict := v.(*dict)
	return isDict && truth(v) && strings.HasPrefix(name, "USER_") && !slices.Contains(limitKeys[:], name)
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

// placeholderYear matches what bots write to block a user, and for "never".
var placeholderYear = regexp.MustCompile(`/(1970|2999|3000|9999)\s*$`)

func (s *scope) applyLimit(u *record.User, key string, e entry) error {
	if key == expiryKey {
		text, _ := e.value.(string)
		if err := api.CheckDate(text); err != nil && !placeholderYear.MatchString(text) {
			cause, _, _ := strings.Cut(err.Error(), "; ")
			return fmt.Errorf(`cannot be right: %s; write day/month/year of the Gregorian calendar, like "31/12/2030", or remove the entry for never`, cause)
		}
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
