package webhook

import (
	"encoding/json"
	"slices"
	"time"
)

const (
	// MaxQueued is the most messages that wait for one endpoint. The oldest makes room for a new one.
	MaxQueued = 10_000

	// giveUpAfter is how long a message is tried.
	giveUpAfter = 3 * 24 * time.Hour
)

// Message is an event on its way. The JSON names, like those of Queue, are the format of the saved state.
type Message struct {
	ID      string          `json:"id"`
	Type    string          `json:"type"`
	Subject string          `json:"subject"` // messages with the same one arrive in order
	Body    json.RawMessage `json:"body"`
	Queued  time.Time       `json:"queued"`

	refusals int
	retryAt  time.Time
}

// Queue is what one endpoint has yet to get, and counts of the rest.
type Queue struct {
	Endpoint  string     `json:"endpoint"` // a hash of the URL
	Messages  []*Message `json:"messages"` // oldest first
	Delivered int64      `json:"delivered"`
	Lost      int64      `json:"lost"`
	LastLost  time.Time  `json:"last_lost,omitzero"`
}

func (q *Queue) push(m *Message) {
	if len(q.Messages) >= MaxQueued {
		q.lose(q.Messages[0], m.Queued)
	}
	q.Messages = append(q.Messages, m)
}

func (q *Queue) remove(m *Message) {
	switch i := slices.Index(q.Messages, m); i {
	case -1: // it was pushed out while it was being sent
	case 0:
		q.Messages[0], q.Messages = nil, q.Messages[1:]
	default:
		q.Messages = slices.Delete(q.Messages, i, i+1)
	}
}

func (q *Queue) lose(m *Message, now time.Time) {
	q.remove(m)
	q.Lost++
	q.LastLost = now
}

// giveUp drops the messages that are too old.
func (q *Queue) giveUp(now time.Time) {
	for len(q.Messages) > 0 && now.Sub(q.Messages[0].Queued) > giveUpAfter {
		q.lose(q.Messages[0], now)
	}
}

// next returns the oldest message that is due. If there is none, it returns when one will be, or the zero time.
// A message that the receiver refuses holds up only those about the same subject.
func (q *Queue) next(now time.Time) (_ *Message, wake time.Time) {
	held := map[string]bool{}
	for _, m := range q.Messages {
		switch {
		case held[m.Subject]:
		case !m.retryAt.After(now):
			return m, time.Time{}
		default:
			held[m.Subject] = true
			if wake.IsZero() || m.retryAt.Before(wake) {
				wake = m.retryAt
			}
		}
	}
	return nil, wake
}
