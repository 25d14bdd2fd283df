package users

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"sync"

	"mmgate/gateway/internal/mtproto"
)

const (
	shardCount = 64

	// Past this many changes at once, the feed gets the whole table instead.
	replaceAbove = 4096
)

var shardSeed = maphash.MakeSeed()

// index finds accounts by secret. All methods but find and any need db.mu.
type index struct {
	shards [shardCount]shard

	duplicates map[mtproto.Secret][]*account // all holders of a secret that has several, the billed one first
	feed       SecretFeed
	touched    []mtproto.Secret // since publish
}

type shard struct {
	mu       sync.RWMutex
	accounts map[mtproto.Secret]*account
	_        [32]byte // to a cache line
}

func (x *index) shard(secret mtproto.Secret) *shard {
	return &x.shards[maphash.Comparable(shardSeed, secret)%shardCount]
}

func (x *index) find(secret mtproto.Secret) *account {
	s := x.shard(secret)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.accounts[secret]
}

func (x *index) any() (secret mtproto.Secret, ok bool) {
	for i := 0; i < shardCount && !ok; i++ {
		s := &x.shards[i]
		s.mu.RLock()
		for secret = range s.accounts {
			ok = true
			break
		}
		s.mu.RUnlock()
	}
	return secret, ok
}

func (x *index) holders(secret mtproto.Secret) []*account {
	if duplicates := x.duplicates[secret]; duplicates != nil {
		return duplicates
	}
	if a := x.find(secret); a != nil {
		return []*account{a}
	}
	return nil
}

func (x *index) add(secret mtproto.Secret, a *account) {
	holders := x.holders(secret)
	if !slices.Contains(holders, a) {
		holders = append(holders, a)
	}
	slices.SortFunc(holders, func(a, b *account) int {
		return cmp.Or(cmp.Compare(a.billingRank(), b.billingRank()), cmp.Compare(a.Name(), b.Name()))
	})
	x.set(secret, holders)
}

func (x *index) remove(secret mtproto.Secret, a *account) {
	x.set(secret, slices.DeleteFunc(x.holders(secret), func(b *account) bool { return a == b }))
}

func (x *index) set(secret mtproto.Secret, holders []*account) {
	delete(x.duplicates, secret)
	if len(holders) > 1 {
		if x.duplicates == nil {
			x.duplicates = map[mtproto.Secret][]*account{}
		}
		x.duplicates[secret] = holders
	}
	if x.feed != nil {
		x.touched = append(x.touched, secret)
	}
	s := x.shard(secret)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(holders) == 0 {
		delete(s.accounts, secret)
		return
	}
	if s.accounts == nil {
		s.accounts = map[mtproto.Secret]*account{}
	}
	s.accounts[secret] = holders[0]
}

// shrink gives back the room of the secrets that have gone.
func (x *index) shrink() {
	for i := range x.shards {
		s := &x.shards[i]
		smaller := maps.Collect(maps.All(s.accounts))
		s.mu.Lock()
		s.accounts = smaller
		s.mu.Unlock()
	}
}

func (x *index) attach(feed SecretFeed) {
	if x.feed = feed; feed != nil {
		feed.Load(x.all)
	}
}

// all yields each secret with its domain.
func (x *index) all(yield func(mtproto.Secret, string) bool) {
	for i := range x.shards {
		for secret, a := range x.shards[i].accounts {
			if !yield(secret, a.User().Domain) {
				return
			}
		}
	}
}

// publish tells the feed what has changed.
func (x *index) publish() {
	touched := x.touched
	x.touched = nil
	if len(touched) > replaceAbove {
		x.feed.Load(x.all)
		return
	}
	for _, secret := range touched {
		if a := x.find(secret); a != nil {
			x.feed.Set(secret, a.User().Domain)
		} else {
			x.feed.Remove(secret)
		}
	}
}
