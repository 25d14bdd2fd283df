package balancer

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
)

const (
	pointsPerWeight = 160
	maxPoints       = 1 << 18 // heavier pools get fewer points for each unit of weight
)

// ring is a ketama ring with the points of nginx's "hash ... consistent", so
// that clients keep their backends when we take its place.
type ring []point

type point struct {
	hash    uint32
	backend int32 // an index
}

// newRing gives every backend at least one point.
func newRing(backends []Settings) ring {
	total := 0.0
	for _, s := range backends {
		total += float64(s.Weight)
	}
	scale := min(pointsPerWeight, maxPoints/total)
	var r ring
	for i, s := range backends {
		name := s.Target.Path + "\x00"
		if s.Target.Path == "" {
			name = s.Target.Addr.String()
			colon := strings.LastIndexByte(name, ':')
			name = name[:max(colon, 0)] + "\x00" + name[colon+1:]
		}
		base := crc32.ChecksumIEEE([]byte(name))
		var previous [4]byte
		for range max(1, int(float64(s.Weight)*scale)) {
			hash := crc32.Update(base, crc32.IEEETable, previous[:])
			binary.LittleEndian.PutUint32(previous[:], hash)
			r = append(r, point{hash, int32(i)})
		}
	}
	slices.SortFunc(r, func(a, b point) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.backend, b.backend))
	})
	return r
}

// find returns the index of the first point at or after key's, or len(r).
func (r ring) find(key []byte) int {
	i, _ := slices.BinarySearchFunc(r, crc32.ChecksumIEEE(key), func(p point, hash uint32) int {
		return cmp.Compare(p.hash, hash)
	})
	return i
}
