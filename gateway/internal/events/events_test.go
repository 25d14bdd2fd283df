package events

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/certs"
	"mmgate/gateway/internal/health"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/webhook"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// published collects events as "type subject".
type published []string

func (p *published) add(e event) { *p = append(*p, e.kind+" "+e.subject) }

// want compares the events since the last call, in any order.
func (p *published) want(t *testing.T, events ...string) {
	t.Helper()
	slices.Sort(*p)
	slices.Sort(events)
	if !slices.Equal(*p, events) {
		t.Fatalf("the events are\n%s\nwant\n%s", strings.Join(*p, "\n"), strings.Join(events, "\n"))
	}
	*p = nil
}

func TestEachFaultIsReportedOnceAndSoIsItsEnd(t *testing.T) {
	now := time.Now()
	cert := certs.Status{ID: "site", NotBefore: now.Add(-api.Day), NotAfter: now.Add(60 * api.Day)}
	block := api.Block{Network: "AS1", Mode: "tls", Stage: api.StageHello, Since: time.Unix(7, 0)}
	good := &health.Facts{
		Backends: []api.Backend{{Pool: "p", Addr: "a:1", Entry: "a:1", Healthy: true, Drained: true}, {Pool: "p", Addr: "b:1", Entry: "host:1", Healthy: true}},
		Tag:      api.TagStatus{State: api.TagOn}, Egress: []api.EgressStatus{{Name: "direct", State: api.EgressUp}},
		Blocks: []api.Block{block}, Certificates: []certs.Status{cert, {ID: "ordered"}},
	}
	cert.Err, block.Alarm = errors.New("refused"), true
	bad := &health.Facts{
		Backends: []api.Backend{{Pool: "p", Addr: "a:1", Entry: "a:1"}, {Pool: "p", Addr: "host:1", Entry: "host:1"}},
		Tag:      api.TagStatus{State: api.TagOff}, Egress: []api.EgressStatus{{Name: "direct", State: api.EgressPartial, Down: []int{2}}},
		Blocks: []api.Block{block}, Certificates: []certs.Status{cert}, Store: errors.New("full"),
	}
	var got published
	f := newFaults(got.add, now)
	f.update(observe(good, now), now)
	got.want(t)
	f.update(observe(bad, now), now)
	f.update(observe(bad, now), now)
	got.want(t, `backend.down backend "p" a:1`, `backend.down backend "p" host:1`, "tag.off tag", "egress.down egress direct",
		"block.started block AS1 tls hello 7", "certificate.failing certificate site", "store.failing store")

	// A new process takes all to be well until it has looked.
	subjects, _ := f.snapshot()
	f = newFaults(got.add, now)
	f.restore(subjects)
	f.update(observe(good, now), now)
	f.update(observe(&health.Facts{Store: bad.Store}, now), now)
	got.want(t)
	f.update(observe(good, now), now)
	got.want(t, "store.ok store")
	f.update(observe(good, now), now.Add(2*settleTime))
	got.want(t, `backend.up backend "p" a:1`, `backend.up backend "p" host:1`, "tag.on tag", "egress.up egress direct",
		"block.ended block AS1 tls hello 7", "certificate.ok certificate site")
}

type rig struct {
	*users.Directory
	t      testing.TB
	events *userEvents
	got    published
}

// newRig reopens the store after the import, which packs the users as a start does.
func newRig(t testing.TB, entries ...users.Entry) *rig {
	opts := users.Options{Path: filepath.Join(t.TempDir(), "users.db"), Offline: true}
	d, err := users.Open(opts)
	check(t, err)
	_, err = d.ImportEntries(t.Context(), entries, users.ImportOptions{})
	check(t, errors.Join(err, d.Close()))
	opts.Offline = false
	r := &rig{t: t}
	r.Directory, err = users.Open(opts)
	check(t, err)
	t.Cleanup(func() { check(t, r.Close()) })
	sender := webhook.NewSender(slog.New(slog.DiscardHandler))
	sender.Configure([]webhook.Endpoint{{URL: &url.URL{Host: "bot"}}})
	r.events = &userEvents{users: r.Directory, sender: sender, publish: r.got.add}
	return r
}

