package store

import (
	"context"
	"database/sql"
)

// These queries let a fleet put back what its Redis has dropped.

// UsageDays returns the days from first to last that have any usage, in order.
func (s *Store) UsageDays(ctx context.Context, first, last Day) (days []Day, err error) {
	// One seek for each day, where DISTINCT would read every row.
	const text = `WITH RECURSIVE days (day) AS (
		SELECT min(day) FROM usage WHERE day >= ?1
		UNION ALL SELECT (SELECT min(day) FROM usage WHERE day > days.day) FROM days WHERE day <= ?2
	) SELECT day FROM days WHERE day <= ?2`
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		days, err = query(ctx, tx, func(rows *sql.Rows, d *Day) error { return rows.Scan(d) }, text, int64(first), int64(last))
		return err
	})
	return days, err
}

// UsageAfter returns up to limit rows of after's day that follow it, by name, worker and slot.
func (s *Store) UsageAfter(ctx context.Context, after Usage, limit int) (rows []Usage, err error) {
	const text = "SELECT " + usageColumns + " FROM usage WHERE day = ? AND (name, worker, slot) > (?, ?, ?) ORDER BY name, worker, slot LIMIT ?"
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		rows, err = query(ctx, tx, scanUsage, text, int64(after.Day), after.Name, after.Worker, after.Slot, limit)
		return err
	})
	return rows, err
}

// RemovalsAfter returns the fleet's tombstones that are newer than the given records.
func (s *Store) RemovalsAfter(ctx context.Context, records []User) (tombstones []User, err error) {
	const text = "SELECT " + userColumns + " FROM users WHERE name = ? AND layer = ? AND deleted AND version > ?"
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		for i := 0; i < len(records) && err == nil; i++ {
			var found []User
			found, err = query(ctx, tx, scanUser, text, records[i].Name, int(Shared), records[i].Version)
			tombstones = append(tombstones, found...)
		}
		return err
	})
	return tombstones, err
}
