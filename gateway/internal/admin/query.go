package admin

import (
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/internal/manage"
	"mmgate/gateway/internal/reason"
)

// The query parameters that choose users. Each route also takes status and name, which may be repeated.
var (
	filterParams    = []string{"search", "online", "expires_within_secs", "used_over_bytes", "used_over_percent"}
	pageParams      = slices.Concat(filterParams, []string{"sort", "reverse", "offset", "limit"})
	listParams      = slices.Concat(pageParams, []string{"envelope"})
	selectionParams = slices.Concat(filterParams, []string{"all", "dry_run"})
	filterLists     = []string{"status", "name"}
)

// params reads query parameters, and keeps the first error. An empty value is an
// error too: it is most likely a script's unset variable, and would select everyone.
type params struct {
	values url.Values
	err    error
}

func (p *params) fail(name, format string, args ...any) {
	if p.err == nil {
		p.err = badRequest("%s %s", name, fmt.Sprintf(format, args...))
	}
}

func (p *params) text(name string) string {
	if p.values.Has(name) && p.values.Get(name) == "" {
		p.fail(name, "is empty")
	}
	return p.values.Get(name)
}

func (p *params) flag(name string, unset bool) bool {
	if !p.values.Has(name) {
		return unset
	}
	on, err := strconv.ParseBool(p.values.Get(name))
	if err != nil {
		p.fail(name, "must be true or false")
	}
	return on
}

// number returns nil for a parameter that is not given.
func (p *params) number(name string, least, most int64) *int64 {
	if !p.values.Has(name) {
		return nil
	}
	n, err := strconv.ParseInt(p.values.Get(name), 10, 64)
	if err != nil || n < least || n > most {
		p.fail(name, "must be a whole number from %d to %d", least, most)
	}
	return &n
}

func (p *params) percent(name string) *float64 {
	if !p.values.Has(name) {
		return nil
	}
	n, err := strconv.ParseFloat(p.values.Get(name), 64)
	if err != nil || math.IsNaN(n) || n < 0 || n > 100 {
		p.fail(name, "must be a number from 0 to 100")
	}
	return &n
}

// oneOf returns the choice that is written as text.
func oneOf[T any](p *params, name, text string, choices []T) (choice T) {
	var names []string
	for _, c := range choices {
		if fmt.Sprint(c) == text {
			return c
		}
		names = append(names, fmt.Sprint(c))
	}
	p.fail(name, "cannot be %.64q; use one of %s", text, strings.Join(names, ", "))
	return choice
}

func (p *params) statuses() (all []reason.Reason) {
	for _, value := range p.values["status"] {
		for text := range strings.SplitSeq(value, ",") {
			all = append(all, oneOf(p, "status", strings.TrimSpace(text), manage.Statuses))
		}
	}
	return all
}

func (p *params) names() map[string]bool {
	names := map[string]bool{}
	for _, name := range p.values["name"] {
		if name == "" {
			p.fail("name", "is empty")
		}
		names[name] = true
	}
	return names
}

func (p *params) filter() manage.Filter {
	f := manage.Filter{
		Names: p.names(), Text: p.text("search"), Online: p.flag("online", false), Statuses: p.statuses(),
		ExpiresWithin:   time.Duration(orZero(p.number("expires_within_secs", 1, int64(maxExtend/time.Second)))) * time.Second,
		UsedOverBytes:   p.number("used_over_bytes", 0, math.MaxInt64),
		UsedOverPercent: p.percent("used_over_percent"),
	}
	if p.values.Has("online") && !f.Online { // its sender may mean those who are offline, and would get everyone
		p.fail("online", "can only be true")
	}
	return f
}

func (p *params) page() manage.Query {
	q := manage.Query{
		Filter: p.filter(), Reverse: p.flag("reverse", false),
		Offset: int(orZero(p.number("offset", 0, math.MaxInt32))), Limit: int(orZero(p.number("limit", 1, math.MaxInt32))),
	}
	if p.values.Has("sort") {
		q.Order = oneOf(p, "sort", p.values.Get("sort"), manage.Orders)
	}
	return q
}

func (p *params) selection() manage.Selection {
	s := manage.Selection{Filter: p.filter(), DryRun: p.flag("dry_run", false)}
	if everyone := p.flag("all", false); everyone != s.IsZero() {
		p.fail("the query", "needs either a filter, such as status=expired, or all=true")
	}
	return s
}
