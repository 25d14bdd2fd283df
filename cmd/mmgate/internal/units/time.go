package units

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Day is 24 hours.
const Day = 24 * time.Hour

const maxSpan = 100 * 365 * Day

var spanPart = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) ?([a-z]+) ?`)

// spanUnits lacks "m", which is minutes to some people and months to others.
var spanUnits = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hour": time.Hour, "d": Day, "day": Day, "w": 7 * Day, "week": 7 * Day,
	"mo": 30 * Day, "month": 30 * Day, "y": 365 * Day, "year": 365 * Day,
}

// ParseSpan reads "30d", "2 weeks" or "1d12h". A month is 30 days, and a year 365.
func ParseSpan(text string) (time.Duration, error) {
	var span float64
	for rest := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "+"); rest != ""; {
		part := spanPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, errSpan
		}
		unit, known := spanUnits[part[2]]
		if !known && len(part[2]) > len("ms") {
			unit, known = spanUnits[strings.TrimSuffix(part[2], "s")]
		}
		if !known {
			return 0, errSpan
		}
		n, _ := strconv.ParseFloat(part[1], 64) // too many digits give infinity, which is refused below
		span, rest = span+n*float64(unit), rest[len(part[0]):]
	}
	if span < float64(time.Second) || span > float64(maxSpan) {
		return 0, errSpan
	}
	return time.Duration(span), nil
}

var errSpan = errors.New("write a length of up to 100 years like 30d, 12h, 90min, 2w, 3mo or 1y")

// ParseMoment reads a span from now, or a date with or without a time, in now's zone unless it names one.
func ParseMoment(text string, now time.Time) (time.Time, error) {
	if span, err := ParseSpan(text); err == nil {
		return now.Add(span), nil
	}
	text = strings.Replace(strings.TrimSpace(text), "T", " ", 1)
	for _, layout := range []string{"2006-1-2", "2006-1-2 15:04", "2006-1-2 15:04:05", "2006-1-2 15:04:05Z07:00", "2006-1-2 15:04Z07:00", "2.1.2006", "2.1.2006 15:04"} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("write a length like 30d, 12h, 90min or 3mo, a date like 2030-01-31 or \"2030-01-31 18:00\", or never")
}

// ParsePeriod returns the first and last UTC day of a period. Both are zero for "all".
func ParsePeriod(text string, now time.Time) (first, last time.Time, err error) {
	today := now.UTC().Truncate(Day)
	thisMonth := today.AddDate(0, 0, 1-today.Day())
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "all":
		return first, last, nil
	case "today":
		return today, today, nil
	case "yesterday":
		return today.Add(-Day), today.Add(-Day), nil
	case "month":
		return thisMonth, today, nil
	case "last-month":
		return thisMonth.AddDate(0, -1, 0), thisMonth.Add(-Day), nil
	}
	if span, err := ParseSpan(text); err == nil && span%Day == 0 {
		return today.Add(Day - span), today, nil
	}
	from, to, isRange := strings.Cut(text, "..")
	if !isRange {
		to = from
	}
	first, _, okFirst := parseDays(from)
	_, last, okLast := parseDays(to)
	if !okFirst || !okLast {
		return first, last, errors.New("write today, yesterday, month, last-month, all, whole days like 7d, " +
			"a month like 2030-01, a day like 2030-01-31, or 2030-01-10..2030-01-20")
	}
	if last.Before(first) {
		return first, last, errors.New("write the earlier day first")
	}
	return first, last, nil
}

// parseDays reads a day or a month.
func parseDays(text string) (first, last time.Time, ok bool) {
	if day, err := time.Parse("2006-1-2", text); err == nil {
		return day, day, true
	}
	month, err := time.Parse("2006-1", text)
	return month, month.AddDate(0, 1, -1), err == nil
}

// Moment writes a time in the local zone, to the minute.
func Moment(t time.Time) string { return t.Local().Format("2006-01-02 15:04") }
