package api

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Day is 24 hours.
const Day = 24 * time.Hour

const maxDuration = 100 * 365 * Day

var (
	durationPart = regexp.MustCompile(`\A(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*([A-Za-zµ]+)\s*`)
	// An "m" after hours or before seconds cannot be months.
	clearMinutes = regexp.MustCompile(`(?i)(h\s*[\d.]+\s*)m\b|m(\s*[\d.]+\s*s)`)
	loneM        = regexp.MustCompile(`(?i)[\d.]\s*m(?:[^a-z]|\z)`)

	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hour": time.Hour, "d": Day, "day": Day, "w": 7 * Day, "week": 7 * Day,
		"mo": 30 * Day, "month": 30 * Day, "y": 365 * Day, "year": 365 * Day,
	}

	errDuration = errors.New("write a length of time like 500ms, 30s, 1h30m or 7d")
	errSpan     = errors.New("write a length of up to 100 years like 30d, 12h, 90min, 2w, 3mo or 1y")
	errMonths   = errors.New("m could mean minutes or months; write it like 90min or 3mo")
)

// ParseDuration reads "500ms", "1h30m", "7d" or "2 weeks", up to 100 years. A month is 30 days, and a year 365.
// Only 0 needs no unit.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.TrimPrefix(strings.TrimSpace(text), "+")
	switch rest {
	case "":
		return 0, errDuration
	case "0":
		return 0, nil
	}
	var total time.Duration
	for rest != "" {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, errDuration
		}
		if part[2] == "M" { // months, to nginx and systemd
			return 0, errMonths
		}
		name := strings.ToLower(part[2])
		if len(name) > len("ms") && name != "µs" && name != "mss" {
			name = strings.TrimSuffix(name, "s")
		}
		number, _ := new(big.Rat).SetString(part[1])
		length, err := multiply(number, int64(durationUnits[name]))
		if err != nil || durationUnits[name] == 0 || time.Duration(length) > maxDuration-total {
			return 0, errDuration
		}
		total += time.Duration(length)
		rest = rest[len(part[0]):]
	}
	return total, nil
}

// ParseSpan is ParseDuration for the length of a customer's plan, where "1m" could as well be a month. The least is a second.
func ParseSpan(text string) (time.Duration, error) {
	span, err := ParseDuration(text)
	switch {
	case loneM.MatchString(clearMinutes.ReplaceAllString(text, "${1}min${2}")):
		return 0, errMonths
	case err != nil || span < time.Second:
		return 0, errSpan
	}
	return span, nil
}

// Duration is a flag's value, read by ParseDuration.
type Duration time.Duration

// Set reads text.
func (d *Duration) Set(text string) error {
	length, err := ParseDuration(text)
	*d = Duration(length)
	return err
}

func (d *Duration) String() string {
	if *d == 0 {
		return "0" // which a command's help leaves out as a default
	}
	return time.Duration(*d).String()
}

// Type names the value in a command's help.
func (*Duration) Type() string { return "duration" }

var momentLayouts = []string{
	"2006-1-2", "2006-1-2 15:04", "2006-1-2 15:04:05", "2006-1-2 15:04:05Z07:00", "2006-1-2 15:04Z07:00",
	"2006/1/2", "2006/1/2 15:04", "2.1.2006", "2.1.2006 15:04",
}

// ParseMoment reads a span from now, or a date with or without a time, in now's zone unless it names one.
func ParseMoment(text string, now time.Time) (time.Time, error) {
	span, err := ParseSpan(text)
	if err == nil || errors.Is(err, errMonths) {
		return now.Add(span), err
	}
	if err := CheckDate(text); err != nil {
		return time.Time{}, err
	}
	text = strings.Replace(strings.TrimSpace(text), "T", " ", 1)
	for _, layout := range momentLayouts {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New(`write a length like 30d, 12h, 90min or 3mo, a date like 2030-01-31 or "2030-01-31 18:00", or never`)
}

var yearInDate = regexp.MustCompile(`\A(\d{4})[-/.]\d|\A\d\d?[-/.]\d\d?[-/.](\d{4})\b`)

// CheckDate applies CheckYear to a date in digits, such as 1405/10/11 or 11.10.1405, and passes any other text.
// It needs no valid date, since another calendar has days that the Gregorian one lacks.
func CheckDate(text string) error {
	m := yearInDate.FindStringSubmatch(strings.Map(westernDigit, strings.TrimSpace(text)))
	if m == nil {
		return nil
	}
	year, _ := strconv.Atoi(m[1] + m[2])
	return CheckYear(year)
}

// westernDigit translates Persian and Arabic digits.
func westernDigit(r rune) rune {
	for _, zero := range "۰٠" {
		if zero <= r && r <= zero+9 {
			return '0' + r - zero
		}
	}
	return r
}

// CheckYear refuses a year that nobody means for an expiry or a bill, and names the calendar that it may belong to.
func CheckYear(year int) error {
	const first, last = 2000, 2199
	var calendar string
	switch {
	case first <= year && year <= last:
		return nil
	case 1300 <= year && year < 1440:
		calendar = "Solar Hijri (Jalali, Persian)"
	case 1440 <= year && year < 1500:
		calendar = "Islamic (Hijri) or Solar Hijri"
	case 2540 <= year && year < 2650:
		calendar = "Thai Buddhist"
	default:
		return fmt.Errorf("the year %d is not plausible; write a date of the Gregorian calendar from %d to %d, or never", year, first, last)
	}
	return fmt.Errorf("the year %d looks like one of the %s calendar; write the date in the Gregorian calendar, like 2030-12-31", year, calendar)
}
