package presence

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

	// keepRefusals is how long after its latest refusal an account cannot be retired.
	keepRefusals = 24 * time.Hour
)

// Account is one name's connections and usage, and the record that limits them. It outlives
// the record, so a user who is removed and comes back keeps their totals.
type Account struct {
	tracker *Tracker
	name    string
	user    atomic.Pointer[store.User] // the record in force, or nil; stored under mu

	mu       sync.Mutex
	totals   []store.Totals // as the store has them
	peers    []peer
	waitlist *waitlist // nil unless the user's connections are being checked
	live     *live     // nil while there is no connection and nothing to flush
	refusals []Refusal
	retired  bool
}

// User returns the record in force, or nil if the name has no user.
func (a *Account) User() *store.User { return a.user.Load() }

// SetUser puts a record in force, or none, and cuts the connections that it no longer allows.
func (a *Account) SetUser(u *store.User, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	old := a.user.Swap(u)
	if a.live == nil {
		return
	}
	if old != nil && u != nil && old.Secret != u.Secret {
		a.live.cutAll(reason.SecretChanged, now)
	}
	a.enforce(now)
	if u != nil {
		a.trim(u, now)
	}
	a.live.announce()
}

// InUse reports whether the account has connections anywhere, or usage that is not yet flushed.
func (a *Account) InUse() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.live != nil || len(a.peers) > 0
}

// Retire hands the totals of an idle account to keep, and reports whether that took them. If so, the
// account admits nobody any more, since another Account may stand for the user from then on.
func (a *Account) Retire(keep func([]store.Totals) bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.live != nil || len(a.peers) > 0 || a.waitlist != nil {
		return false
	}
	if n := len(a.refusals); n > 0 && a.tracker.now().Sub(a.refusals[n-1].Time) < keepRefusals {
		return false
	}
	a.retired = keep(a.totals)
	return a.retired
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
	now := a.tracker.now()
	a.mu.Lock()
	defer a.mu.Unlock()
	why := a.refusal(client, secret, now)
	a.finishAdmit(l, client, cutter, why, now)
	return why
}

// refusal says what keeps a connection out, if anything. The caller holds mu.
func (a *Account) refusal(client netip.Addr, secret mtproto.Secret, now time.Time) reason.Reason {
	if a.retired {
		return reason.Removed
	}
	u := a.user.Load()
	if why := a.status(u, now); why != reason.None {
		return why
	}
	if u.Secret != secret {
		return reason.SecretChanged
	}
	return a.limitReached(u, client)
}

// finishAdmit lets a connection in if why is None, and otherwise remembers the refusal. The caller holds mu.
func (a *Account) finishAdmit(l *Lease, client netip.Addr, cutter Cutter, why reason.Reason, now time.Time) {
	if why == reason.None {
		if a.live == nil {
			a.goLive(now)
		}
		*l = Lease{live: a.live, cutter: cutter, client: client.As16()}
		a.live.link(l)
	} else {
		a.remember(now, why, client, "")
	}
	if why != reason.SecretChanged {
		a.noteNetwork(client, now)
	}
}

// status says what keeps the user out altogether. The caller holds mu.
func (a *Account) status(u *store.User, now time.Time) reason.Reason {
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

// limitReached says which limit one more connection from client would break. The caller holds mu.
func (a *Account) limitReached(u *store.User, client netip.Addr) reason.Reason {
	if most, ok := u.MaxConns.Get(); ok && int64(a.conns()) >= most {
		return reason.UserConns
	}
	if a.addressesFull(u, client) {
		return reason.UserAddresses
	}
	return reason.None
}

// addressesFull reports whether client would be one address too many. The caller holds mu.
func (a *Account) addressesFull(u *store.User, client netip.Addr) bool {
	most, ok := u.MaxAddrs.Get()
	if !ok {
		return false
	}
	address := AddressOf(client)
	if a.live != nil && a.live.addrs[address].conns > 0 {
		return false
	}
	addrs := a.addrs()
	return int64(len(addrs)) >= most && !slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return AddressOf(addr) == address })
}

// leases yields the user's connections in this process, newest first. The caller holds mu.
func (a *Account) leases(yield func(*Lease) bool) {
	if a.live == nil {
		return
	}
	for l := a.live.newest; l != nil; l = l.next {
		if !yield(l) {
			return
		}
	}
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

// addrs returns the user's distinct addresses here and elsewhere, in order, with one for each IPv6 /64.
// The caller holds mu.
func (a *Account) addrs() []netip.Addr {
	var all []netip.Addr
	if a.live != nil {
		all = a.live.clients()
	}
	for p := range a.others {
		all = append(all, p.addrs...)
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.CompactFunc(all, func(a, b netip.Addr) bool { return AddressOf(a) == AddressOf(b) })
}

// Refuse remembers that one of the user's connections was refused or cut, for `user why`.
func (a *Account) Refuse(why reason.Reason, client netip.Addr, detail string) {
	now := a.tracker.now()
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
