// Package audit keeps the trail of changes to users: when, through what, and what changed.
// An entry is written in the transaction of its change, and never holds a secret.
package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/store"
)

// MaxSingle is the most users in a change that gives each an entry. A larger one gets a summary.
const MaxSingle = 100

type viaKey struct{}

// WithVia returns a context whose changes are recorded as coming through via, such as api.ViaPanel.
func WithVia(ctx context.Context, via string) context.Context {
	return context.WithValue(ctx, viaKey{}, via)
}

// Via returns what WithVia was given, or api.ViaAPI.
func Via(ctx context.Context) string {
	if via, ok := ctx.Value(viaKey{}).(string); ok {
		return via
	}
	return api.ViaAPI
}

// Batch collects the changes of one transaction that came through one way.
type Batch struct {
	Via string

	// Continues says that an earlier transaction may have made a part of the same
	// change. If that has left a summary lately, this batch adds to it.
	Continues bool

	// Summarize asks for a summary even if this part of the change is small.
	Summarize bool

	singles   []Change // the first MaxSingle
	summaries []*summary
	count     int
}

// Add takes in a change, and reports whether it changes anything.
func (b *Batch) Add(c Change) bool {
	action := c.action(b.Via)
	if action == "" {
		return false
	}
	b.count++
	if b.count <= MaxSingle {
		b.singles = append(b.singles, c)
	}
	b.summaryOf(action).add(&c)
	return true
}

func (b *Batch) summaryOf(action string) *summary {
	for _, s := range b.summaries {
		if s.action == action {
			return s
		}
	}
	s := &summary{action: action}
	b.summaries = append(b.summaries, s)
	return s
}

// Write puts the batch's entries into the transaction.
func (b *Batch) Write(tx *store.Tx, now time.Time) {
	if b.count == 0 {
		return
	}
	const actions = 4
	latest := tx.LatestAudit(actions)
	var id int64
	if len(latest) > 0 {
		id = latest[0].ID
	}
	if b.count <= MaxSingle && !b.Summarize {
		for _, c := range b.singles {
			id++
			tx.PutAudit(&store.AuditRow{
				ID: id, Time: now.Unix(), Via: b.Via, Action: c.action(b.Via), Name: c.name(), Count: 1, File: c.file(), Changes: encode(c.settings()),
			})
		}
		return
	}
	for _, s := range b.summaries {
		row := b.earlierPart(latest, s.action, now)
		if row == nil {
			id++
			row = &store.AuditRow{ID: id, Via: b.Via, Action: s.action}
		}
		s.addTo(row)
		row.Time = now.Unix()
		tx.PutAudit(row)
		tx.AddAuditNames(row.ID, s.names)
	}
}

// earlierPart returns the summary that the batch continues, or nil. No single entry lies between them.
func (b *Batch) earlierPart(latest []store.AuditRow, action string, now time.Time) *store.AuditRow {
	const longestPause = 10 * time.Second
	for i, row := range latest {
		if !b.Continues || row.Name != "" || row.Via != b.Via || now.Sub(time.Unix(row.Time, 0)).Abs() > longestPause {
			break
		}
		if row.Action == action {
			return &latest[i]
		}
	}
	return nil
}

func encode(changes []api.AuditChange) string {
	text, _ := json.Marshal(append([]api.AuditChange{}, changes...)) // each value has been encoded or parsed
	return string(text)
}

// Query chooses a page of the trail.
type Query struct {
	User   string // "" for all
	Before int64  // an entry's ID; 0 for the newest
	Limit  int
}

// Read returns a page of the trail.
func Read(ctx context.Context, s *store.Store, q Query) (api.Audit, error) {
	page := api.Audit{Entries: []api.AuditEntry{}}
	rows, err := s.Audit(ctx, q.User, q.Before, q.Limit+1)
	if err != nil {
		return page, err
	}
	if len(rows) > q.Limit {
		rows = rows[:q.Limit]
		page.Next = rows[q.Limit-1].ID
	}
	for _, r := range rows {
		e := api.AuditEntry{ID: r.ID, Time: time.Unix(r.Time, 0).UTC(), Via: r.Via, Action: r.Action, Name: r.Name, Count: r.Count, File: r.File}
		if err := json.Unmarshal([]byte(r.Changes), &e.Changes); err != nil {
			return page, fmt.Errorf("read entry %d of the audit trail: %w", r.ID, err)
		}
		page.Entries = append(page.Entries, e)
	}
	return page, nil
}
