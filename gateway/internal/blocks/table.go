package blocks

import (
	"encoding/binary"
	"iter"
	"net/netip"
)

// address is an IPv4 address, or an IPv6 address's /64, within which a phone moves.
type address uint64

// ipv4Tag lies in ff00::/8, where no client can be.
const ipv4Tag address = 0xff01 << 48

func addressOf(addr netip.Addr) address {
	b := addr.As16()
	if addr.Unmap().Is4() {
		return ipv4Tag | address(binary.BigEndian.Uint32(b[12:]))
	}
	return address(binary.BigEndian.Uint64(b[:]))
}

func (a address) ip() netip.Addr {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:], uint64(a))
	if a>>32 == ipv4Tag>>32 {
		return netip.AddrFrom4([4]byte(b[4:]))
	}
	return netip.AddrFrom16(b)
}

// table finds customers by address and user, and keeps them in the order of their last activity.
// Most addresses have one customer, who then costs one map entry. The links are in the customer,
// since container/list would add half as much memory again.
type table struct {
	latest         map[address]*customer     // the last to arrive from each address
	earlier        map[customerKey]*customer // all others
	newest, oldest *customer
}

func newTable() table {
	return table{latest: map[address]*customer{}, earlier: map[customerKey]*customer{}}
}

func (t *table) len() int { return len(t.latest) + len(t.earlier) }

// get returns nil if there is no such customer.
func (t *table) get(key customerKey) *customer {
	if c := t.latest[key.addr]; c != nil && c.customerKey == key {
		return c
	}
	return t.earlier[key]
}

// add puts a new customer first in the order. They are not yet the latest at their address.
func (t *table) add(c *customer) {
	t.earlier[c.customerKey] = c
	t.link(c)
}

// makeLatest returns the customer whom c replaces as the latest at their address, or nil.
func (t *table) makeLatest(c *customer) (previous *customer) {
	previous = t.latest[c.addr]
	if previous == c {
		return nil
	}
	if previous != nil {
		t.earlier[previous.customerKey] = previous
	}
	delete(t.earlier, c.customerKey)
	t.latest[c.addr] = c
	return previous
}

func (t *table) remove(c *customer) {
	if t.latest[c.addr] == c {
		delete(t.latest, c.addr)
	} else {
		delete(t.earlier, c.customerKey)
	}
	t.unlink(c)
}

func (t *table) makeNewest(c *customer) {
	t.unlink(c)
	t.link(c)
}

func (t *table) link(c *customer) {
	c.newer, c.older = nil, t.newest
	if t.newest == nil {
		t.oldest = c
	} else {
		t.newest.newer = c
	}
	t.newest = c
}

func (t *table) unlink(c *customer) {
	if c.newer == nil {
		t.newest = c.older
	} else {
		c.newer.older = c.older
	}
	if c.older == nil {
		t.oldest = c.newer
	} else {
		c.older.newer = c.newer
	}
}

// newestFirst yields all customers, the most recently active first.
func (t *table) newestFirst() iter.Seq[*customer] {
	return func(yield func(*customer) bool) {
		for c := t.newest; c != nil && yield(c); {
			c = c.older
		}
	}
}
