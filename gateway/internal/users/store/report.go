package store

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"
)

// Query asks for usage, summed over all that it does not group by.
type Query struct {
	From, To                Day    // both included; a zero To has no end
	Name                    string // one user, or "" for all
	ByDay, ByUser, ByWorker bool
	Limit                   int // the most rows, or 0 for all
}

// daysWithUsage selects the days from ?1 to ?2 that have a row, with one lookup for each.
const daysWithUsage = `
	WITH RECURSIVE days(day) AS (
		SELECT min(day) FROM usage WHERE day >= ?1
		UNION ALL SELECT (SELECT min(day) FROM usage WHERE day > days.day) FROM days WHERE day < ?2
	) SELECT day FROM days WHERE day <= ?2`

func scanDay(rows *sql.Rows, day *Day) error { return rows.Scan((*int32)(day)) }

// Usage answers q from this store's history, earlier days first and then the largest first.
func (s *Store) Usage(ctx context.Context, q Query) (rows []Usage, err error) {
	report := Report{Query: q}
	err = s.read(ctx, func(tx *sql.Tx) error {
		days, err := query(ctx, tx, scanDay, daysWithUsage, int64(q.From), int64(cmp.Or(q.To, math.MaxInt32)))
		if err != nil {
			return err
		}
		for _, day := range days {
			if q.ByDay && q.Limit > 0 && len(report.rows) >= q.Limit { // later days would be cut off
				break
			}
			if err := report.addDay(ctx, tx, day); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return report.Rows(), nil
}

func (r *Report) addDay(ctx context.Context, tx *sql.Tx, day Day) error {
	if r.Name == "" { // one user's rows are found faster through the table's key
		packed, err := eachPackedRow(ctx, tx, day, r.Add)
		if packed || err != nil {
			return err
		}
	}
	return eachRow(ctx, tx, day, r.Name, r.Add)
}

// eachRow calls fn for a day's rows, by name: those of one user, or with "" all.
func eachRow(ctx context.Context, tx *sql.Tx, day Day, name string, fn func(Usage)) error {
	text, args := "SELECT name, worker, up, down, connects FROM usage WHERE day = ?", []any{int64(day)}
	if name != "" {
		text, args = text+" AND name = ?", append(args, name)
	}
	rows, err := tx.QueryContext(ctx, text, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err reports what matters
	u := Usage{Day: day}
	for rows.Next() {
		if err := rows.Scan(&u.Name, &u.Worker, &u.Up, &u.Down, &u.Connects); err != nil {
			return err
		}
		fn(u)
	}
	return rows.Err()
}

// Report answers a Query as Store.Usage does, from rows that are given to it.
type Report struct {
	Query
	rows   []Usage
	places map[group]int // in rows
	last   int           // the place that was added to last
}

// group is what a report's row is for.
type group struct {
	day          Day
	name, worker string
}

// Add counts the row, if the query covers it.
func (r *Report) Add(u Usage) {
	if u.Day < r.From || r.To != 0 && u.Day > r.To || r.Name != "" && u.Name != r.Name {
		return
	}
	var key group
	if r.ByDay {
		key.day = u.Day
	}
	if r.ByUser {
		key.name = u.Name
	}
	if r.ByWorker {
		key.worker = u.Worker
	}
	r.last = r.place(key)
	row := &r.rows[r.last]
	row.Traffic = row.Plus(u.Traffic)
}

// place finds or makes a group's row. Each day lists the users in the same order,
// so the row is usually the last one or the next, and no lookup is needed.
func (r *Report) place(key group) int {
	for i := r.last; i < min(r.last+2, len(r.rows)); i++ {
		if row := &r.rows[i]; row.Day == key.day && row.Name == key.name && row.Worker == key.worker {
			return i
		}
	}
	if i, ok := r.places[key]; ok {
		return i
	}
	if r.places == nil {
		r.places = map[group]int{}
	}
	key.name, key.worker = strings.Clone(key.name), strings.Clone(key.worker) // or they would keep a packed day in memory
	r.places[key] = len(r.rows)
	r.rows = append(r.rows, Usage{Day: key.day, Name: key.name, Worker: key.worker})
	return len(r.rows) - 1
}

// Rows returns the answer.
func (r *Report) Rows() []Usage {
	rows := slices.Clone(r.rows)
	slices.SortFunc(rows, func(a, b Usage) int {
		if order := cmp.Or(cmp.Compare(a.Day, b.Day), cmp.Compare(b.Bytes(), a.Bytes())); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Worker, b.Worker))
	})
	if r.Limit > 0 && len(rows) > r.Limit {
		rows = rows[:r.Limit]
	}
	return rows
}
