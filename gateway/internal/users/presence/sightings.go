package presence

import (
	"bytes"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/store"
)

// The networks that have used a secret are kept in the store alone, as hashes under the
// secret's tag. Memory holds only the sightings that have yet to be saved.

// maxSightings is the most that wait for the store. Further ones are not counted.
const maxSightings = 1 << 17

// Sighting is the use of a secret from a network. The JSON names are the fleet's format.
type Sighting struct {
	Tag  int64 `json:"tag"`
	Hash Hash  `json:"hash"`
}

// visit is a sighting before it is hashed.
type visit struct {
	secret  mtproto.Secret
	network netip.Addr
	hour    Hour
}

type sightings struct {
	mu      sync.Mutex
	unsaved map[Sighting]sighted
}

type sighted struct {
	hour Hour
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

func (s *sightings) addRemote(list []Sighting, now Hour) {
	for _, sighting := range list {
		s.add(sighting, sighted{hour: now})
	}
}

// unsavedSighting is an entry of sightings.unsaved.
type unsavedSighting struct {
	hash Hash
	sighted
}

// take returns the unsaved sightings by tag.
func (s *sightings) take() map[int64][]unsavedSighting {
	s.mu.Lock()
	unsaved := s.unsaved
	s.unsaved = nil
	s.mu.Unlock()
	byTag := map[int64][]unsavedSighting{}
	for sighting, when := range unsaved {
		byTag[sighting.Tag] = append(byTag[sighting.Tag], unsavedSighting{sighting.Hash, when})
	}
	return byTag
}

// addTo adds the unsaved sightings of one secret to seen.
func (s *sightings) addTo(seen Seen, tag int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for sighting, when := range s.unsaved {
		if sighting.Tag == tag {
			seen.Add(sighting.Hash, when.hour)
		}
	}
}

// SecretTag names a secret, wherever its user comes from.
func SecretTag(u *store.User) int64 { return TagOf(u) | SharedBit }

// noteNetwork notes that client has shown the user's secret. The caller holds mu.
func (a *Account) noteNetwork(client netip.Addr, now time.Time) {
	u := a.user.Load()
	if u == nil {
		return
	}
	v := visit{u.Secret, NetworkOf(client), HourOf(now)}
	if lv := a.live; lv != nil {
		if lv.lastSeen == v {
			return
		}
		lv.lastSeen = v
	}
	a.tracker.sightings.add(Sighting{SecretTag(u), HashOf(u.Secret, client)}, sighted{v.hour, true})
}

// SaveSightings writes the unsaved sightings, and tells the fleet of those that the store lacked.
// After a failed write they wait for the next call.
func (t *Tracker) SaveSightings(write WriteFunc) {
	byTag := t.sightings.take()
	var err error
	for tags := range slices.Chunk(slices.Sorted(maps.Keys(byTag)), batchSize) {
		var fresh []Sighting
		if err == nil {
			err = write(func(tx *store.Tx) error {
				now, stored := HourOf(t.now()), tx.Networks(tags)
				for _, tag := range tags {
					fresh = append(fresh, mergeSightings(tx, tag, stored[tag], byTag[tag], now)...)
				}
				return nil
			})
		}
		if err != nil {
			for _, tag := range tags {
				for _, s := range byTag[tag] {
					t.sightings.add(Sighting{tag, s.hash}, s.sighted)
				}
			}
		} else if len(fresh) > 0 && t.inFleet.Load() {
			t.toFleet.add(Message{Kind: kindSeen, Seen: fresh})
		}
	}
}

// mergeSightings adds to one secret's row, and returns this process's sightings that changed it.
func mergeSightings(tx *store.Tx, tag int64, before []byte, unsaved []unsavedSighting, now Hour) (fresh []Sighting) {
	seen := DecodeSeen(before, now)
	for _, s := range unsaved {
		added := seen.Add(s.hash, s.hour)
		if added && s.here && len(fresh) < MaxNetworks {
			fresh = append(fresh, Sighting{tag, s.hash})
		}
	}
	after := seen.Encode()
	if bytes.Equal(before, after) {
		return nil
	}
	tx.PutNetworks(tag, int64(now), after)
	return fresh
}

// Networks counts the networks that have shown u's secret. stored is the store's row for SecretTag(u).
func (a *Account) Networks(u *store.User, stored []byte) Networks {
	now := HourOf(a.tracker.now())
	seen := DecodeSeen(stored, now)
	a.tracker.sightings.addTo(seen, SecretTag(u))
	a.mu.Lock()
	defer a.mu.Unlock()
	for l := range a.leases { // one may have been open for days
		seen.Add(HashOf(u.Secret, l.addr()), now)
	}
	return seen.Count(now)
}
