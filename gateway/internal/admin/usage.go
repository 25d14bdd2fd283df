package admin

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/store"
)

// maxUsageRows bounds an answer, which is built in memory.
const maxUsageRows = 1_000_000

func (s *Server) usage(r *Request) (any, error) {
	q, err := readQuery(r.URL.Query())
	if err != nil {
		return nil, err
	}
	idle, err := r.flag("idle")
	if err != nil {
		return nil, err
	}
	if idle && (!q.ByUser || q.ByDay || q.ByWorker || q.Limit <= maxUsageRows) {
		return nil, badRequest("idle goes with by=user alone, and no limit")
	}
	rows, err := s.usageRows(r, q)
	if err != nil {
		return nil, err
	}
	if idle {
		rows = s.withIdleUsers(rows, q.Name)
	}
	if len(rows) > maxUsageRows {
		return nil, badRequest("the answer has over %d rows; ask for fewer days, or set a limit", maxUsageRows)
	}
	return list(func(yield func(any) bool) {
		for _, row := range rows {
			u := api.Usage{User: row.Name, Worker: row.Worker, Up: row.Up, Down: row.Down, Total: row.Bytes(), Connects: row.Connects}
			if q.ByDay {
				u.Day = row.Day.String()
			}
			if !yield(u) {
				return
			}
		}
	}), nil
}

func (s *Server) usageRows(r *Request, q store.Query) ([]store.Usage, error) {
	wholeFleet, err := r.flag("fleet")
	if err != nil {
		return nil, err
	}
	if wholeFleet {
		return askFleet(r.Context(), s, func(ctx context.Context, f Fleet) ([]store.Usage, error) { return f.Usage(ctx, q) })
	}
	return s.opts.Users.Usage(r.Context(), q)
}

// withIdleUsers adds a row of zeros for each user who has none, or only for the one named.
func (s *Server) withIdleUsers(rows []store.Usage, only string) []store.Usage {
	listed := make(map[string]bool, len(rows))
	for _, row := range rows {
		listed[row.Name] = true
	}
	for v := range s.opts.Users.All() {
		if !listed[v.Name] && (only == "" || only == v.Name) {
			rows = append(rows, store.Usage{Name: v.Name})
		}
	}
	return rows
}

func readQuery(values url.Values) (q store.Query, err error) {
	q.Name, q.Limit = values.Get("user"), maxUsageRows+1
	if q.From, err = readDay(values, "from"); err != nil {
		return q, err
	}
	if q.To, err = readDay(values, "to"); err != nil {
		return q, err
	}
	if q.To != 0 && q.To < q.From {
		return q, badRequest("the period ends on %v, before it starts on %v", q.To, q.From)
	}
	if text := values.Get("limit"); text != "" {
		if q.Limit, err = strconv.Atoi(text); err != nil || q.Limit < 1 || q.Limit > maxUsageRows {
			return q, badRequest("limit must be a number from 1 to %d", maxUsageRows)
		}
	}
	groups := map[string]*bool{"day": &q.ByDay, "user": &q.ByUser, "worker": &q.ByWorker}
	for name := range strings.FieldsFuncSeq(strings.Join(values["by"], ","), func(r rune) bool { return r == ',' }) {
		if groups[name] == nil {
			return q, badRequest("cannot group by %.64q; use day, user or worker", name)
		}
		*groups[name] = true
	}
	return q, nil
}

func readDay(values url.Values, name string) (store.Day, error) {
	if values.Get(name) == "" {
		return 0, nil
	}
	t, err := time.Parse(time.DateOnly, values.Get(name))
	// Programs say "from the start" with the year 1 or 1970, but a year between those is another calendar's.
	if err == nil && t.Year() > 1 && t.Year() < 1900 {
		return 0, badRequest("%s: %v", name, api.CheckYear(t.Year()))
	}
	if err != nil {
		return 0, badRequest("%s must be a day like 2030-01-31", name)
	}
	return max(store.DayOf(t), 1), nil // day 0 would read as "no end"
}
