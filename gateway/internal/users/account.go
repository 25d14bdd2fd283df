package users

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

const (
	// maxRefusals is how many refusals an account remembers.
	maxRefusals = 8
	maxDetail   = 160
)

// Account is a name: its record, its usage and its connections. It outlives the
// record, so a user who is removed and comes back keeps their totals.
type Account struct {
	dir  *Directory
	name string
	user atomic.Pointer[store.User] // the record in force, or nil; stored under mu

	unsaved bool // in Directory.unsaved, and guarded as that is

	mu sync.Mutex
	// These three are written under both mu and Directory.mu, so either is enough to read them.
	layers [store.Layers]*store.User
	totals []store.Totals
	peers  []peer

	live     *live // nil while there is no connection and nothing to flush
	refusals []Refusal
}

// Refusal is a connection that was refused or cut, or a run of like ones.
type Refusal struct {
	Time   time.Time // of the latest
	Reason reason.Reason
	Client netip.Addr
	Detail string
	Count  int
}

// Cutter ends a connection. Cut is called at most once, from any goroutine, and
// never after Release has returned. It must not block or call the lease.
type Cutter interface {
	Cut(reason.Reason)
}

// Name returns the user's name.
func (a *Account) Name() string { return a.name }

// AdTag returns the user's own tag, which is zero if they have none.
func (a *Account) AdTag() record.AdTag {
	if u := a.user.Load(); u != nil {
		return u.AdTag
	}
	return record.AdTag{}
}

// Admit lets in a connection whose handshake fitted secret, or says why not and
// remembers that. After reason.None the caller must Release the lease.
func (a *Account) Admit(l *Lease, client netip.Addr, secret mtproto.Secret, cutter Cutter) reason.Reason {
	client = client.Unmap()
	now := a.dir.now()
	a.mu.Lock()
	defer a.mu.Unlock()

	u := a.user.Load()
	why := a.standing(u, now)
	if why == reason.None && u.Secret != secret {
		why = reason.SecretChanged
	}
	if why == reason.None {
		why = a.room(u, client)
	}
	if why != reason.None {
		a.remember(now, why, client, "")
		return why
	}
	if a.live == nil {
		a.goLive(now)
	}
	*l = Lease{live: a.live, cutter: cutter, client: client.As16()}
	a.live.link(l)
	return reason.None
}

// standing says what keeps the user out altogether. The caller holds mu.
func (a *Account) standing(u *store.User, now time.Time) reason.Reason {
	switch {
	case u == nil:
		return reason.Removed
	case u.Disabled:
		return reason.Disabled
	case u.Expired(now):
		return reason.Expired
	}
	if quota, ok := u.Quota.Get(); ok && a.used(now) >= quota {
		return reason.Quota
	}
	return reason.None
}

// room says which limit one more connection from client would break. The caller holds mu.
func (a *Account) room(u *store.User, client netip.Addr) reason.Reason {
	if most, ok := u.MaxConns.Get(); ok && int64(a.conns()) >= most {
		return reason.UserConns
	}
	most, ok := u.MaxAddrs.Get()
	if !ok || a.live != nil && a.live.addrs[client.As16()] > 0 {
		return reason.None
	}
	addrs := a.addrs()
	if int64(len(addrs)) >= most && !slices.Contains(addrs, client) {
		return reason.UserAddresses
	}
	return reason.None
}

// conns counts the user's connections here and elsewhere. The caller holds mu.
func (a *Account) conns() (n int) {
	if a.live != nil {
		n = a.live.conns
	}
	for p := range a.others {
		n += p.conns
	}
	return n
}

// addrs returns the user's distinct addresses here and elsewhere, in order. The caller holds mu.
func (a *Account) addrs() []netip.Addr {
	var all []netip.Addr
	if a.live != nil {
		all = a.live.clients()
	}
	for p := range a.others {
		all = append(all, p.addrs...)
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

// Refuse remembers that one of the user's connections was refused or cut, for `user why`.
func (a *Account) Refuse(why reason.Reason, client netip.Addr, detail string) {
	now := a.dir.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.remember(now, why, client.Unmap(), detail)
}

func (a *Account) remember(now time.Time, why reason.Reason, client netip.Addr, detail string) {
	if len(detail) > maxDetail {
		detail = string([]rune(detail[:maxDetail])) + "…"
	}
	r := Refusal{Time: now, Reason: why, Client: client, Detail: detail, Count: 1}
	// A phone that retries all day takes one place, not all of them.
	if i := slices.IndexFunc(a.refusals, func(old Refusal) bool { return old.Reason == why && old.Client == client }); i >= 0 {
		r.Count += a.refusals[i].Count
		a.refusals = slices.Delete(a.refusals, i, i+1)
	} else if len(a.refusals) == maxRefusals {
		a.refusals = slices.Delete(a.refusals, 0, 1)
	}
	a.refusals = append(a.refusals, r)
}

// Refusals returns the latest refusals, newest first.
func (a *Account) Refusals() []Refusal {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := slices.Clone(a.refusals)
	slices.Reverse(all)
	return all
}
