package store

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// plainUsage is the oracle: SQLite's own sums over the rows.
func plainUsage(t *testing.T, s *Store, q Query) (rows []Usage) {
	check(t, s.read(t.Context(), func(tx *sql.Tx) (err error) {
		rows, err = query(t.Context(), tx, scanUsage, `
			SELECT 0, iif(?1, day, 0), iif(?2, name, ''), iif(?3, worker, ''), '', sum(up), sum(down), sum(connects)
			FROM usage WHERE day >= ?4 AND (?5 = 0 OR day <= ?5) AND ?6 IN ('', name)
			GROUP BY 2, 3, 4 ORDER BY 2, sum(up) + sum(down) DESC, 3, 4 LIMIT iif(?7, ?7, -1)`,
			q.ByDay, q.ByUser, q.ByWorker, int64(q.From), int64(q.To), q.Name, q.Limit)
		return err
	}))
	return rows
}

func TestReportsAreTheSameWhetherOrNotDaysArePacked(t *testing.T) {
	s, err := Open(closed(t))
	check(t, err)
	defer s.Close()
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	name := func() string { return pick("alice", "bob", "Иван", "a\nb", "carol") }
	for range 30 {
		_, err := s.Write(func(tx *Tx) error {
			for range 1 + random.IntN(8) { // often to a day that is packed already
				traffic := Traffic{Up: random.Int64N(1 << 40), Down: random.Int64N(300), Connects: random.Int64N(3)}
				tx.AddUsage(&Usage{Day: Day(100 + 2*random.IntN(4)), Name: name(), Worker: pick("", "telegram", "w:1"), Slot: pick("x", "y"), Traffic: traffic})
			}
			return nil
		})
		check(t, err)
		for range 2 {
			for range 5 {
				q := Query{
					From: Day(99 + random.IntN(5)), To: Day(random.IntN(2) * (103 + random.IntN(5))), Name: pick("", "", name()),
					ByDay: random.IntN(2) == 0, ByUser: random.IntN(2) == 0, ByWorker: random.IntN(2) == 0, Limit: 3 * random.IntN(3),
				}
				got, err := s.Usage(t.Context(), q)
				check(t, err)
				if want := plainUsage(t, s, q); !slices.Equal(got, want) {
					t.Fatalf("%+v:\ngot  %v\nwant %v", q, got, want)
				}
			}
			check(t, s.PackDays(t.Context(), 106))
		}
	}
	check(t, s.read(t.Context(), func(tx *sql.Tx) error {
		packed, err := query(t.Context(), tx, scanDay, "SELECT day FROM packed_days")
		if !slices.Equal(packed, []Day{100, 102, 104}) {
			return fmt.Errorf("the packed days are %d, want all but today: %w", packed, err)
		}
		return err
	}))
}

func TestBrokenPackIsAnErrorAndNeverAWrongSum(t *testing.T) {
	s, err := Open(closed(t))
	check(t, err)
	defer s.Close()
	_, err = s.Write(func(tx *Tx) error {
		tx.AddUsage(&Usage{Day: 100, Name: "alice", Worker: "telegram", Traffic: Traffic{Up: 1 << 30}})
		return nil
	})
	check(t, err)
	check(t, s.PackDays(t.Context(), 101))
	for range len("alice") + len("telegram") + 8 {
		_, err = s.writer.ExecContext(t.Context(), "UPDATE packed_days SET rows = substr(rows, 1, length(rows) - 1)")
		check(t, err)
		if rows, err := s.Usage(t.Context(), Query{}); err == nil {
			t.Fatalf("a pack that was cut short gave %v", rows)
		}
	}
}
