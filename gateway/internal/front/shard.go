package front

import (
	"sync/atomic"

	"mmgate/balancer"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/site"
	"mmgate/gateway/internal/tlsconn"
	"mmgate/gateway/internal/webproxy"
)

const (
	maxSpareSetups = 256
	maxTargetNames = 4096
)

// shard is what one loop's connections share. Only that loop touches it.
type shard struct {
	srv  *Server
	loop *relay.Loop

	searcher *resolver.Searcher // nil without users, as is replier
	replier  *mask.Replier

	waiting evictionList // clients that have yet to say who they are
	masked  evictionList // strangers at the mask site

	handshakes  tlsconn.Worker
	handshaking evictionList         // those of waiting whose TLS handshake we have answered
	challengers evictionList         // see challenge.go
	visitors    map[*conn]*site.Conn // those that goroutines serve; see site.go

	followed int // see stalls.go

	spareSetups []*setup
	targetNames map[balancer.Target]string
	webStreams  map[*conn]webproxy.Stream
}

func newShard(srv *Server, loop *relay.Loop) *shard {
	sh := &shard{srv: srv, loop: loop, targetNames: map[balancer.Target]string{}, webStreams: map[*conn]webproxy.Stream{}}
	sh.waiting, sh.masked = newEvictionList(&srv.Metrics.Waiting), newEvictionList(&srv.Metrics.Masked)
	sh.handshaking = newEvictionList(&srv.Metrics.TLSHandshakes)
	sh.challengers, sh.visitors = newEvictionList(&srv.challengers), map[*conn]*site.Conn{}
	if srv.Resolver != nil {
		sh.searcher, sh.replier = srv.Resolver.NewSearcher(), mask.NewReplier()
	}
	return sh
}

func (sh *shard) newSetup(c *conn, fd int) (u *setup) {
	if last := len(sh.spareSetups) - 1; last >= 0 {
		u, sh.spareSetups = sh.spareSetups[last], sh.spareSetups[:last]
	} else {
		u = new(setup)
	}
	u.reader.conn, u.reader.fd = c, fd
	u.dialer.conn, u.dialer.fd = c, -1
	return u
}

func (sh *shard) recycle(u *setup) {
	*u = setup{}
	if len(sh.spareSetups) < maxSpareSetups {
		sh.spareSetups = append(sh.spareSetups, u)
	}
}

// targetName is Target.String without an allocation for each client.
func (sh *shard) targetName(t balancer.Target) string {
	name, ok := sh.targetNames[t]
	if !ok {
		if len(sh.targetNames) >= maxTargetNames {
			clear(sh.targetNames)
		}
		name = t.String()
		sh.targetNames[t] = name
	}
	return name
}

// abortReason is why the loop aborts a connection.
func (sh *shard) abortReason() reason.Reason {
	if sh.loop.Stopping() {
		return reason.Shutdown
	}
	return reason.Panic
}

// evictStranger closes the connection that is least likely to be a customer's, and reports whether there was one.
func (sh *shard) evictStranger(why reason.Reason) bool {
	if sh.masked.oldest != nil {
		return sh.masked.evictOldest(why)
	}
	return sh.waiting.evictOldest(why)
}

// isStranger reports whether c can be evicted: it is unidentified or masked.
func (c *conn) isStranger() bool { return c.waiting.has(c) || c.masked.has(c) }

// joinWaiting counts c towards limits.waiting until its reader finishes.
func (c *conn) joinWaiting() {
	if !c.isStranger() && !c.refused() {
		c.waiting.add(c, c.listener.snapshot.Config.Limits.Waiting, reason.TooManyWaiting)
	}
}

// evictionList holds connections that anyone can open, oldest first. When it is full the oldest is
// closed, so keeping it full shuts nobody out.
type evictionList struct {
	oldest, newest *conn
	links          map[*conn]evictionLinks // not in conn, which would keep them for life
	size           *atomic.Int64           // over all loops
}

type evictionLinks struct{ older, newer *conn }

func newEvictionList(size *atomic.Int64) evictionList {
	return evictionList{links: map[*conn]evictionLinks{}, size: size}
}

func (l *evictionList) has(c *conn) bool {
	_, ok := l.links[c]
	return ok
}

// add can pass the limit by one on a loop that has nobody else to evict.
func (l *evictionList) add(c *conn, limit int, why reason.Reason) {
	size := l.size.Add(1)
	if size > int64(limit) {
		l.evictOldest(why)
	}
	l.join(l.newest, c)
	l.join(c, nil)
}

func (l *evictionList) evictOldest(why reason.Reason) bool {
	if l.oldest == nil {
		return false
	}
	l.oldest.evict(why)
	return true
}

// remove does nothing if c is not in l.
func (l *evictionList) remove(c *conn) {
	if links, ok := l.links[c]; ok {
		delete(l.links, c)
		l.join(links.older, links.newer)
		l.size.Add(-1)
	}
}

// join makes two connections neighbours. Nil stands for an end of the list.
func (l *evictionList) join(older, newer *conn) {
	if older == nil {
		l.oldest = newer
	} else {
		l.links[older] = evictionLinks{l.links[older].older, newer}
	}
	if newer == nil {
		l.newest = older
	} else {
		l.links[newer] = evictionLinks{older, l.links[newer].newer}
	}
}
