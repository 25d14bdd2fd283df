package events

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"iter"
	"maps"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/manage"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/store"
	"mmgate/gateway/internal/webhook"
)

const (
	lowPercent     = 90 // of a quota
	expiringWithin = 3 * api.Day
	expiredWithin  = 7 * api.Day // an older expiry is no news, and costs no memory
	sharedNetworks = 20          // in a day
	keepDays       = 7           // how long an event is remembered once it is no longer true
)

// Users is what is needed of a users.Directory.
type Users interface {
	Len() int
	CaughtUp(context.Context) bool
	Near(users.Thresholds) iter.Seq[users.View]
	WidelyUsed(ctx context.Context, networks int) (iter.Seq2[users.View, int], error)
}

// userEvents sweeps the users for events that are true of them, and reports the new ones. An event's
// id is a hash of what makes it new, such as the expiry date, so every edge and process arrives at the same.
type userEvents struct {
	users   Users
	sender  *webhook.Sender
	publish func(event)

	seen    map[uint64]store.Day // the start of each id, and when it was last true; nil before the first sweep ever
	unsaved bool
	sweepAt time.Time
}

// sweepIfDue sweeps every 2 s, and a second later for each 20,000 users, which keeps its share of a core constant.
func (u *userEvents) sweepIfDue(ctx context.Context, now time.Time) {
	if now.Before(u.sweepAt) {
		return
	}
	u.sweepAt = now.Add(2*time.Second - tick/2 + time.Duration(u.users.Len())*time.Second/20_000)
	if !u.sender.Wants(api.EventQuotaLow, api.EventQuotaSpent, api.EventExpiring, api.EventExpired, api.EventLinkShared) {
		u.seen, u.unsaved = nil, u.unsaved || u.seen != nil
		return
	}
	if u.seen == nil && !u.users.CaughtUp(ctx) { // a new edge would take all of its fleet's past for news
		return
	}
	u.sweep(ctx, now)
}

// sweep is one pass over the users.
type sweep struct {
	*userEvents
	now   time.Time
	first bool
}

func (u *userEvents) sweep(ctx context.Context, now time.Time) {
	s := sweep{u, now, u.seen == nil}
	if s.first {
		u.seen, u.unsaved = map[uint64]store.Day{}, true
	}
	near := users.Thresholds{UsedPercent: lowPercent, ExpiresFrom: now.Add(-expiredWithin).Unix(), ExpiresTo: now.Add(expiringWithin).Unix()}
	for v := range u.users.Near(near) {
		s.checkQuota(&v)
		if v.Expires >= near.ExpiresFrom && v.Expires <= near.ExpiresTo {
			s.checkExpiry(&v)
		}
	}
	if u.sender.Wants(api.EventLinkShared) {
		s.checkLinks(ctx)
	}
	today := store.DayOf(now)
	maps.DeleteFunc(u.seen, func(_ uint64, day store.Day) bool { return today-day > keepDays })
}

func (s sweep) checkQuota(v *users.View) {
	quota, limited := v.Quota.Get()
	if !limited || !users.UsedShare(v.Used, quota, lowPercent) {
		return
	}
	kind := api.EventQuotaLow
	if v.Used >= quota {
		kind = api.EventQuotaSpent
	}
	// A larger quota is a renewal too.
	s.found(condition{kind: kind, user: v, occasion: [2]int64{v.Since.UnixMicro(), quota}, past: v.Used >= quota, muted: v.Expired(s.now)})
}

func (s sweep) checkExpiry(v *users.View) {
	c := condition{kind: api.EventExpiring, user: v, occasion: [2]int64{v.Expires}}
	if v.Expired(s.now) {
		c.kind, c.past = api.EventExpired, true
	}
	s.found(c)
}

func (s sweep) checkLinks(ctx context.Context) {
	shared, err := s.users.WidelyUsed(ctx, sharedNetworks)
	if err != nil {
		return // the store's failure is an event of its own, and the next sweep tries again
	}
	year, week := s.now.UTC().ISOWeek()
	for v, networks := range shared {
		s.found(condition{kind: api.EventLinkShared, user: &v, occasion: [2]int64{int64(year*100 + week), secretHash(v.Secret)}, networks: networks})
	}
}

// secretHash is too short to confirm a guess of the secret.
func secretHash(secret mtproto.Secret) int64 {
	sum := sha256.Sum256(secret[:])
	return int64(binary.BigEndian.Uint16(sum[:]))
}

// condition is an event that is true of a user.
type condition struct {
	kind     string
	user     *users.View
	occasion [2]int64 // with the kind and the name, it makes the id
	past     bool     // it is too late to act on, so the first sweep keeps quiet about it
	muted    bool     // the user cannot connect anyway
	networks int
}

func (s sweep) found(c condition) {
	var buffer [128]byte
	b := append(append(buffer[:0], c.kind...), 0)
	for _, n := range c.occasion {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	id := sha256.Sum256(append(b, c.user.Name...))
	key, today := binary.BigEndian.Uint64(id[:]), store.DayOf(s.now)

	day, known := s.seen[key]
	switch {
	case known && day == today:
		return
	case known, s.first && c.past:
	case c.muted || manage.Shown(*c.user).Disabled || s.sender.Busy(c.kind):
		return // a later sweep may report it
	default:
		s.publish(c.event(idPrefix+hex.EncodeToString(id[:16]), s.now))
	}
	s.seen[key], s.unsaved = today, true
}

func (c *condition) event(id string, now time.Time) event {
	v := c.user
	data := api.UserEvent{Name: v.Name, Used: v.Used, Networks: c.networks}
	if quota, limited := v.Quota.Get(); limited {
		data.Quota = &quota
	}
	if v.Expires != 0 {
		data.Expires = new(time.Unix(v.Expires, 0).UTC())
	}
	if c.kind == api.EventExpired {
		now = *data.Expires
	}
	return event{id: id, kind: c.kind, subject: "user " + v.Name, time: now, data: data}
}
