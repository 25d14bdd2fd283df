package nginx

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	timeWhole = regexp.MustCompile(`^(\d{1,9}(ms|[smhdwMy]|$) *){1,8}$`)
	timePart  = regexp.MustCompile(`(\d+)(ms|[smhdwMy]|)`)
	timeUnits = map[string]time.Duration{
		"ms": time.Millisecond, "": time.Second, "s": time.Second, "m": time.Minute, "h": time.Hour,
		"d": day, "w": 7 * day, "M": 30 * day, "y": 365 * day,
	}
)

// time reads nginx's "30", "500ms" or "1h 30m".
func (c *converter) time(d *directive, word string) time.Duration {
	const longest = 3650 * day
	if !timeWhole.MatchString(word) {
		c.fail(d, `%q is not a time; write it like "30s"`, word)
		return 0
	}
	var total time.Duration
	for _, part := range timePart.FindAllStringSubmatch(word, -1) {
		n, _ := strconv.Atoi(part[1])
		unit := timeUnits[part[2]]
		total += time.Duration(min(int64(n), int64(longest/unit))) * unit
	}
	return min(total, longest)
}

// timeout returns the time in force under a name, or nginx's default for it.
func (c *converter) timeout(s scope, name string, otherwise time.Duration) time.Duration {
	if d := s.one(name); d != nil {
		return max(c.time(d, d.arg()), time.Millisecond)
	}
	return otherwise
}

// size reads nginx's "512", "64k" or "1m".
func (c *converter) size(d *directive, word string) int64 {
	digits, unit := strings.ToLower(word), int64(1)
	if rest, ok := strings.CutSuffix(digits, "k"); ok {
		digits, unit = rest, 1<<10
	} else if rest, ok := strings.CutSuffix(digits, "m"); ok {
		digits, unit = rest, 1<<20
	}
	n, err := strconv.ParseInt(digits, 10, 40)
	if err != nil || n < 0 {
		c.fail(d, `%q is not a fixed size; write it like "512k"`, word)
	}
	return n * unit
}

func (c *converter) number(d *directive, word string) int {
	n, err := strconv.ParseUint(word, 10, 31)
	if err != nil {
		c.fail(d, "%q is not a number; write a whole one", word)
	}
	return int(n)
}

// formatDuration writes a duration as people do: "10m", not "10m0s".
func formatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
