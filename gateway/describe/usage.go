package describe

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"net/url"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"mmgate/gateway/api"
	"mmgate/gateway/describe/units"
	"mmgate/gateway/internal/users/exchange"
)

// UsageQuery says which traffic to report. It is comparable.
type UsageQuery struct {
	From, To string // UTC days; empty for all time
	User     string // empty for all
	Fleet    bool

	Workers, Users, Days bool // the tables that are wanted

	Top  int  // the most users to list, or 0 for all
	Idle bool // list users with no traffic too, as a bill does
}

// SetPeriod reads text as units.ParsePeriod does.
func (q *UsageQuery) SetPeriod(text string, now time.Time) error {
	first, last, err := units.ParsePeriod(text, now)
	if !last.IsZero() {
		q.From, q.To = first.Format(time.DateOnly), last.Format(time.DateOnly)
	}
	return err
}

// Usage is the traffic of a period.
type Usage struct {
	From    string      `json:"from,omitempty"`
	To      string      `json:"to,omitempty"`
	Total   api.Usage   `json:"total"` // needs the table of workers or of days
	Workers []api.Usage `json:"workers"`
	Users   []api.Usage `json:"users"`
	Days    []api.Usage `json:"days,omitempty"`
}

// ReadUsage asks a gateway for the tables that q wants.
func ReadUsage(ctx context.Context, c *api.Client, q UsageQuery) (*Usage, error) {
	ask := func(query url.Values) ([]api.Usage, error) {
		maps.Copy(query, url.Values{"from": {q.From}, "to": {q.To}, "user": {q.User}, "fleet": {strconv.FormatBool(q.Fleet)}})
		return api.Get[[]api.Usage](ctx, c, "/v1/usage?"+query.Encode())
	}
	byUser := url.Values{"by": {"user"}}
	if q.Idle {
		byUser.Set("idle", "true")
	} else if q.Top > 0 {
		byUser.Set("limit", strconv.Itoa(q.Top))
	}
	// Each query reads the whole period, so they run concurrently.
	r := &Usage{From: q.From, To: q.To}
	var errs [3]error
	var asking sync.WaitGroup
	if q.Workers {
		asking.Go(func() { r.Workers, errs[0] = ask(url.Values{"by": {"worker"}}) })
	}
	if q.Users {
		asking.Go(func() { r.Users, errs[1] = ask(byUser) })
	}
	if q.Days {
		asking.Go(func() { r.Days, errs[2] = ask(url.Values{"by": {"day"}}) })
	}
	asking.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	whole := r.Days
	if q.Workers {
		whole = r.Workers
	}
	for _, u := range whole {
		r.Total = api.Usage{Up: r.Total.Up + u.Up, Down: r.Total.Down + u.Down, Total: r.Total.Total + u.Total, Connects: r.Total.Connects + u.Connects}
	}
	if q.User != "" && len(whole) == 0 {
		// A misspelt name must not pass for an idle user.
		if _, err := api.Get[api.User](ctx, c, api.Path("/v1/users", q.User)); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Period names the report's days.
func (r *Usage) Period() string {
	if r.From == "" {
		return "All time"
	}
	return r.From + " to " + r.To + " UTC"
}

// Share is a row's percentage of the total.
func (r *Usage) Share(u api.Usage) float64 {
	return min(100*float64(u.Total)/float64(max(r.Total.Total, 1)), 100) // a table may be a moment younger than the total
}

// WriteCSV writes the table of one group: "user", "day" or "worker". It starts with a
// byte-order mark if a name is not ASCII, or Excel would garble it.
func (r *Usage) WriteCSV(w io.Writer, group string) error {
	records := [][]string{{"group", "name", "bytes_down", "bytes_up", "bytes_total", "connections"}}
	for _, u := range map[string][]api.Usage{"user": r.Users, "day": r.Days, "worker": r.Workers}[group] {
		name := cmp.Or(u.Day, u.Worker, exchange.Cell(u.User))
		if utf8.RuneCountInString(name) != len(name) {
			records[0][0] = "\ufeffgroup"
		}
		records = append(records, []string{group, name, fmt.Sprint(u.Down), fmt.Sprint(u.Up), fmt.Sprint(u.Total), fmt.Sprint(u.Connects)})
	}
	return csv.NewWriter(w).WriteAll(records)
}
