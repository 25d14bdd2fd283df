package sniproxy

import (
	"errors"
	"hash/maphash"
	"sync"
	"time"
)

// ErrLoop is the cause when a name leads back to this gateway.
var ErrLoop = errors.New("the server name leads back to this gateway")

const (
	helloPrefix = 128 // holds a hello's random, and ends before whatever follows the hello
	mostRepeats = 8   // a health check may replay one hello
	repeatGap   = 2 * time.Second
)

// LoopDetector notices a hello that keeps coming back. Addresses cannot show that, since
// behind NAT or a balancer the gateway does not know all that lead to it.
type LoopDetector struct {
	mu     sync.Mutex
	recent [1024]sighting
}

type sighting struct {
	hash    uint64
	repeats int
	at      time.Time
}

var seed = maphash.MakeSeed()

// Repeated records a hello that is about to be sent on, and reports whether it is going round in a loop.
func (d *LoopDetector) Repeated(hello []byte, now time.Time) bool {
	hash := maphash.Bytes(seed, hello[:min(len(hello), helloPrefix)])
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &d.recent[hash%uint64(len(d.recent))]
	if s.hash != hash || now.Sub(s.at) > repeatGap {
		*s = sighting{hash: hash}
	}
	s.repeats++
	s.at = now
	return s.repeats > mostRepeats
}