func (r *rig) sweep(later time.Duration) *published {
	r.events.sweep(r.t.Context(), time.Now().Add(later))
	return &r.got
}

func (r *rig) patch(name string, patch users.Patch) {
	_, err := r.Patch(r.t.Context(), name, patch)
	check(r.t, err)
}

func expiring(name string, in time.Duration) users.Entry {
	return users.Entry{User: record.User{Name: name, Expires: time.Now().Add(in).Unix()}}
}

func using(name string, used, quota int64) users.Entry {
	return users.Entry{User: record.User{Name: name, Quota: record.LimitOf(quota), Note: "text to skip"}, Used: used}
}

func TestExpiryIsReportedOnceForEachDate(t *testing.T) {
	banned := expiring("banned", api.Day)
	banned.Disabled = true
	r := newRig(t, expiring("long gone", -90*api.Day), expiring("gone", -time.Hour), expiring("ann", api.Day), expiring("bob", 5*api.Day), banned)
	r.sweep(0).want(t, "user.expiring user ann")
	r.sweep(0).want(t)
	r.sweep(3*api.Day).want(t, "user.expired user ann", "user.expiring user bob")
	r.patch("ann", users.Patch{Extend: 30 * api.Day})
	r.sweep(6*api.Day).want(t, "user.expired user bob")
	r.sweep(12 * api.Day).want(t)
	r.sweep(30*api.Day).want(t, "user.expiring user ann")
	if len(r.events.seen) != 1 {
		t.Errorf("%d events are remembered, and one is still true", len(r.events.seen))
	}
}

func TestQuotaIsReportedOnceForEachRenewal(t *testing.T) {
	r := newRig(t, using("spent before", 100, 100), using("ann", 90, 100), using("bob", 89, 100), using("huge", 1<<61, 1<<63-1))
	use := func(bytes, quota int64) {
		_, err := r.ImportEntries(t.Context(), []users.Entry{using("ann", bytes, quota)}, users.ImportOptions{Overwrite: true})
		check(t, err)
	}
	r.sweep(0).want(t, "user.quota_low user ann")
	use(99, 100)
	r.sweep(0).want(t)
	use(100, 100)
	r.sweep(0).want(t, "user.quota_spent user ann")
	r.sweep(20 * api.Day).want(t)
	r.patch("ann", users.Patch{ResetQuota: true})
	r.sweep(20 * api.Day).want(t)
	use(100, 100)
	r.sweep(20*api.Day).want(t, "user.quota_spent user ann")
	use(200, 200)
	r.sweep(20*api.Day).want(t, "user.quota_spent user ann")
}

type noCut struct{}

func (noCut) Cut(reason.Reason) {}

func TestALinkFromManyNetworksLooksShared(t *testing.T) {
	r := newRig(t, using("ann", 0, 100), using("bob", 0, 100))
	for name, networks := range map[string]int{"ann": 2 * sharedNetworks, "bob": sharedNetworks - 1} { // hashes may collide
		a := r.ByName(name)
		for i := range networks {
			var lease presence.Lease
			a.Admit(&lease, netip.AddrFrom4([4]byte{198, 18, byte(i), 1}), a.User().Secret, noCut{})
			lease.Release()
		}
	}
	for deadline := time.Now().Add(time.Minute); len(*r.sweep(0)) == 0 && time.Now().Before(deadline); {
		time.Sleep(50 * time.Millisecond) // until the sightings are in the store
	}
	r.got.want(t, "user.link_shared user ann")
}

// In this, one user in 15 is near the expiry, and one in 10 near the end of the quota.
func BenchmarkSweep(b *testing.B) {
	entries := make([]users.Entry, 100_000)
	for i := range entries {
		entries[i] = using(fmt.Sprint("user_", i), int64(i%100), 100)
		entries[i].Expires = time.Now().Add(time.Duration(i%149-100) * api.Day).Unix()
	}
	r := newRig(b, entries...)
	r.sweep(0)
	for b.Loop() {
		r.sweep(0)
	}
}
