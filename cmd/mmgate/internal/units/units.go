// Package units reads sizes, rates and dates as people type them, and writes them for people to read.
package units

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

const bitsPerByte = 8

// IsNone reports whether text asks for no limit.
func IsNone(text string) bool {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "none", "never", "unlimited", "off":
		return true
	}
	return false
}

// ParseSize reads "50GB", "1.5 GiB", "500m" or a number of bytes.
func ParseSize(text string) (int64, error) {
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	// "1,500MB" is one and a half to some people and fifteen hundred to others.
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, errors.New("write a size like 50GB, 1.5GiB or none, with no comma")
	}
	return int64(n), nil
}

var rateForm = regexp.MustCompile(`^([0-9.]+ ?(?i:[kmgt]i?)?)((?i:bits?(?:/s)?)|bps|b/s|B/s)$`)

// ParseRate returns bits a second. The unit must say whether it means bits or bytes.
func ParseRate(text string) (int64, error) {
	if parts := rateForm.FindStringSubmatch(strings.TrimSpace(text)); parts != nil {
		n, err := ParseSize(parts[1])
		if parts[2] == "B/s" {
			n = min(n, math.MaxInt64/bitsPerByte) * bitsPerByte
		}
		if err == nil && n > 0 {
			return n, nil
		}
	}
	return 0, errors.New("write a rate like 10Mbit (bits a second), 2MB/s (bytes a second) or none")
}

// ParseCount reads a limit of one or more.
func ParseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || n < 1 {
		return 0, errors.New("write a whole number from 1 up, or none")
	}
	return n, nil
}

// Size writes bytes with three digits and a decimal prefix, as in "1.50 GB".
func Size(bytes int64) string { return scaled(float64(bytes), "B") }

// Rate writes bits a second, as in "12.5 Mbit/s".
func Rate(bits float64) string { return scaled(bits, "bit/s") }

func scaled(n float64, unit string) string {
	const step, roundsUp = 1000, 999.5
	if n < roundsUp {
		return fmt.Sprintf("%.0f %s", n, unit)
	}
	prefixes := "kMGTPE"
	for n /= step; n >= roundsUp && len(prefixes) > 1; n /= step {
		prefixes = prefixes[1:]
	}
	return Figure(n) + " " + prefixes[:1] + unit
}

// Figure writes a number with as many decimals as make three digits.
func Figure(n float64) string {
	switch {
	case n < 9.995:
		return fmt.Sprintf("%.2f", n)
	case n < 99.95:
		return fmt.Sprintf("%.1f", n)
	}
	return fmt.Sprintf("%.0f", n)
}
