package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/internal/users"
)

const (
	// deadAfter is how long a silent process's connections go on counting.
	deadAfter = 15 * time.Second

	describeEvery = time.Second

	// messageLife is how long messages are sent again while rounds fail. A late one would cut the wrong connections.
	messageLife = 5 * time.Second
)

// bulletin is what one process tells the others of its connections.
type bulletin struct {
	Member string       `json:"member"`
	Whole  bool         `json:"whole,omitzero"` // it replaces all that the member has said
	Asks   bool         `json:"asks,omitzero"`  // every other member should send a whole one
	Users  []users.News `json:"users,omitempty"`

	Messages []users.Message `json:"messages,omitempty"`
}

// presence is the exchange of bulletins. It is guarded by Fleet.turn.
type presence struct {
	dir    *users.Directory
	member string // "PROCESS.ORIGIN", so older processes sort first; "" for a visitor
	origin string

	told        int64 // how many bulletins there had been at the last round; -1 if unknown
	whole, asks bool  // for the next bulletin

	messages   []users.Message // that no round has delivered yet
	messagesAt time.Time       // when the oldest was taken

	heard       map[string]bool // members whose connections may be counted here
	evicted     map[string]bool
	heardAt     time.Time
	describedAt time.Time
}

func (p *presence) enter(dir *users.Directory) {
	origin, _ := dir.Store().Origin() // without it the process ID still tells members apart
	*p = presence{
		dir: dir, member: fmt.Sprintf("%019d.%s", dir.Process(), origin), origin: origin,
		told: -1, whole: true, asks: true, heard: map[string]bool{}, evicted: map[string]bool{},
	}
}

func (p *presence) fill(req *request, opts *Options) {
	if p.member == "" {
		return
	}
	req.Member, req.Dead, req.Told = p.member, deadAfter.Milliseconds(), p.told
	if len(p.messages) == 0 || time.Since(p.messagesAt) > messageLife {
		p.messages, p.messagesAt = nil, time.Now()
	}
	// Messages are taken first and heard last, so that none overtakes the news that came before it.
	p.messages = append(p.messages, p.dir.TakeMessages()...)
	b := bulletin{Member: p.member, Whole: p.whole, Asks: p.asks, Users: p.dir.TakeNews(p.whole), Messages: p.messages}
	if b.Whole || b.Asks || len(b.Users) > 0 || len(b.Messages) > 0 {
		req.News = string(marshal(b))
	}
	p.whole, p.asks = false, false

	// During an upgrade the newest process speaks for the box.
	if time.Since(p.describedAt) >= describeEvery-roundEvery/2 && !p.dir.Succeeded() {
		p.describedAt = time.Now()
		if origin, err := p.dir.Store().Origin(); err == nil {
			p.origin = origin
		}
		e := edgeRow{Name: opts.Name, Member: p.member}
		if opts.Info != nil {
			e.Info = opts.Info()
		}
		req.Box, req.Edge = p.origin, string(marshal(e))
	}
}

// interrupted follows a round that had no effect, or an unknown one. After a
// failure, what was heard before cannot be built on either.
func (p *presence) interrupted(spoke, failed bool) {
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

func (p *presence) hear(a *answer) {
	if p.member == "" {
		return
	}
	p.told, p.heardAt, p.messages = a.told, time.Now(), nil
	p.whole, p.asks = a.absent, a.missed
	for _, text := range a.heard {
		var b bulletin
		if json.Unmarshal([]byte(text), &b) != nil {
			continue
		}
		// This box's other processes are counted through the store.
		if b.Member == p.member || p.dir.Store().Alive(processOf(b.Member)) {
			continue
		}
		p.whole = p.whole || b.Asks
		p.heard[b.Member] = true
		p.dir.Hear(b.Member, b.Member < p.member, b.Whole, b.Users)
		p.dir.Deliver(b.Member, b.Messages)
	}
	p.forgetAllBut(a.members)
}

func (p *presence) forgetAllBut(alive []string) {
	for member := range p.heard {
		if !slices.Contains(alive, member) {
			delete(p.heard, member)
			p.dir.ForgetEdges(func(m string) bool { return m == member })
		}
	}
}

func processOf(member string) int64 {
	text, _, _ := strings.Cut(member, ".")
	id, _ := strconv.ParseInt(text, 10, 64)
	return max(id, 1) // Store.Alive takes no lower one
}

// evict strikes off dead processes of this box, so that their connections stop
// counting at once. One that comes back runs elsewhere, on a copy of this store.
func (f *Fleet) evict(ctx context.Context, members []string) {
	p := &f.presence
	for _, member := range members {
		if member == p.member || !strings.HasSuffix(member, "."+p.origin) || f.dir.Store().Alive(processOf(member)) {
			continue
		}
		if !p.evicted[member] {
			p.evicted[member] = f.client.ZRem(ctx, f.key("alive"), member).Err() == nil
		} else if origin, err := f.dir.RenewOrigin(); err == nil {
			f.opts.Log.Warn("another edge runs on a copy of this box's store; this box now bills under an identity of its own")
			p.origin = origin
			return
		}
	}
}
