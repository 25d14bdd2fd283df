package store

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"math"
	"slices"
	"time"
)

// The bounds of the audit trail.
const (
	MaxAuditRows = 100_000
	MaxAuditAge  = 400 * 24 * time.Hour

	maxAuditNames = 1_000_000 // of all summaries together
)

const (
	auditColumns = "id, time, via, action, name, count, file, changes"

	// Among maxAuditNames hashes of this length, one search in 40 million finds a wrong summary.
	nameHashLen = 6
)

// AuditRow is one entry of the audit trail.
type AuditRow struct {
	ID, Time          int64
	Via, Action, Name string
	Count             int
	File, Changes     string
}

func scanAudit(rows *sql.Rows, r *AuditRow) error {
	return rows.Scan(&r.ID, &r.Time, &r.Via, &r.Action, &r.Name, &r.Count, &r.File, &r.Changes)
}

func appendNameHash(b []byte, name string) []byte {
	sum := sha256.Sum256([]byte(name))
	return append(b, sum[:nameHashLen]...)
}

// Audit returns up to limit rows, newest first. With a name they are that user's, and
// the summaries that include the user. Unless before is 0, their IDs are below it.
func (s *Store) Audit(ctx context.Context, name string, before int64, limit int) (rows []AuditRow, err error) {
	if before == 0 {
		before = math.MaxInt64
	}
	where, args := "id < ?", []any{before}
	if name != "" {
		where += " AND id IN (SELECT id FROM audit WHERE name = ? UNION SELECT entry FROM audit_names WHERE instr(hashes, ?))"
		args = append(args, name, appendNameHash(nil, name))
	}
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		rows, err = query(ctx, tx, scanAudit, "SELECT "+auditColumns+" FROM audit WHERE "+where+" ORDER BY id DESC LIMIT ?", append(args, limit)...)
		return err
	})
	return rows, err
}

// LatestAudit returns the newest n rows, newest first.
func (t *Tx) LatestAudit(n int) (rows []AuditRow) {
	if t.err == nil {
		rows, t.err = query(context.Background(), t.tx, scanAudit, "SELECT "+auditColumns+" FROM audit ORDER BY id DESC LIMIT ?", n)
	}
	return rows
}

// PutAudit writes a row over the one with its ID, and drops the oldest past MaxAuditRows.
func (t *Tx) PutAudit(r *AuditRow) {
	t.exec("REPLACE INTO audit ("+auditColumns+") VALUES (?,?,?,?,?,?,?,?)", r.ID, r.Time, r.Via, r.Action, r.Name, r.Count, r.File, r.Changes)
	t.exec("DELETE FROM audit WHERE id <= ?", r.ID-MaxAuditRows)
}

// AddAuditNames notes users whom a summary includes, and forgets the oldest past maxAuditNames.
func (t *Tx) AddAuditNames(entry int64, names []string) {
	const perRow = 5000
	for some := range slices.Chunk(names, perRow) {
		hashes := make([]byte, 0, len(some)*nameHashLen)
		for _, name := range some {
			hashes = appendNameHash(hashes, name)
		}
		t.exec("INSERT INTO audit_names VALUES ((SELECT coalesce(max(serial), 0) FROM audit_names) + ?, ?, ?)", len(some), entry, hashes)
	}
	t.exec("DELETE FROM audit_names WHERE serial <= last_insert_rowid() - ?", maxAuditNames)
}

// ExpireAudit drops the rows that are past MaxAuditAge.
func (t *Tx) ExpireAudit(now time.Time) {
	t.exec("DELETE FROM audit WHERE time < ?", now.Add(-MaxAuditAge).Unix())
	t.exec("DELETE FROM audit_names WHERE NOT EXISTS (SELECT 1 FROM audit WHERE id = entry)")
}

// Users returns one layer's stored records and tombstones of those names that have one.
func (t *Tx) Users(layer Layer, names []string) map[string]*User {
	if t.err != nil || len(names) == 0 {
		return nil
	}
	// A first start adds its users in order, and this spares it a lookup for each.
	var some bool
	t.err = t.tx.QueryRowContext(context.Background(), "SELECT EXISTS (SELECT 1 FROM users WHERE name BETWEEN ? AND ?)",
		slices.Min(names), slices.Max(names)).Scan(&some)
	if !some {
		return nil
	}
	list, _ := json.Marshal(names) // strings always encode
	var rows []User
	rows, t.err = query(context.Background(), t.tx, scanUser,
		"SELECT "+userColumns+" FROM users WHERE layer = ? AND name IN (SELECT value FROM json_each(?))", int(layer), string(list))
	byName := make(map[string]*User, len(rows))
	for i := range rows {
		byName[rows[i].Name] = &rows[i]
	}
	return byName
}
