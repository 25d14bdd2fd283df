package units

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"mmgate/gateway/api"
)

// ParsePeriod returns the first and last UTC day of a period. Both are zero for "all".
func ParsePeriod(text string, now time.Time) (first, last time.Time, err error) {
	today := now.UTC().Truncate(api.Day)
	thisMonth := today.AddDate(0, 0, 1-today.Day())
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "all":
		return first, last, nil
	case "today":
		return today, today, nil
	case "yesterday":
		return today.Add(-api.Day), today.Add(-api.Day), nil
	case "month":
		return thisMonth, today, nil
	case "last-month":
		return thisMonth.AddDate(0, -1, 0), thisMonth.Add(-api.Day), nil
	}
	if span, err := api.ParseSpan(text); err == nil && span%api.Day == 0 {
		return today.Add(api.Day - span), today, nil
	}
	from, to, isRange := strings.Cut(text, "..")
	if !isRange {
		to = from
	}
	if err := cmp.Or(api.CheckDate(from), api.CheckDate(to)); err != nil {
		return first, last, err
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
