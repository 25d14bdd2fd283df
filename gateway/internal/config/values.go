package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/api"
)

// parser turns a decoded TOML value into a setting. Its error gives the cause and the fix.
type parser[T any] func(raw any) (T, error)

func kindOf(raw any) string {
	switch raw.(type) {
	case string:
		return "a string"
	case int64:
		return "a number"
	case float64:
		return "a fraction"
	case bool:
		return "true or false"
	case []any:
		return "a list"
	case map[string]any:
		return "a table"
	}
	return "a date"
}

// text makes a parser of a function that reads a string. Spaces around it are dropped.
func text[T any](parse func(string) (T, error)) parser[T] {
	return func(raw any) (T, error) {
		s, ok := raw.(string)
		if !ok {
			var zero T
			return zero, fmt.Errorf("must be a string, not %s; write it in double quotes", kindOf(raw))
		}
		return parse(strings.TrimSpace(s))
	}
}

// optional is text for a setting that "" turns off.
func optional[T any](parse func(string) (T, error)) parser[T] {
	return text(func(s string) (off T, err error) {
		if s == "" {
			return off, nil
		}
		return parse(s)
	})
}

func word[T ~string](s string) (T, error) {
	if s == "" {
		return "", errors.New("is empty; give it a value or remove the line")
	}
	return T(s), nil
}

func secret(s string) (*Secret, error) {
	key, err := parseSecret(s)
	return &key, err
}

func boolean(raw any) (bool, error) {
	b, ok := raw.(bool)
	if !ok {
		return false, fmt.Errorf("is %s; write true or false, without quotes", kindOf(raw))
	}
	return b, nil
}

func oneOf[T ~string](choices ...T) parser[T] {
	return text(func(s string) (T, error) {
		if choice := T(strings.ToLower(s)); slices.Contains(choices, choice) {
			return choice, nil
		}
		quoted := make([]string, len(choices))
		for i, choice := range choices {
			quoted[i] = strconv.Quote(string(choice))
		}
		return "", fmt.Errorf("%s is not known; write one of %s", quote(s), strings.Join(quoted, ", "))
	})
}

func integer[T int | uint16 | uint32](lowest, highest T) parser[T] {
	return func(raw any) (T, error) {
		n, ok := raw.(int64)
		if !ok {
			return 0, fmt.Errorf("is %s; write a whole number, without quotes", kindOf(raw))
		}
		if n < int64(lowest) || n > int64(highest) {
			return 0, fmt.Errorf("is out of range; write a number from %d to %d", lowest, highest)
		}
		return T(n), nil
	}
}

// count reads a number of things.
func count(lowest int) parser[int] { return integer(lowest, 100_000_000) }

// duration reads "30s", "1h30m" or "7d". Zero needs no unit.
func duration(raw any) (time.Duration, error) {
	const longest = 3650 * api.Day
	if n, ok := raw.(int64); ok && n > 0 {
		return 0, fmt.Errorf(`has no unit; for seconds write "%ds", with the quotes`, n)
	}
	d, err := api.ParseDuration(amount(raw))
	if err != nil {
		return 0, fmt.Errorf("is not a length of time; %w", err)
	}
	if d > longest {
		return 0, errors.New("is over ten years; write a shorter time")
	}
	return d, nil
}

// period is a duration that cannot be zero.
func period(raw any) (time.Duration, error) {
	d, err := duration(raw)
	if err == nil && d < time.Millisecond {
		err = errors.New(`must be at least "1ms"; remove the line to get the default`)
	}
	return d, err
}

// size reads a number of bytes, or a string such as "50GB" or "64MiB".
func size(raw any) (int64, error) {
	n, err := api.ParseSizeIn(amount(raw), "B")
	if err != nil {
		return 0, fmt.Errorf("is not a size; %w", err)
	}
	return n, nil
}

// byteRate reads bytes a second, or a string such as "2MB/s" or "10Mbit". It rounds up, since 0 is no limit.
func byteRate(raw any) (int64, error) {
	bits, err := api.ParseRateIn(amount(raw), "B/s")
	if err != nil {
		return 0, fmt.Errorf("is not a rate; %w", err)
	}
	return bits/8 + min(bits%8, 1), nil
}

// amount returns a string or a whole number as text, and anything else as "".
func amount(raw any) string {
	if n, ok := raw.(int64); ok {
		return strconv.FormatInt(n, 10)
	}
	s, _ := raw.(string)
	return s
}

// path makes a path absolute, starting from the document's folder.
func (d *document) path(s string) (string, error) {
	switch {
	case s == "" || strings.ContainsRune(s, 0):
		return "", errors.New("is not a path; give one or remove the line")
	case strings.HasPrefix(s, "~/"):
		return "", errors.New(`starts with "~", which only a shell expands; write the full path`)
	case filepath.IsAbs(s):
		return filepath.Clean(s), nil
	}
	return filepath.Join(d.dir, s), nil
}

// endpoint is ParseEndpoint with a socket's path made absolute.
func (d *document) endpoint(s string) (Endpoint, error) {
	const longestSocketPath = 107
	e, err := ParseEndpoint(s)
	if e.Unix != "" {
		if e.Unix, err = d.path(e.Unix); len(e.Unix) > longestSocketPath {
			err = fmt.Errorf("a socket's path can have %d bytes at most; move the socket", longestSocketPath)
		}
	}
	return e, err
}
