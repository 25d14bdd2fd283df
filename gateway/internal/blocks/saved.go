package blocks

import (
	"encoding/gob"
	"errors"
	"io"
	"slices"
	"time"
)

// saved is what outlives a process. Stalls do not, since a few seconds bring new ones.
type saved struct {
	Time      time.Time
	Grouping  string
	Networks  []network
	Customers []savedCustomer // least recently active first
	Blocks    []block
}

type savedCustomer struct {
	Addr   address
	User   uint32
	Mode   mode
	Age    second // since they were last admitted
	Idle   second // since they were last active
	Latest bool   // at their address
}

// Save writes the customers' addresses, the networks' past and the blocks.
func (d *Detector) Save(w io.Writer) error { return gob.NewEncoder(w).Encode(d.snapshot()) }

func (d *Detector) snapshot() *saved {
	now := d.now()
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &saved{
		Time: d.clock(), Grouping: d.grouping.id(),
		Networks: []network{*d.all, *d.small}, Customers: make([]savedCustomer, 0, d.customers.len()),
	}
	for _, n := range d.networks {
		s.Networks = append(s.Networks, *n)
	}
	for c := range d.customers.newestFirst() {
		s.Customers = append(s.Customers, savedCustomer{c.addr, c.user, c.mode, now - c.admitted, now - c.active, d.customers.latest[c.addr] == c})
	}
	slices.Reverse(s.Customers)
	for _, b := range d.ended {
		s.Blocks = append(s.Blocks, *b)
	}
	for _, b := range d.lasting {
		s.Blocks = append(s.Blocks, *b)
	}
	return s
}

// Load reads what Save wrote, into a new Detector. After an error nothing has changed.
func (d *Detector) Load(r io.Reader) error {
	var s saved
	if err := gob.NewDecoder(r).Decode(&s); err != nil {
		return err
	}
	if !s.valid() {
		return errors.New("it holds values that are out of range")
	}
	downtime := max(d.clock().Sub(s.Time), 0)
	if downtime > networkLife.duration() {
		return nil
	}
	now := d.now()
	then := now - seconds(downtime)
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range s.Networks {
		n := s.Networks[i]
		n.used = then
		if own := d.networkNamed(n.Name); own != nil {
			*own = n
		} else {
			d.networks[n.Name] = &n
		}
	}
	for _, old := range s.Customers {
		c := d.add(customerKey{old.Addr, old.User, old.Mode}, now)
		c.admitted, c.active = then-old.Age, then-old.Idle
		if old.Latest {
			d.customers.makeLatest(c)
		}
	}
	for _, b := range s.Blocks {
		if b.evident = then; b.Ended.IsZero() {
			d.lasting[b.Key] = &b
		} else {
			d.ended = append(d.ended, &b)
		}
	}
	if s.Grouping != d.grouping.id() {
		d.dropEmptyNetworks()
	}
	return nil
}

func (s *saved) valid() bool {
	seen := map[customerKey]bool{}
	for _, c := range s.Customers {
		key := customerKey{c.Addr, c.User, c.Mode}
		if c.Mode >= modes || min(c.Age, c.Idle) < 0 || seen[key] {
			return false
		}
		seen[key] = true
	}
	for i := range s.Blocks {
		if key := s.Blocks[i].Key; key.Mode >= modes || key.Stage > absent {
			return false
		}
	}
	return len(s.Networks) <= maxNetworks+2
}
