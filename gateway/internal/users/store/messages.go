package store

import (
	"context"
	"database/sql"
	"time"
)

// messageLife is how long a message is kept for a process that is slow to read it.
const messageLife = time.Minute

// Message is what one process says to the others that have the store open.
type Message struct {
	Process int64
	Body    []byte
}

// PutMessage adds a message, and forgets the old ones.
func (t *Tx) PutMessage(m Message, now time.Time) {
	t.exec("DELETE FROM messages WHERE sent < ?", now.Add(-messageLife).Unix())
	t.exec("INSERT INTO messages (rev, process, sent, body) VALUES (?,?,?,?)", t.nextRev(), m.Process, now.Unix(), m.Body)
}

// DropMessages forgets all messages.
func (t *Tx) DropMessages() { t.exec("DELETE FROM messages") }

// Messages returns those written after one revision and up to another, in order.
func (s *Store) Messages(after, upTo int64) (all []Message, err error) {
	ctx := context.Background()
	scan := func(rows *sql.Rows, m *Message) error { return rows.Scan(&m.Process, &m.Body) }
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		all, err = query(ctx, tx, scan, "SELECT process, body FROM messages WHERE rev > ? AND rev <= ? ORDER BY rev", after, upTo)
		return err
	})
	return all, err
}
