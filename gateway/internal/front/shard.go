package front

import (
	"sync/atomic"

	"mmgate/balancer"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/resolver"
)

// shard is what one loop's sessions share. Only that loop touches it.
type shard struct {
	g    *Server
	loop *relay.Loop

	searcher *resolver.Searcher // nil without users, as is replier
	replier  *mask.Replier

	waiting crowd // clients that have yet to say who they are
	masked  crowd // strangers at the mask site

	spare   []*setup
	targets map[balancer.Target]string
}

const (
	spareSetups  = 256
	targetsNamed = 4096
)

func newShard(g *Server, loop *relay.Loop) *shard {
	sh := &shard{g: g, loop: loop, targets: map[balancer.Target]string{}}
	sh.waiting.size, sh.masked.size = &g.Metrics.Waiting, &g.Metrics.Masked
	if g.Resolver != nil {
		sh.searcher, sh.replier = g.Resolver.NewSearcher(), mask.NewReplier()
	}
	return sh
}

// evictStranger ends the connection that is least likely to be a customer's, if there is one.
func (sh *shard) evictStranger(why reason.Reason) bool {
	return sh.masked.evict(why) || sh.waiting.evict(why)
}

// nameOf is Target.String without an allocation for each client.
func (sh *shard) nameOf(t balancer.Target) string {
	name, ok := sh.targets[t]
	if !ok {
		if len(sh.targets) >= targetsNamed {
			clear(sh.targets)
		}
		name = t.String()
		sh.targets[t] = name
	}
	return name
}

// crowd lists sessions that anyone can open, oldest first. When it is full the oldest goes, so
// holding it full keeps nobody out.
type crowd struct {
	oldest, newest *session
	size           *atomic.Int64 // over all loops
}

// place is a session's part of a crowd.
type place struct {
	crowd        *crowd
	older, newer *session
}

// join adds s. The limit can be passed by one on a loop that has nobody else to evict.
func (c *crowd) join(s *session, limit int, why reason.Reason) {
	if c.size.Add(1) > int64(limit) {
		c.evict(why)
	}
	s.place = place{crowd: c, older: c.newest}
	if c.newest != nil {
		c.newest.place.newer = s
	} else {
		c.oldest = s
	}
	c.newest = s
}

func (c *crowd) evict(why reason.Reason) bool {
	if c.oldest == nil {
		return false
	}
	c.oldest.why = reason.None // that it was masked has been counted
	c.oldest.end(why)
	return true
}

func (p *place) leave() {
	c := p.crowd
	if c == nil {
		return
	}
	if p.older != nil {
		p.older.place.newer = p.newer
	} else {
		c.oldest = p.newer
	}
	if p.newer != nil {
		p.newer.place.older = p.older
	} else {
		c.newest = p.older
	}
	c.size.Add(-1)
	*p = place{}
}
