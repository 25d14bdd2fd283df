package blocks

import (
	"hash/fnv"
	"net/netip"
	"time"

	"mmgate/gateway/internal/mtproto"
)

const (
	maxCustomers = 20000
	// customerLife is how long after its last use an address still counts as a customer's.
	customerLife = day

	// Apps open spare connections and leave them silent, so a hello is not missed this soon after another.
	spareGrace second = 10
	// retryGap is how long after a stall a connection must open to count as a retry.
	retryGap second = 2
)

// customerKey has the address, because many people may share one secret.
type customerKey struct {
	addr address
	user uint32 // see userID
	mode mode
}

// customer is one user at one address.
type customer struct {
	customerKey
	network      *network
	newer, older *customer // in the table

	admitted second // their last connection that got in
	active   second // that, or their last stall
	streaks  [stages]streak

	followedSince second
	followed      int32
}

// streak is a customer's stalls at one stage since they last passed it.
type streak struct {
	first, last second // zero without a stall
	passed      second

	// retried says that a connection was opened after the first stall, and stalled too. That shows
	// that the path still carries packets, as it would not for a phone that has lost its signal.
	retried bool
}

func (s *streak) pass(now second) { *s = streak{passed: now} }

func (s *streak) current(now second) bool { return now-s.last <= window }

// userID keeps names out of the saved file. It need only tell apart the users at one address.
func userID(name string) uint32 {
	h := fnv.New32a()
	h.Write([]byte(name))
	return h.Sum32()
}

// Customer names whose connection a verdict is about.
type Customer struct{ key customerKey }

// Admitted notes a user's connection that has got in.
func (d *Detector) Admitted(addr netip.Addr, user string, m mtproto.Mode) (Customer, Follow) {
	key, now := customerKey{addressOf(addr), userID(user), modeOf(m)}, d.now()
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.customers.get(key)
	if c == nil {
		c = d.add(key, now)
	}
	if previous := d.customers.makeLatest(c); previous != nil { // hellos from this address do arrive
		previous.streaks[Hello] = streak{}
	}
	if c.admitted < d.period.began {
		c.network.arrived++
	}
	c.admitted = now
	c.streaks[Hello].pass(now)
	d.touch(c, now)
	if m == mtproto.Web { // a stream has no TCP connection of its own; see Visitor
		return Customer{key}, Skip
	}
	return Customer{key}, d.follow(c, now)
}

// Visitor says whether a visitor of the site comes from the address of a WEB customer.
func (d *Detector) Visitor(addr netip.Addr) (who Customer, follow Follow, known bool) {
	now := d.now()
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.customers.latest[addressOf(addr)]
	if c == nil || c.mode != modeOf(mtproto.Web) {
		return CustomerAt(addr), Skip, false
	}
	return CustomerAt(addr), d.follow(c, now), true
}

// CustomerAt stands for whichever customer last came from an address, if any did. So all that is
// not known to be a user's counts as one customer for each address, however many share that.
func CustomerAt(addr netip.Addr) Customer { return Customer{customerKey{addr: addressOf(addr)}} }

func (d *Detector) find(who Customer) *customer {
	if who.key.user == 0 {
		return d.customers.latest[who.key.addr]
	}
	return d.customers.get(who.key)
}

// Stall is a connection that got no further than a stage.
type Stall struct {
	Stage Stage
	Age   time.Duration // since the connection opened
	Since time.Duration // since it was first seen to stall
}

// Stalled notes a stall, unless it is a stranger's.
func (d *Detector) Stalled(who Customer, stall Stall) {
	now := d.now()
	opened, seen := now-seconds(stall.Age), now-seconds(stall.Since)
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.find(who)
	if c == nil || stall.Stage == Hello && opened-c.admitted < spareGrace {
		return
	}
	d.stalls[c.mode][stall.Stage]++
	s := &c.streaks[stall.Stage]
	switch {
	case seen < s.passed: // a later connection has done better
		return
	case !s.current(now):
		*s = streak{first: seen}
	case opened-s.first >= retryGap:
		s.retried = true
	}
	s.last = now
	if stall.Stage != Hello {
		d.samplerOf(c).alert()
	}
	// A stranger who has come by a customer's old address must not keep it on the list.
	if now-c.admitted < customerLife || d.lasting[blockKey{c.network.Name, c.mode, stall.Stage}] != nil {
		d.touch(c, now)
	}
}

// Passed notes a connection that got past a stage.
func (d *Detector) Passed(who Customer, stage Stage) {
	now := d.now()
	d.mu.Lock()
	defer d.mu.Unlock()
	if c := d.find(who); c != nil {
		c.streaks[stage].pass(now)
	}
}

func (d *Detector) touch(c *customer, now second) {
	c.active, c.network.used = now, now
	d.customers.makeNewest(c)
}

func (d *Detector) add(key customerKey, now second) *customer {
	if d.customers.len() >= maxCustomers {
		d.remove(d.customers.oldest)
	}
	c := &customer{customerKey: key, network: d.joinNetwork(key.addr.ip(), now)}
	d.customers.add(c)
	return c
}

func (d *Detector) remove(c *customer) {
	d.customers.remove(c)
	c.network.customers--
}

func (d *Detector) expireCustomers(now second) {
	for c := d.customers.oldest; c != nil && now-c.active > customerLife; c = d.customers.oldest {
		d.remove(c)
	}
}
