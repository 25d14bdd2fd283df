package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"mmgate/gateway/internal/mtproto"

	"mmgate/gateway/internal/upstream"
)

// ListenAddr is a local address to bind. It is comparable.
type ListenAddr struct {
	IP   netip.Addr // invalid: every address of both families
	Port uint16
	// LastPort ends a range that starts at Port. It is 0 for one port.
	LastPort uint16
}

// IsZero reports whether no address was given.
func (a ListenAddr) IsZero() bool { return a == ListenAddr{} }

// DualStack reports whether one socket takes both families.
func (a ListenAddr) DualStack() bool { return !a.IP.IsValid() }

// AddrPort is the address to bind: [::]:port when DualStack.
func (a ListenAddr) AddrPort() netip.AddrPort {
	if a.DualStack() {
		return netip.AddrPortFrom(netip.IPv6Unspecified(), a.Port)
	}
	return netip.AddrPortFrom(a.IP, a.Port)
}

// String spells the address as the file does, which for one port suits net.Listen too.
func (a ListenAddr) String() string {
	if a.LastPort != 0 {
		return fmt.Sprintf("%v-%d", ListenAddr{IP: a.IP, Port: a.Port}, a.LastPort)
	}
	if a.DualStack() {
		return ":" + strconv.Itoa(int(a.Port))
	}
	return a.AddrPort().String()
}

// Overlaps reports whether some local address belongs to both a and b.
func (a ListenAddr) Overlaps(b ListenAddr) bool {
	switch {
	case !a.Ports().Overlaps(b.Ports()):
		return false
	case a.DualStack() || b.DualStack():
		return true
	case a.IP.Is4() != b.IP.Is4():
		return false
	}
	return a.IP == b.IP || a.IP.IsUnspecified() || b.IP.IsUnspecified()
}

// ParseListenAddr reads ":443", "192.0.2.1:443" or "[::]:443".
func ParseListenAddr(text string) (ListenAddr, error) {
	host, port, err := splitHostPort(text)
	if err != nil || host == "" {
		return ListenAddr{Port: port}, err
	}
	if host == "localhost" {
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return ListenAddr{}, fmt.Errorf(`%s is not an IP address; write one of this host's, or ":%d" for all`, quote(host), port)
	}
	return ListenAddr{IP: ip.Unmap(), Port: port}, nil
}

// Endpoint is somewhere to dial. ParseEndpoint sets its Port for an IP address too.
type Endpoint = upstream.Endpoint

// ParseEndpoint reads "ip:port", "host:port" or "unix:PATH".
func ParseEndpoint(text string) (Endpoint, error) {
	if path, ok := strings.CutPrefix(text, "unix:"); ok {
		if path == "" || strings.ContainsRune(path, 0) {
			return Endpoint{}, errors.New(`lacks a usable path; write it like "unix:/run/web.sock"`)
		}
		return Endpoint{Unix: path}, nil
	}
	host, port, err := splitHostPort(text)
	if err != nil {
		return Endpoint{}, err
	}
	ip, err := netip.ParseAddr(host)
	if host == "" || ip.Unmap().IsUnspecified() {
		return Endpoint{}, fmt.Errorf(`%s names no host to dial; for this one write "127.0.0.1:%d"`, quote(text), port)
	}
	if err == nil {
		return Endpoint{Addr: netip.AddrPortFrom(ip.Unmap(), port), Port: port}, nil
	}
	host, err = parseHostName(host)
	return Endpoint{Host: host, Port: port}, err
}

func splitHostPort(text string) (string, uint16, error) {
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return "", 0, fmt.Errorf(`%s is not an address with a port; write it like "127.0.0.1:8080" or "[::1]:8080"`, quote(text))
	}
	port, err := parsePort(digits)
	return host, port, err
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%s is not a port; write a number from 1 to 65535", quote(text))
	}
	return uint16(port), nil
}

// parseHostName returns a DNS name in lower-case ASCII, without a final dot.
func parseHostName(text string) (string, error) {
	name, ok := mtproto.HostName(text)
	if !ok {
		return "", fmt.Errorf(`%s is not a host name; write it like "example.org", with no scheme, port or path`, quote(text))
	}
	return name, nil
}

// ParsePrefix reads a subnet, or a bare address as a subnet of one.
func ParsePrefix(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if ip, bare := netip.ParseAddr(text); bare == nil {
		prefix, err = netip.PrefixFrom(ip, ip.BitLen()), nil
	}
	if err != nil {
		return prefix, fmt.Errorf(`%s is not a subnet; write it like "10.0.0.0/8", "2001:db8::/32" or "192.0.2.7"`, quote(text))
	}
	const mappedBits = 96
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked(), nil
}

// Destination is a subnet and a range of ports that a PROXY header may name.
type Destination struct {
	Prefix              netip.Prefix
	FirstPort, LastPort uint16
}

// Contains reports whether addr lies in d.
func (d Destination) Contains(addr netip.AddrPort) bool {
	ip := addr.Addr().Unmap()
	// Dialling the unspecified address reaches localhost, whatever the subnet says.
	return !ip.IsUnspecified() && d.Prefix.Contains(ip) && d.FirstPort <= addr.Port() && addr.Port() <= d.LastPort
}

// ParseDestination reads a subnet or an address, with all ports or with some:
// "10.0.0.0/8", "127.0.0.1:22", "10.0.0.0/8:8000-8099", "[2001:db8::/32]:443".
func ParseDestination(text string) (Destination, error) {
	d := Destination{FirstPort: 1, LastPort: 65535}
	subnet, ports, err := net.SplitHostPort(text)
	if err != nil {
		d.Prefix, err = ParsePrefix(text)
		return d, err
	}
	if d.Prefix, err = ParsePrefix(subnet); err != nil {
		return d, err
	}
	span, err := parsePorts(ports)
	d.FirstPort, d.LastPort = span.First, span.Last
	return d, err
}
