package users

import (
	"bytes"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/store"
)

// The networks that have used a secret are kept in the store alone, as hashes under the
// secret's tag. Memory holds only the sightings that have yet to be saved.

// maxSightings is the most that wait for the store. Further ones are not counted.
const maxSightings = 1 << 17

// Sighting is the use of a secret from a network. The JSON names are the fleet's format.
type Sighting struct {
	Tag  int64         `json:"tag"`
	Hash presence.Hash `json:"hash"`
}

// visit is a sighting before it is hashed.
type visit struct {
	secret  mtproto.Secret
	network netip.Addr
	hour    presence.Hour
}

type sightings struct {
	mu      sync.Mutex
	unsaved map[Sighting]sighted
}

type sighted struct {
	hour presence.Hour
	here bool // and not heard from another edge
}

func (s *sightings) add(sighting Sighting, when sighted) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsaved == nil {
		s.unsaved = map[Sighting]sighted{}
	}
	if len(s.unsaved) < maxSightings {
		s.unsaved[sighting] = when
	}
}

func (s *sightings) hear(list []Sighting, now presence.Hour) {
	for _, sighting := range list {
		s.add(sighting, sighted{hour: now})
	}
}

// take returns the unsaved sightings by tag.
func (s *sightings) take() map[int64]map[presence.Hash]sighted {
	s.mu.Lock()
	unsaved := s.unsaved
	s.unsaved = nil
	s.mu.Unlock()
	byTag := map[int64]map[presence.Hash]sighted{}
	for sighting, when := range unsaved {
		if byTag[sighting.Tag] == nil {
			byTag[sighting.Tag] = map[presence.Hash]sighted{}
		}
		byTag[sighting.Tag][sighting.Hash] = when
	}
	return byTag
}

// addTo adds the unsaved sightings of one secret to seen.
func (s *sightings) addTo(seen presence.Seen, tag int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for sighting, when := range s.unsaved {
		if sighting.Tag == tag {
			seen.Add(sighting.Hash, when.hour)
		}
	}
}

// secretTag names a secret, wherever its user comes from.
func secretTag(u *store.User) int64 { return tagOf(u) | sharedBit }

// noteNetwork notes that client has shown the user's secret. The caller holds mu.
func (a *Account) noteNetwork(client netip.Addr, now time.Time) {
	u := a.user.Load()
	if u == nil {
		return
	}
	v := visit{u.Secret, presence.NetworkOf(client), presence.HourOf(now)}
	if lv := a.live; lv != nil {
		if lv.lastSeen == v {
			return
		}
		lv.lastSeen = v
	}
	a.dir.box.sightings.add(Sighting{secretTag(u), presence.HashOf(u.Secret, client)}, sighted{v.hour, true})
}

// Networks counts the networks from which a user's present secret was shown, at any edge,
// whether or not the connection was let in.
func (d *Directory) Networks(ctx context.Context, name string) (presence.Networks, error) {
	var u *store.User
	a := d.lookup(name)
	if a != nil {
		u = a.user.Load()
	}
	if u == nil {
		return presence.Networks{}, notFound(name)
	}
	d.flushing.Lock() // so that no sighting is between memory and the store
	defer d.flushing.Unlock()
	row, err := d.store.Networks(ctx, secretTag(u))
	if err != nil {
		return presence.Networks{}, &Error{Kind: ErrStore, cause: err}
	}
	now := presence.HourOf(d.now())
	seen := presence.DecodeSeen(row, now)
	d.box.sightings.addTo(seen, secretTag(u))
	a.mu.Lock()
	defer a.mu.Unlock()
	for l := range a.leases { // one may have been open for days
		seen.Add(presence.HashOf(u.Secret, l.addr()), now)
	}
	return seen.Count(now), nil
}

// keepNetworks saves sightings until ctx ends, and forgets the secrets that nobody has used for a week.
func (d *Directory) keepNetworks(ctx context.Context) {
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	var pruned presence.Hour
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
		if d.StoreError() != nil {
			continue
		}
		d.saveSightings()
		if now := presence.HourOf(d.now()); now != pruned && ctx.Err() == nil {
			pruned = now
			d.mu.Lock()
			_ = d.write(func(tx *store.Tx) error { // a failure has been reported
				tx.KeepNetworks(int64(now-presence.Week), int64(now+presence.Day))
				return nil
			})
			d.mu.Unlock()
		}
	}
}

// saveSightings tells the fleet of those that were news to the store.
func (d *Directory) saveSightings() {
	d.flushing.Lock()
	defer d.flushing.Unlock()
	byTag := d.box.sightings.take()
	var err error
	for tags := range slices.Chunk(slices.Sorted(maps.Keys(byTag)), batchSize) {
		var fresh []Sighting
		if err == nil {
			d.mu.Lock()
			err = d.write(func(tx *store.Tx) error {
				now := presence.HourOf(d.now())
				for _, tag := range tags {
					fresh = append(fresh, mergeSightings(tx, tag, byTag[tag], now)...)
				}
				return nil
			})
			d.mu.Unlock()
		}
		if err != nil {
			for _, tag := range tags {
				for hash, when := range byTag[tag] {
					d.box.sightings.add(Sighting{tag, hash}, when)
				}
			}
		} else if len(fresh) > 0 && d.inFleet.Load() {
			d.box.toFleet.add(Message{Kind: kindSeen, Seen: fresh})
		}
	}
}

// mergeSightings adds to one secret's row, and returns this process's sightings that changed it.
func mergeSightings(tx *store.Tx, tag int64, unsaved map[presence.Hash]sighted, now presence.Hour) (fresh []Sighting) {
	before := tx.Networks(tag)
	seen := presence.DecodeSeen(before, now)
	for hash, when := range unsaved {
		added := seen.Add(hash, when.hour)
		if added && when.here && len(fresh) < presence.MaxNetworks {
			fresh = append(fresh, Sighting{tag, hash})
		}
	}
	after := seen.Encode()
	if bytes.Equal(before, after) {
		return nil
	}
	tx.PutNetworks(tag, int64(now), after)
	return fresh
}
