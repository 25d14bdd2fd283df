package config

import (
	"fmt"
	"iter"
	"strings"

	"mmgate/gateway/internal/rules"
)

// MaxPorts bounds the ports of all listeners together. Each takes a descriptor.
const MaxPorts = 32768

// ParseListenRange is ParseListenAddr for a listener, which may have a range of ports: ":8000-8099".
func ParseListenRange(text string) (ListenAddr, error) {
	colon := strings.LastIndexByte(text, ':')
	first, _, isRange := strings.Cut(text[colon+1:], "-")
	if colon < 0 || !isRange {
		return ParseListenAddr(text)
	}
	ports, err := parsePorts(text[colon+1:])
	if err != nil {
		return ListenAddr{}, err
	}
	addr, err := ParseListenAddr(text[:colon+1] + strings.TrimSpace(first))
	if ports.Last > ports.First {
		addr.LastPort = ports.Last
	}
	return addr, err
}

// parsePorts reads "443" or "8000-8099".
func parsePorts(text string) (ports rules.Ports, err error) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	if ports.First, err = parsePort(strings.TrimSpace(first)); err != nil {
		return ports, err
	}
	if ports.Last, err = parsePort(strings.TrimSpace(last)); err == nil && ports.Last < ports.First {
		err = fmt.Errorf("the ports %s run backwards; write the lower one first", quote(text))
	}
	return ports, err
}

// Ports returns a's range, which may be of one port.
func (a ListenAddr) Ports() rules.Ports {
	return rules.Ports{First: a.Port, Last: max(a.Port, a.LastPort)}
}

// PortCount is the length of a's range.
func (a ListenAddr) PortCount() int { return int(a.Ports().Last-a.Port) + 1 }

// EachPort yields a's address with each of its ports.
func (a ListenAddr) EachPort() iter.Seq[ListenAddr] {
	return func(yield func(ListenAddr) bool) {
		for port := a.Port; yield(ListenAddr{IP: a.IP, Port: port}) && port < a.LastPort; {
			port++
		}
	}
}

// IsWildcard reports whether a takes every address of a family.
func (a ListenAddr) IsWildcard() bool { return a.DualStack() || a.IP.IsUnspecified() }

// SocketsPerPort spreads a range over the loops: each loop gets a socket, and each port as few as that takes.
func (a ListenAddr) SocketsPerPort(loops int) int {
	return (loops + a.PortCount() - 1) / a.PortCount()
}

// RangeSockets is how many descriptors the ranges of ports take.
func (c *Config) RangeSockets(loops int) (n int) {
	for i := range c.Listeners {
		if addr := c.Listeners[i].Addr; addr.LastPort != 0 {
			n += addr.PortCount() * addr.SocketsPerPort(loops)
		}
	}
	return n
}

func (c *checker) countPorts(l *Listener, t *table) {
	before := c.ports
	c.ports += l.Addr.PortCount()
	if before <= MaxPorts && c.ports > MaxPorts {
		t.peek("addr").fail("the listeners have more than %d ports in all; shorten a range", MaxPorts)
	}
}

// leadsBack reports whether a dial to one of p's backends is sure to arrive at l.
func (c *checker) leadsBack(l *Listener, p *Pool, b Backend) bool {
	ip := b.Addr.Addr()
	dialled := ListenAddr{IP: ip, Port: b.Addr.Port()}
	if p.KeepPort {
		dialled.Port, dialled.LastPort = l.Addr.Port, l.Addr.LastPort
	}
	if !l.Addr.Overlaps(dialled) || !ip.IsValid() || !ip.IsLoopback() && ip != l.Addr.IP {
		return false
	}
	for i := range c.Listeners { // one on that very address comes before a wildcard
		other := &c.Listeners[i]
		sameNetwork := (other.Protocol == ProtocolUDP) == (l.Protocol == ProtocolUDP)
		if other != l && sameNetwork && other.Addr.IP == ip && other.Addr.Ports().Contains(dialled.Port) && other.Addr.Ports().Contains(dialled.Ports().Last) {
			return false
		}
	}
	return true
}
