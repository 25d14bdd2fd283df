package fleet

import (
	"context"
	"strings"
	"time"
)

// returnsOfAClone is how often a process that was removed must come back to prove that it runs.
// One return proves nothing: Redis may get to a large round after its sender has died, and a
// snapshot or a replica brings back an old list. A live process comes back with every round.
const returnsOfAClone = 3

// A suspect is a member with this host's origin that is not a live process on this host.
type suspect struct {
	returns   int
	removedAt time.Time
}

// dropDeadProcesses removes dead processes of this host, so that their connections stop counting
// at once. One that keeps coming back runs elsewhere, on a copy of this store. The caller holds turn.
func (f *Fleet) dropDeadProcesses(ctx context.Context, members []string) {
	p := &f.gossip
	for member, g := range f.suspects {
		if time.Since(g.removedAt) > deadAfter {
			delete(f.suspects, member)
		}
	}
	for _, member := range members {
		if member == p.member || !strings.HasSuffix(member, "."+p.origin) || f.dir.Store().Alive(processOf(member)) {
			continue
		}
		g, known := f.suspects[member]
		if known {
			g.returns++
		}
		if g.returns >= returnsOfAClone {
			f.renewOrigin()
			return
		}
		if err := f.client.ZRem(ctx, f.key("alive"), member).Err(); err == nil { // else the next round tries again
			f.suspects[member] = suspect{g.returns, time.Now()}
		} else {
			delete(f.suspects, member)
		}
	}
}

func (f *Fleet) renewOrigin() {
	origin, err := f.dir.Replica().RenewOrigin()
	if err != nil {
		return // the directory has reported it, and the next round tries again
	}
	f.opts.Log.Warn("another edge runs on a copy of this host's store; this host now bills under an identity of its own")
	f.gossip.origin = origin
	clear(f.suspects)
}
