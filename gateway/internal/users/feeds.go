package users

import (
	"iter"

	"mmgate/gateway/internal/mtproto"
)

// SetSecondFeed loads feed, and from then on tells it all that Options.Secrets is told. It takes the
// place of an earlier second feed, and may be nil.
func (d *Directory) SetSecondFeed(feed SecretFeed) {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	x := &d.table.secrets
	if both, ok := x.feed.(feedPair); ok {
		x.feed = both[0]
	}
	if feed != nil {
		feed.Load(x.all)
		x.feed = feedPair{x.feed, feed}
	}
}

type feedPair [2]SecretFeed

func (p feedPair) Load(all iter.Seq2[mtproto.Secret, string]) {
	p[0].Load(all)
	p[1].Load(all)
}

func (p feedPair) Set(secret mtproto.Secret, domain string) {
	p[0].Set(secret, domain)
	p[1].Set(secret, domain)
}

func (p feedPair) Remove(secret mtproto.Secret) {
	p[0].Remove(secret)
	p[1].Remove(secret)
}
