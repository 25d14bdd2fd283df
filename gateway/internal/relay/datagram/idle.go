package datagram

import "time"

// A sender that names its client only once, as nginx does, may keep its session for longer than we
// keep the flow. So the origin of a flow that fell idle is remembered, and the sender's next datagram
// opens it again.
const (
	rememberFor   = 10 * time.Minute // at least; nginx's default proxy_timeout
	maxGeneration = 512              // origins, for each shard
)

// idleOrigins holds origins by their sender's key, in two generations. The shard's lock guards it.
type idleOrigins struct {
	newer, older map[key]Origin
	turned       time.Time
}

func (m *idleOrigins) put(k key, o Origin, now time.Time) {
	m.age(now)
	if len(m.newer) >= maxGeneration {
		m.newer, m.older, m.turned = nil, m.newer, now
	}
	if m.newer == nil {
		m.newer = map[key]Origin{}
	}
	m.newer[k] = o
}

// take returns and forgets the origin under k, or returns the zero Origin.
func (m *idleOrigins) take(k key, now time.Time) Origin {
	m.age(now)
	o, ok := m.newer[k]
	if !ok {
		o = m.older[k]
	}
	delete(m.newer, k)
	delete(m.older, k)
	return o
}

func (m *idleOrigins) age(now time.Time) {
	switch age := now.Sub(m.turned); {
	case age > 2*rememberFor:
		m.newer, m.older, m.turned = nil, nil, now
	case age > rememberFor:
		m.newer, m.older, m.turned = nil, m.newer, now
	}
}

// rememberIdle takes a flow that has fallen idle, or has been answered, out of the senders' index, and keeps its origin
// unless the sender has named another client since.
func (l *Listener) rememberIdle(f *flow) {
	if f.name == 0 {
		return
	}
	s := l.table.bySender.shard(f.name)
	s.Lock()
	defer s.Unlock()
	if s.flows[f.name] == f {
		s.remove(f.name, f)
		s.idle.put(f.name, f.origin, time.Now())
	}
}

// takeIdle returns the origin of the idle flow that the sender of path last named, or the zero Origin.
func (l *Listener) takeIdle(path Path) Origin {
	k := l.senderKey(path)
	s := l.table.bySender.shard(k)
	s.Lock()
	defer s.Unlock()
	return s.idle.take(k, time.Now())
}
