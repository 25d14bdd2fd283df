package users

import (
	"iter"

	"mmgate/gateway/internal/mtproto"
)

// SetExtraFeed loads feed, and from then on tells it all that Options.Secrets is told. It takes the
// place of an earlier feed of that name, and may be nil.
func (d *Directory) SetExtraFeed(name string, feed SecretFeed) {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	x := &d.table.secrets
	all, ok := x.feed.(feeds)
	if !ok {
		all = feeds{"": x.feed}
		x.feed = all
	}
	delete(all, name)
	if feed != nil {
		feed.Load(x.all)
		all[name] = feed
	}
}

// feeds holds Options.Secrets under the empty name.
type feeds map[string]SecretFeed

func (f feeds) Load(all iter.Seq2[mtproto.Secret, string]) {
	for _, feed := range f {
		feed.Load(all)
	}
}

func (f feeds) Set(secret mtproto.Secret, domain string) {
	for _, feed := range f {
		feed.Set(secret, domain)
	}
}

func (f feeds) Remove(secret mtproto.Secret) {
	for _, feed := range f {
		feed.Remove(secret)
	}
}
