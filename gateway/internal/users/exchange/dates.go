package exchange

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/api"
)

const (
	dayFirst   = "dmy"
	monthFirst = "mdy"
)

var (
	clockForm   = regexp.MustCompile(`(?i)\A(.+?)(?:T|,? +)(\d{1,2}:\d\d.*)\z`)
	numericDate = regexp.MustCompile(`\A(\d{1,2})([./-])(\d{1,2})[./-](\d\d|\d{4})\z`)
	serialForm  = regexp.MustCompile(`\A\d{5}(?:[.,]\d+)?\z`)
	utcNames    = strings.NewReplacer(" UTC", "Z", " GMT", "Z")

	dateLayouts = []string{"2006-1-2", "2006/1/2", "2006.1.2", "20060102", "2 Jan 2006", "2 January 2006",
		"2-Jan-2006", "Jan 2, 2006", "January 2, 2006", "Jan 2 2006", "Monday, January 2, 2006", "Mon, 2 Jan 2006", "2-Jan-06"}
	clockLayouts = []string{"", "15:04:05Z07:00", "15:04:05", "15:04", "15:04Z07:00", "15:04:05Z0700", "15:04:05Z07",
		"15:04:05 Z07:00", "15:04:05 Z0700", "3:04:05 PM", "3:04 PM"}
)

// dateEvidence holds dates such as 01/02/2030 until the whole file has shown which number is the day.
type dateEvidence struct {
	dayFirst, monthFirst bool // some date can be read in that order alone
	open                 []openDate
}

type openDate struct {
	entry, line int
	text        string
	dmy, mdy    int64
	dotted      bool
}

// forget drops the date of an entry that was not kept.
func (d *dateEvidence) forget(entry int) {
	if n := len(d.open); n > 0 && d.open[n-1].entry == entry {
		d.open = d.open[:n-1]
	}
}

// readExpiry reads the moment at which access ends. A day alone means its start, as in config.py.
func readExpiry(im *importer, c cell) (int64, error) {
	if second, ok := storedTime(c); ok {
		return second, nil
	}
	text := strings.Join(strings.Fields(strings.TrimPrefix(c.text, "'")), " ")
	if isNone(text) {
		return 0, nil
	}
	if err := api.CheckDate(text); err != nil {
		return 0, fmt.Errorf("%s: %w", quote(c.text), err)
	}
	t, ok := im.anyTime(c, text)
	if !ok {
		return 0, fmt.Errorf("%s is not a date; write it like 2030-12-31, or leave it empty for no expiry", quote(c.text))
	}
	if err := api.CheckYear(time.Unix(t, 0).In(im.location).Year()); err != nil {
		return 0, fmt.Errorf("%s: %w", quote(c.text), err)
	}
	return t, nil
}

// storedTime reads a time just as an export writes it. The store can hold any from 1970 to 9999, and each must come back.
func storedTime(c cell) (second int64, ok bool) {
	if c.title != c.name || len(c.text) != len("2006-01-02T15:04:05Z") {
		return 0, false
	}
	t, err := time.Parse(time.RFC3339, c.text)
	return t.Unix(), err == nil && t.Unix() > 0
}

func (im *importer) anyTime(c cell, text string) (second int64, ok bool) {
	if second, ok := im.countedTime(text); ok {
		return second, true
	}
	date, clock := text, ""
	if m := clockForm.FindStringSubmatch(text); m != nil {
		date, clock = m[1], utcNames.Replace(strings.ToUpper(m[2]))
	}
	if m := numericDate.FindStringSubmatch(date); m != nil {
		return im.eitherOrder(c, m, clock)
	}
	return im.parseTime(date, clock)
}

// countedTime reads Unix seconds or milliseconds, or a spreadsheet's count of days.
func (im *importer) countedTime(text string) (second int64, ok bool) {
	if serialForm.MatchString(text) {
		days, _ := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
		whole, part := math.Modf(days)
		return time.Date(1899, 12, 30+int(whole), 0, 0, int(math.Round(part*86400)), 0, im.location).Unix(), true
	}
	n, err := strconv.ParseUint(text, 10, 63)
	if len(text) == 13 {
		n /= 1000
	}
	return int64(n), err == nil && (len(text) == 10 || len(text) == 13)
}

func (im *importer) parseTime(date, clock string) (second int64, ok bool) {
	i := slices.IndexFunc(dateLayouts, func(layout string) bool {
		_, err := time.Parse(layout, date)
		return err == nil
	})
	if i < 0 {
		return 0, false
	}
	for _, layout := range clockLayouts {
		if t, err := time.ParseInLocation(dateLayouts[i]+"|"+layout, date+"|"+clock, im.location); err == nil {
			return t.Unix(), true
		}
	}
	return 0, false
}

func (im *importer) eitherOrder(c cell, m []string, clock string) (second int64, ok bool) {
	first, mark, next, year := m[1], m[2], m[3], m[4]
	if len(year) == 2 {
		year = "20" + year
	}
	dmy, isDMY := im.parseTime(year+"-"+next+"-"+first, clock)
	mdy, isMDY := im.parseTime(year+"-"+first+"-"+next, clock)
	switch d := &im.dates; {
	case im.order == dayFirst:
		return dmy, isDMY
	case im.order == monthFirst:
		return mdy, isMDY
	case isDMY != isMDY:
		d.dayFirst, d.monthFirst = d.dayFirst || isDMY, d.monthFirst || isMDY
	case dmy != mdy:
		d.open = append(d.open, openDate{len(im.entries), c.line, c.text, dmy, mdy, mark == "."})
	}
	if isDMY {
		return dmy, true
	}
	return mdy, isMDY
}

func (im *importer) settleDates() {
	for _, date := range im.dates.open {
		switch expires := &im.entries[date.entry].User.Expires; {
		case !im.dates.monthFirst && (im.dates.dayFirst || date.dotted): // no locale puts the month first before a dot
			*expires = date.dmy
		case im.dates.monthFirst && !im.dates.dayFirst:
			*expires = date.mdy
		default:
			im.errors.add(date.line, "the date %s could start with the day or the month; add --dates dmy or --dates mdy", quote(date.text))
		}
	}
}
