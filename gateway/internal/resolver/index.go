package resolver

import (
	"hash/maphash"

	"mmgate/gateway/internal/mtproto"
)

// location is where a secret is stored.
type location struct {
	table    tableID
	position uint32
}

// index is a hash table, with linear probing, from secrets to their locations. It leaves the
// secrets themselves in the tables, and so takes 16 bytes for each where a map takes up to 57.
type index struct {
	slots []slot
	len   int
}

type slot struct {
	hash uint32 // 0 if the slot is empty
	location
}

var hashSeed = maphash.MakeSeed()

func hashOf(secret mtproto.Secret) uint32 { return uint32(maphash.Comparable(hashSeed, secret)) | 1 }

// newIndex returns an index with room for n secrets.
func newIndex(n int) index { return index{slots: make([]slot, n+n/3+16)} }

func (x *index) full() bool { return 8*x.len >= 7*len(x.slots) }

// grown returns a copy with room for half as many again.
func (x *index) grown() index {
	next := newIndex(x.len + x.len/2)
	for _, s := range x.slots {
		if s.hash != 0 {
			next.insert(s)
		}
	}
	return next
}

func (x *index) home(hash uint32) int { return int(uint64(hash) * uint64(len(x.slots)) >> 32) }

func (x *index) after(i int) int {
	if i+1 == len(x.slots) {
		return 0
	}
	return i + 1
}

// find returns the number of secret's slot, or -1. stored reads the secret at a location.
func (x *index) find(secret mtproto.Secret, stored func(location) mtproto.Secret) int {
	hash := hashOf(secret)
	for i := x.home(hash); x.slots[i].hash != 0; i = x.after(i) {
		if x.slots[i].hash == hash && stored(x.slots[i].location) == secret {
			return i
		}
	}
	return -1
}

// insert adds a secret that is not there. The index must not be full.
func (x *index) insert(s slot) {
	i := x.home(s.hash)
	for x.slots[i].hash != 0 {
		i = x.after(i)
	}
	x.slots[i] = s
	x.len++
}

// delete empties a slot, and moves up those that a probe could no longer reach.
func (x *index) delete(hole int) {
	distance := func(from, to int) int { return (to - from + len(x.slots)) % len(x.slots) }
	for i := x.after(hole); x.slots[i].hash != 0; i = x.after(i) {
		if distance(x.home(x.slots[i].hash), i) >= distance(hole, i) {
			x.slots[hole], hole = x.slots[i], i
		}
	}
	x.slots[hole] = slot{}
	x.len--
}
