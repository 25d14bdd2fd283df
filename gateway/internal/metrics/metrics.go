// Package metrics holds the counters that the data path writes and the metrics read.
package metrics

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/cpu"

	"mmgate/gateway/internal/reason"
)

// Gateway counts what belongs to no one listener.
type Gateway struct {
	Open    atomic.Int64 // TCP clients, in any state
	Waiting atomic.Int64 // of those, the ones whose handshake is not over
	Masked  atomic.Int64 // and the ones at the mask site

	TLSHandshakes atomic.Int64 // of the waiting, those whose TLS hello has been answered

	MaskedTotal  atomic.Int64
	MovedPorts   atomic.Int64 // transparent dials from another port than the client's
	OwnAddress   atomic.Int64 // transparent dials that could not show the client's address at all
	UnknownDCs   atomic.Int64
	Fallbacks    atomic.Int64
	AcceptErrors atomic.Int64
	Panics       atomic.Int64
	Reloads      atomic.Int64
	BadReloads   atomic.Int64

	HandshakeSeconds prometheus.Histogram
	SecretsTried     prometheus.Histogram
}

// NewGateway returns counters at zero.
func NewGateway() *Gateway {
	return &Gateway{
		HandshakeSeconds: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "mmgate_handshake_seconds",
			Help:    "Time from a user's first byte until the user is known.",
			Buckets: prometheus.ExponentialBuckets(25e-6, 4, 10),
		}),
		SecretsTried: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "mmgate_secrets_tried",
			Help:    "Secrets tried for one handshake.",
			Buckets: prometheus.ExponentialBuckets(1, 4, 11),
		}),
	}
}

// Listener counts one listener's clients. It lasts as long as the listener's address stays in the config.
type Listener struct {
	// Refused counts the clients that were turned away, masked or cut.
	Refused [reason.Max]atomic.Int64
	// Outside is set once a client has come from an address other than loopback.
	Outside atomic.Bool

	loops []Traffic
}

// Traffic is one loop's share of a listener's counters, on cache lines of its own.
type Traffic struct {
	Accepted, Open atomic.Int64 // connections, or UDP flows
	Up, Down       atomic.Int64 // bytes from and to clients
	_              cpu.CacheLinePad
}

// NewListener returns counters for so many loops.
func NewListener(loops int) *Listener { return &Listener{loops: make([]Traffic, loops)} }

// Loop returns the share of the loop with that index.
func (l *Listener) Loop(index int) *Traffic { return &l.loops[index] }

// Totals is Traffic, summed over the loops.
type Totals struct{ Accepted, Open, Up, Down int64 }

// Totals adds the loops' shares up.
func (l *Listener) Totals() (sum Totals) {
	for i := range l.loops {
		t := &l.loops[i]
		sum.Accepted += t.Accepted.Load()
		sum.Open += t.Open.Load()
		sum.Up += t.Up.Load()
		sum.Down += t.Down.Load()
	}
	return sum
}
