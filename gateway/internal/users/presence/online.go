package presence

import (
	"sync"
)

// onlineSet is the accounts that have a live part.
type onlineSet struct {
	mu  sync.Mutex
	set map[*live]struct{}
}

func (o *onlineSet) add(lv *live) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.set == nil {
		o.set = map[*live]struct{}{}
	}
	o.set[lv] = struct{}{}
}

func (o *onlineSet) remove(lv *live) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.set, lv)
}

// each calls fn for every online account, with the account's lock held.
func (o *onlineSet) each(fn func(*Account)) {
	o.mu.Lock()
	all := make([]*Account, 0, len(o.set))
	for lv := range o.set {
		all = append(all, lv.account)
	}
	o.mu.Unlock()
	for _, a := range all {
		a.mu.Lock()
		if a.live != nil {
			fn(a)
		}
		a.mu.Unlock()
	}
}
