package store

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"
)

// Query asks for usage, summed over all that it does not group by.
type Query struct {
	From, To                Day    // both included; a zero To has no end
	Name                    string // one user, or "" for all
	ByDay, ByUser, ByWorker bool
	Limit                   int // the most rows, or 0 for all
}

// Usage answers q from this store's history, earlier days first and then the largest first.
func (s *Store) Usage(ctx context.Context, q Query) (rows []Usage, err error) {
	if q.To == 0 {
		q.To = math.MaxInt32
	}
	if q.Limit <= 0 {
		q.Limit = -1
	}
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		rows, err = query(ctx, tx, scanUsage, `
			SELECT 0, iif(?1, day, 0), iif(?2, name, ''), iif(?3, worker, ''), '', sum(up), sum(down), sum(connects)
			FROM usage WHERE day BETWEEN ?4 AND ?5 AND ?6 IN ('', name)
			GROUP BY 2, 3, 4 ORDER BY 2, sum(up) + sum(down) DESC, 3, 4 LIMIT ?7`,
			q.ByDay, q.ByUser, q.ByWorker, int64(q.From), int64(q.To), q.Name, q.Limit)
		return err
	})
	return rows, err
}

// Report answers a Query as Store.Usage does, from rows that are given to it.
type Report struct {
	Query
	sums map[Usage]Traffic
}

// Add counts the row, if the query covers it.
func (r *Report) Add(u Usage) {
	if u.Day < r.From || r.To != 0 && u.Day > r.To || r.Name != "" && u.Name != r.Name {
		return
	}
	var key Usage
	if r.ByDay {
		key.Day = u.Day
	}
	if r.ByUser {
		key.Name = u.Name
	}
	if r.ByWorker {
		key.Worker = u.Worker
	}
	if r.sums == nil {
		r.sums = map[Usage]Traffic{}
	}
	r.sums[key] = r.sums[key].Plus(u.Traffic)
}

// Rows returns the answer.
func (r *Report) Rows() []Usage {
	var rows []Usage
	for key, sum := range r.sums {
		key.Traffic = sum
		rows = append(rows, key)
	}
	slices.SortFunc(rows, func(a, b Usage) int {
		return cmp.Or(cmp.Compare(a.Day, b.Day), cmp.Compare(b.Bytes(), a.Bytes()), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Worker, b.Worker))
	})
	if r.Limit > 0 && len(rows) > r.Limit {
		rows = rows[:r.Limit]
	}
	return rows
}
