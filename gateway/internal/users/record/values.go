package record

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"
)

// Limit is an optional upper bound. The zero value is no limit, while
// LimitOf(0) allows nothing, as a 0 in config.py does.
type Limit struct{ plusOne uint64 }

// LimitOf returns the limit n. A negative n allows nothing.
func LimitOf(n int64) Limit { return Limit{uint64(max(n, 0)) + 1} }

// Get returns the bound, and false if there is none.
func (l Limit) Get() (n int64, ok bool) {
	if l.plusOne == 0 {
		return 0, false
	}
	return int64(l.plusOne - 1), true
}

// IsZero reports whether there is no limit.
func (l Limit) IsZero() bool { return l.plusOne == 0 }

// MarshalJSON writes a number, or null for no limit.
func (l Limit) MarshalJSON() ([]byte, error) {
	n, ok := l.Get()
	if !ok {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, n, 10), nil
}

// UnmarshalJSON reads what MarshalJSON writes.
func (l *Limit) UnmarshalJSON(b []byte) error {
	if string(b) == "null" {
		*l = Limit{}
		return nil
	}
	n, err := strconv.ParseInt(string(b), 10, 64)
	if err != nil || n < 0 {
		return errors.New("a limit is a whole number from 0 up, or null for none")
	}
	*l = LimitOf(n)
	return nil
}

// Period says how often a quota starts afresh by itself.
type Period uint8

// Periods turn over at midnight UTC, so that edges in different zones agree.
const (
	Never Period = iota
	Daily
	Monthly
)

// ParsePeriod reads a period as people type it.
func ParsePeriod(s string) (Period, error) {
	switch s {
	case "", "never", "none":
		return Never, nil
	case "day", "daily":
		return Daily, nil
	case "month", "monthly":
		return Monthly, nil
	}
	return Never, fmt.Errorf("unknown quota period %q: use daily, monthly or never", s)
}

func (p Period) String() string {
	switch p {
	case Daily:
		return "daily"
	case Monthly:
		return "monthly"
	default:
		return "never"
	}
}

// Start returns the Unix second at which the period that holds t began; 0 for Never.
func (p Period) Start(t time.Time) int64 {
	year, month, day := t.UTC().Date()
	switch p {
	case Daily:
		return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()
	case Monthly:
		return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC).Unix()
	default:
		return 0
	}
}

// AdTag is the tag that Telegram's proxy bot gives out for a promoted channel.
type AdTag [16]byte

// ParseAdTag reads 32 hex digits; "" is no tag.
func ParseAdTag(s string) (AdTag, error) {
	if s == "" {
		return AdTag{}, nil
	}
	b, err := hex.DecodeString(s)
	if err != nil || len(b) != len(AdTag{}) {
		return AdTag{}, errors.New("an ad tag is 32 hex digits, as @MTProxybot prints it")
	}
	return AdTag(b), nil
}

// IsZero reports whether there is no tag.
func (t AdTag) IsZero() bool { return t == AdTag{} }

// String returns the tag in hex, or "" for none.
func (t AdTag) String() string {
	if t.IsZero() {
		return ""
	}
	return hex.EncodeToString(t[:])
}
