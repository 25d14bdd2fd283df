package fleet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/presence"
)

const (
	// deadAfter is how long a silent process's connections go on counting.
	deadAfter = 15 * time.Second

	describeEvery = time.Second

	// messageLife is how long messages are sent again while rounds fail. A late one would cut the wrong connections.
	messageLife = 5 * time.Second
)

// announcement is what one process tells the others of its connections.
type announcement struct {
	Member string            `json:"member"`
	Whole  bool              `json:"whole,omitzero"` // it replaces all that the member has said
	Asks   bool              `json:"asks,omitzero"`  // every other member should send a whole one
	Users  []presence.Update `json:"users,omitempty"`

	Messages []presence.Message `json:"messages,omitempty"`
}

// gossip is the exchange of announcements. It is guarded by Fleet.turn.
type gossip struct {
	dir    *users.Directory
	member string // "PROCESS.ORIGIN", so older processes sort first; "" for a command on a stopped host
	origin string

	told        int64 // how many announcements there had been at the last round; -1 if unknown
	whole, asks bool  // for the next announcement

	messages   []presence.Message // that no round has delivered yet
	messagesAt time.Time          // when the oldest was taken

	heard       map[string]bool // members whose connections may be counted here
	heardAt     time.Time
	describedAt time.Time
}

func (p *gossip) enter(dir *users.Directory) {
	origin, _ := dir.Store().Origin() // without it the process ID still tells members apart
	*p = gossip{
		dir: dir, member: fmt.Sprintf("%019d.%s", dir.Replica().Process(), origin), origin: origin,
		told: -1, whole: true, asks: true, heard: map[string]bool{},
	}
}

func (p *gossip) fill(req *request, opts *Options) {
	if p.member == "" {
		return
	}
	req.Member, req.Dead, req.Told = p.member, deadAfter.Milliseconds(), p.told
	if len(p.messages) == 0 || time.Since(p.messagesAt) > messageLife {
		p.messages, p.messagesAt = nil, time.Now()
	}
	// Messages are taken first and heard last, so that none overtakes the updates that came before it.
	p.messages = append(p.messages, p.dir.Presence().TakeMessages()...)
	b := announcement{Member: p.member, Whole: p.whole, Asks: p.asks, Users: p.dir.Presence().TakeUpdates(p.whole), Messages: p.messages}
	if b.Whole || b.Asks || len(b.Users) > 0 || len(b.Messages) > 0 {
		req.Announcement = string(marshal(b))
	}
	p.whole, p.asks = false, false

	// During an upgrade the newest process speaks for the host.
	if time.Since(p.describedAt) >= describeEvery-roundEvery/2 && !p.dir.Replica().Succeeded() {
		p.describedAt = time.Now()
		if origin, err := p.dir.Store().Origin(); err == nil {
			p.origin = origin
		}
		e := edgeRow{Name: opts.Name, Member: p.member}
		if opts.Info != nil {
			e.Info = opts.Info()
		}
		req.Origin, req.Edge = p.origin, string(marshal(e))
	}
}

// interrupted follows a round that had no effect, or an unknown one. After a
// failure, what was heard before cannot be built on either.
func (p *gossip) interrupted(spoke, failed bool) {
	if p.member == "" {
		return
	}
	if spoke || failed {
		p.whole, p.asks = true, true
	}
	if failed {
		p.told, p.describedAt = -1, time.Time{}
	}
	if time.Since(p.heardAt) > deadAfter {
		p.forgetAllBut(nil)
	}
}

func (p *gossip) hear(a *answer) {
	if p.member == "" {
		return
	}
	p.told, p.heardAt, p.messages = a.told, time.Now(), nil
	p.whole, p.asks = a.absent, a.missed
	for _, text := range a.heard {
		var b announcement
		if json.Unmarshal([]byte(text), &b) != nil {
			continue
		}
		// The other process of an upgrade speaks of connections that move here. Its last
		// announcements may arrive after it has ended, and would count each of them twice.
		if b.Member == p.member || p.dir.Replica().Met(processOf(b.Member)) {
			continue
		}
		p.whole = p.whole || b.Asks
		p.heard[b.Member] = true
		p.dir.Replica().ApplyUpdates(b.Member, b.Member < p.member, b.Whole, b.Users)
		p.dir.Replica().Deliver(b.Member, b.Messages)
	}
	p.forgetAllBut(a.members)
}

func (p *gossip) forgetAllBut(alive []string) {
	for member := range p.heard {
		if !slices.Contains(alive, member) {
			delete(p.heard, member)
			p.dir.Replica().ForgetEdges(func(m string) bool { return m == member })
		}
	}
}

func processOf(member string) int64 {
	text, _, _ := strings.Cut(member, ".")
	id, _ := strconv.ParseInt(text, 10, 64)
	return max(id, 1) // Store.Alive takes no lower one
}
