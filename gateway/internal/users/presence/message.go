package presence

import (
	"sync"

	"mmgate/gateway/internal/reason"
)

// The kinds of Message. One that an edge does not know is passed over.
const (
	kindCheck  = "check"  // newcomers wait here: check the user's connections, and report
	kindReport = "report" // Holders is what a check has left
	kindYield  = "yield"  // cut the connections that Yield names
	kindKick   = "kick"   // cut all of the user's connections
	kindKicked = "kicked" // that was done
	kindSeen   = "seen"   // networks that have used secrets; it names no user
)

// maxOutbox is the most messages that wait for Redis. The oldest are dropped.
const maxOutbox = 4096

// Message goes from one edge to all others. The JSON names are the fleet's format.
type Message struct {
	Kind    string     `json:"kind"`
	Name    string     `json:"name,omitzero"`
	Tag     int64      `json:"tag,omitzero"`
	Holders []Holder   `json:"holders,omitempty"`
	Yield   Yield      `json:"yield,omitzero"`
	Seen    []Sighting `json:"seen,omitempty"`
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
		m.Tag = TagOf(u)
	}
	return m
}

// send queues m for the other edges, if there are any. It never waits.
func (t *Tracker) send(m Message) {
	if t.inFleet.Load() {
		t.toFleet.add(m)
	}
}

// TakeMessages returns what is to be sent to the other edges.
func (t *Tracker) TakeMessages() []Message { return t.toFleet.take() }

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
		a.tracker.upgrade.noteKick(a)
		if a.live != nil {
			a.live.cutAll(reason.Kicked, a.tracker.now())
			a.tracker.send(a.message(kindKicked))
		}
	case kindKicked:
		a.tracker.kicks.confirm(a, member)
	}
}

// Deliver acts on another edge's messages. find returns a name's account, or nil.
func (t *Tracker) Deliver(member string, messages []Message, find func(name string) *Account) {
	for _, m := range messages {
		if m.Kind == kindSeen {
			t.sightings.addRemote(m.Seen, HourOf(t.now()))
		} else if a := find(m.Name); a != nil && a.Owns(m.Tag, false) {
			a.receive(member, m)
		}
	}
}
