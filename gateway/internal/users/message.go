package users

import (
	"encoding/json"
	"sync"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/store"
)

// The kinds of Message. One that a process does not know is passed over.
const (
	kindCheck  = "check"  // newcomers wait here: check the user's connections, and report
	kindReport = "report" // Holders is what a check has left
	kindYield  = "yield"  // cut the connections that Yield names
	kindKick   = "kick"   // cut all of the user's connections
	kindKicked = "kicked" // that was done
	kindSeen   = "seen"   // networks that have used secrets; it names no user
)

// maxOutbox is the most messages that wait for the store, or for Redis. The oldest are dropped.
const maxOutbox = 4096

// Message goes from one process to all others: on its box through the store, and at
// other edges through the fleet. The JSON names are the format of both.
type Message struct {
	Kind    string            `json:"kind"`
	Name    string            `json:"name,omitzero"`
	Tag     int64             `json:"tag,omitzero"`
	Holders []presence.Holder `json:"holders,omitempty"`
	Yield   presence.Yield    `json:"yield,omitzero"`
	Seen    []Sighting        `json:"seen,omitempty"`
}

type outbox struct {
	mu       sync.Mutex
	messages []Message
}

func (o *outbox) add(m Message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.messages) == maxOutbox {
		o.messages = o.messages[1:]
	}
	o.messages = append(o.messages, m)
}

func (o *outbox) take() []Message {
	o.mu.Lock()
	defer o.mu.Unlock()
	messages := o.messages
	o.messages = nil
	return messages
}

// message returns one about this user.
func (a *Account) message(kind string) Message {
	m := Message{Kind: kind, Name: a.name}
	if u := a.user.Load(); u != nil {
		m.Tag = tagOf(u)
	}
	return m
}

// send queues m for the other processes, if there are any. It never waits.
func (d *Directory) send(m Message) {
	if d.sharing.Load() {
		d.box.toBox.add(m)
	}
	if d.inFleet.Load() {
		d.box.toFleet.add(m)
	}
}

// sendReport first tells the store of the connections that the round has ended. Otherwise
// the reader could dismiss its newcomers before it learns that there is room.
func (d *Directory) sendReport(m Message) {
	if d.sharing.Load() && d.StoreError() == nil {
		d.flushUrgent()
	}
	d.send(m)
}

// TakeMessages returns what is to be sent to the other edges.
func (d *Directory) TakeMessages() []Message { return d.box.toFleet.take() }

// Deliver acts on another edge's messages.
func (d *Directory) Deliver(member string, messages []Message) {
	for _, m := range messages {
		if m.Kind == kindSeen {
			d.box.sightings.hear(m.Seen, presence.HourOf(d.now()))
		} else if a := d.lookup(m.Name); a != nil && a.owns(m.Tag, false) {
			a.receive(member, m)
		}
	}
}

// exchangeMessages reads and writes those of this box's processes. It reads no further than
// the rest of the store has been read, so that none overtakes a presence row. The caller holds mu.
func (d *Directory) exchangeMessages() {
	b := &d.box
	_ = d.writeMessages() // a failure has been reported, and a late message is of no use
	if len(b.others) == 0 || b.readTo == d.cursor {
		return
	}
	rows, err := d.store.Messages(b.readTo, d.cursor)
	if err != nil {
		d.reportStore(err)
		return
	}
	b.readTo = d.cursor
	for _, row := range rows {
		var messages []Message
		if !b.has(row.Process) || json.Unmarshal(row.Body, &messages) != nil {
			continue
		}
		for _, m := range messages {
			if a := d.lookup(m.Name); a != nil {
				a.receive(memberOf(row.Process), m)
			}
		}
	}
}

// writeMessages puts the queued ones in the store. The caller holds mu.
func (d *Directory) writeMessages() error {
	messages := d.box.toBox.take()
	if len(messages) == 0 {
		return nil
	}
	body, err := json.Marshal(messages)
	if err != nil {
		return err
	}
	return d.write(func(tx *store.Tx) error {
		tx.PutMessage(store.Message{Process: d.box.self.ID, Body: body}, d.now())
		return nil
	})
}

func (a *Account) receive(member string, m Message) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch m.Kind {
	case kindCheck:
		if a.live != nil && a.live.conns > 0 {
			a.openWaitlist().asked = true
		}
	case kindReport:
		if list := a.waitlist; list != nil && list.round != nil && list.round.reports != nil {
			list.round.reports[member] = m.Holders
		}
	case kindYield:
		a.yield(m.Yield)
	case kindKick:
		if a.live != nil {
			a.live.cutAll(reason.Kicked, a.dir.now())
			a.dir.send(a.message(kindKicked))
		}
	case kindKicked:
		a.dir.box.kicks.confirm(a, member)
	}
}
