package presence

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// MaxNetworks is the most networks that are remembered for one secret.
const MaxNetworks = 100

// Hour counts hours since 1970-01-01 UTC.
type Hour uint32

// Spans of hours.
const (
	Day  Hour = 24
	Week Hour = 7 * Day
)

// HourOf returns the hour that holds t.
func HourOf(t time.Time) Hour { return Hour(t.Unix() / int64(time.Hour/time.Second)) }

// within reports whether h lies in the span that ends now. Another process's clock may be an hour ahead.
func (h Hour) within(span, now Hour) bool { return h+span > now && h <= now+1 }

// Hash stands for a network. It is short on purpose: hundreds of networks share each
// value, so not even someone who has the secret can tell where its user was.
type Hash uint16

// HashOf returns the hash of a client's network, which differs from secret to secret.
func HashOf(secret [16]byte, client netip.Addr) Hash {
	network := NetworkOf(client).As16()
	var input [len(secret) + len(network)]byte
	copy(input[copy(input[:], secret[:]):], network[:])
	sum := sha256.Sum256(input[:])
	return Hash(binary.BigEndian.Uint16(sum[:]))
}

// Networks is how many distinct networks have used a secret. Each count stops at MaxNetworks.
type Networks struct{ Day, Week int }

// Seen is when each network last used one secret.
type Seen map[Hash]Hour

const entryLen = 2 + 4 // a Hash and an Hour

// DecodeSeen reads what Encode wrote, and drops what is more than a week old.
func DecodeSeen(b []byte, now Hour) Seen {
	s := Seen{}
	for ; len(b) >= entryLen; b = b[entryLen:] {
		if hour := Hour(binary.BigEndian.Uint32(b[2:])); hour.within(Week, now) {
			s[Hash(binary.BigEndian.Uint16(b))] = hour
		}
	}
	return s
}

// Encode returns the latest MaxNetworks entries.
func (s Seen) Encode() []byte {
	latest := slices.SortedFunc(maps.Keys(s), func(a, b Hash) int { return cmp.Or(cmp.Compare(s[b], s[a]), cmp.Compare(a, b)) })
	var b []byte
	for _, hash := range latest[:min(len(latest), MaxNetworks)] {
		b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(b, uint16(hash)), uint32(s[hash]))
	}
	return b
}

// Add notes a use, and reports whether it is later than the one that was known.
func (s Seen) Add(hash Hash, hour Hour) bool {
	if hour <= s[hash] {
		return false
	}
	s[hash] = hour
	return true
}

// Count returns the networks of the last day and week.
func (s Seen) Count(now Hour) Networks {
	var day, week int
	for _, hour := range s {
		if hour.within(Day, now) {
			day++
		}
		if hour.within(Week, now) {
			week++
		}
	}
	return Networks{min(day, MaxNetworks), min(week, MaxNetworks)}
}
