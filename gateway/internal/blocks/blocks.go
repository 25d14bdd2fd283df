// Package blocks finds the client networks whose connections a censor stalls.
//
// A Trace judges one connection. The Detector gathers those verdicts for each customer (customers.go),
// counts the customers of each network (judge.go), and also misses those who stay away (absence.go).
// Only an admitted user makes it remember anything, so strangers cannot make it grow.
package blocks

import (
	"log/slog"
	"math/bits"
	"sync"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/mtproto"
)

// Stage is where a connection can stall.
type Stage uint8

// The stages, in the order of a connection.
const (
	Hello Stage = iota
	Reply
	Freeze
	absent // of a network, not of a connection

	stages = int(absent)
)

func (s Stage) String() string {
	return [...]string{api.StageHello, api.StageReply, api.StageFreeze, api.StageAbsent}[s]
}

// mode is the number of an mtproto.Mode's bit.
type mode uint8

const modes = 4

func modeOf(m mtproto.Mode) mode { return mode(bits.TrailingZeros8(uint8(m))) } //nolint:gosec // at most 8

func (m mode) String() string { return (mtproto.Mode(1) << m).String() }

// second is a monotonic time in four bytes. Zero, for never, is long ago.
type second int32

const (
	minute second = 60
	hour          = 60 * minute
	day           = 24 * hour
)

func seconds(d time.Duration) second { return second(d / time.Second) } //nolint:gosec // 68 years fit

func (s second) duration() time.Duration { return time.Duration(s) * time.Second }

// Detector may be used from any goroutine.
type Detector struct {
	log   *slog.Logger
	clock func() time.Time
	epoch time.Time // of second

	mu        sync.Mutex
	grouping  *Grouping
	customers table
	networks  map[string]*network // by name
	small     *network            // those with too few customers to judge alone, as one
	all       *network
	active    []*network // those with customers in the last round

	suspects map[blockKey]int // for how many rounds in a row
	lasting  map[blockKey]*block
	ended    []*block // oldest first
	period   period
	stalls   [modes][stages]uint64
}

// New returns a detector that knows nobody. Call Judge every Interval.
func New(log *slog.Logger, clock func() time.Time, grouping *Grouping) *Detector {
	const room = 30 * 24 * time.Hour // for the times that Load brings
	return &Detector{
		log: log, clock: clock, epoch: clock().Add(-room), grouping: grouping,
		customers: newTable(), networks: map[string]*network{},
		small: &network{Name: api.SmallNetworks}, all: &network{Name: api.AllNetworks},
		lasting: map[blockKey]*block{}, period: period{number: periodAt(clock())},
	}
}

func (d *Detector) now() second { return seconds(d.clock().Sub(d.epoch)) }

// Regroup sorts the customers into networks anew, if the grouping differs from the one in force.
func (d *Detector) Regroup(grouping *Grouping) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.grouping.equal(grouping) {
		return
	}
	d.grouping = grouping
	now := d.now()
	for c := range d.customers.newestFirst() {
		c.network.customers--
		c.network = d.joinNetwork(c.addr.ip(), now)
	}
	d.dropEmptyNetworks()
}

// dropEmptyNetworks follows a change of the grouping. Their customers would seem to be absent.
func (d *Detector) dropEmptyNetworks() {
	for name, n := range d.networks {
		if n.customers == 0 {
			delete(d.networks, name)
		}
	}
	for key, b := range d.lasting {
		if d.networkNamed(key.Network) == nil {
			d.end(b)
		}
	}
}
