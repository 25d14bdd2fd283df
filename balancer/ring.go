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
type ring struct {
	points []point
	groups []group
}

type point struct {
	hash  uint32
	group int32 // an index
}

// group is the backends that share a name.
type group struct {
	name    string
	weight  int
	members []member
}

type member struct {
	backend int // an index
	weight  int
	seed    uint64 // of its target, so that it outlasts the process
}

// newRing gives every name in listed at least one point. backends is listed, merged.
func newRing(listed, backends []Settings) ring {
	r := ring{groups: groupByName(listed, backends)}
	total := 0.0
	for _, g := range r.groups {
		total += float64(g.weight)
	}
	scale := min(pointsPerWeight, maxPoints/total)
	for i, g := range r.groups {
		base := crc32.ChecksumIEEE([]byte(hashedName(g.name)))
		var previous [4]byte
		for range max(1, int(float64(g.weight)*scale)) {
			hash := crc32.Update(base, crc32.IEEETable, previous[:])
			binary.LittleEndian.PutUint32(previous[:], hash)
			r.points = append(r.points, point{hash, int32(i)})
		}
	}
	slices.SortFunc(r.points, func(a, b point) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.group, b.group))
	})
	return r
}

func groupByName(listed, backends []Settings) (groups []group) {
	indexes, names := map[Target]int{}, map[string]int{}
	for i, s := range backends {
		indexes[s.Target] = i
	}
	for _, s := range listed {
		backend, name := indexes[s.Target], cmp.Or(s.Name, s.Target.String())
		if s.Backup != backends[backend].Backup { // merge has dropped this entry
			continue
		}
		if _, seen := names[name]; !seen {
			names[name] = len(groups)
			groups = append(groups, group{name: name})
		}
		g := &groups[names[name]]
		i := slices.IndexFunc(g.members, func(m member) bool { return m.backend == backend })
		if i < 0 {
			i = len(g.members)
			g.members = append(g.members, member{backend: backend, seed: uint64(crc32.ChecksumIEEE([]byte(s.Target.String()))) << 32})
		}
		g.members[i].weight += max(s.Weight, 1)
		g.weight = max(g.weight, g.members[i].weight)
	}
	return groups
}

// hashedName returns the host, a zero byte and the port, as nginx hashes them.
func hashedName(name string) string {
	if path, ok := strings.CutPrefix(name, "unix:"); ok {
		return path + "\x00"
	}
	colon := strings.LastIndexByte(name, ':')
	return name[:max(colon, 0)] + "\x00" + name[colon+1:]
}

// pick walks the ring from key's place to the first name that has a backend of this rank, which must
// exist. nginx lets the addresses of one name take turns. Here a key keeps to one, by rendezvous hashing.
func (r *ring) pick(key []byte, backends []*Backend, rank int) (best *Backend) {
	hash := crc32.ChecksumIEEE(key)
	i, _ := slices.BinarySearchFunc(r.points, hash, func(p point, hash uint32) int { return cmp.Compare(p.hash, hash) })
	for ; best == nil; i++ {
		var highest uint64
		for _, m := range r.groups[r.points[i%len(r.points)].group].members {
			b, score := backends[m.backend], mix(m.seed|uint64(hash))
			if b.rank == rank && score >= highest {
				best, highest = b, score
			}
		}
	}
	return best
}

// mix is the finalizer of SplitMix64. A CRC alone is linear, and would favour some addresses.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
