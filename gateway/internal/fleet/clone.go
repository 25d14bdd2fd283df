package fleet

import (
	"context"
	"strings"
	"time"
)

// returnsOfAClone is how often a process that was struck off must come back to prove that it runs.
// One return proves nothing: Redis may get to a large round after its sender has died, and a
// snapshot or a replica brings back an old list. A live process comes back with every round.
const returnsOfAClone = 3

// A ghost is a member with this box's origin that is not a live process on this box.
type ghost struct {
	returns  int
	struckAt time.Time
}

// dropDeadProcesses strikes off dead processes of this box, so that their connections stop counting
// at once. One that keeps coming back runs elsewhere, on a copy of this store. The caller holds turn.
func (f *Fleet) dropDeadProcesses(ctx context.Context, members []string) {
	p := &f.gossip
	for member, g := range f.ghosts {
		if time.Since(g.struckAt) > deadAfter {
			delete(f.ghosts, member)
		}
	}
	for _, member := range members {
		if member == p.member || !strings.HasSuffix(member, "."+p.origin) || f.dir.Store().Alive(processOf(member)) {
			continue
		}
		g, known := f.ghosts[member]
		if known {
			g.returns++
		}
		if g.returns >= returnsOfAClone {
			f.billApart()
			return
		}
		if err := f.client.ZRem(ctx, f.key("alive"), member).Err(); err == nil { // else the next round tries again
			f.ghosts[member] = ghost{g.returns, time.Now()}
		} else {
			delete(f.ghosts, member)
		}
	}
}

func (f *Fleet) billApart() {
	origin, err := f.dir.Replica().RenewOrigin()
	if err != nil {
		return // the directory has reported it, and the next round tries again
	}
	f.opts.Log.Warn("another edge runs on a copy of this box's store; this box now bills under an identity of its own")
	f.gossip.origin = origin
	clear(f.ghosts)
}
