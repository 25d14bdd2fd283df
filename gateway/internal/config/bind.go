package config

import (
	"fmt"
	"net/netip"
	"regexp"

	"mmgate/transparent"
)

// readBind reads the keys from and device. Whether this host has them is not a matter of the file.
func readBind(t *table) (b transparent.Bind) {
	for _, item := range t.get("from").items() {
		var ip netip.Addr
		ok := read(item, &ip, text(parseSourceAddr))
		if !ok {
			continue
		}
		slot := &b.V6
		if ip.Is4() {
			slot = &b.V4
		}
		if slot.IsValid() {
			item.fail("has two addresses of one family; keep one IPv4 and one IPv6 address at most")
		}
		*slot = ip
	}
	read(t.get("device"), &b.Device, optional(parseDevice))
	return b
}

func parseSourceAddr(s string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(s)
	ip = ip.Unmap()
	switch {
	case err != nil || ip.IsUnspecified() || ip.IsMulticast() || ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return ip, fmt.Errorf(`%s is not an address to dial from; write one of this host's, like "203.0.113.9", with no port or prefix length`, quote(s))
	case ip.Is6() && ip.IsLinkLocalUnicast() && ip.Zone() == "":
		return ip, fmt.Errorf(`a link-local address needs its interface; write it like "%v%%eth0"`, ip)
	}
	return ip, nil
}

// deviceName is what the kernel's dev_valid_name allows, in ASCII.
var deviceName = regexp.MustCompile(`^[!-.0-9;-~]{1,15}$`)

func parseDevice(s string) (string, error) {
	if _, err := netip.ParseAddr(s); err == nil {
		return "", fmt.Errorf("%s is an address; write it as from, or name an interface here", quote(s))
	}
	if !deviceName.MatchString(s) {
		return "", fmt.Errorf(`%s is not the name of an interface; write it like "wg0", as "ip link" shows it`, quote(s))
	}
	return s, nil
}

// readSource reads how a pool's connections leave this host. It needs the backends.
func (p *Pool) readSource(t *table) {
	p.Bind = readBind(t)
	if p.Bind == (transparent.Bind{}) {
		p.Source = readOr(t.get("source"), SourceTransparent, parseSource)
		return
	}
	p.Source = readOr(t.get("source"), SourceGateway, parseSource)
	if p.Source == SourceTransparent {
		t.peek("source").fail(`"transparent" dials from the client's address, and from and device from this host's; remove one or the other, or use "proxy-v2"`)
	}
	for _, b := range p.Backends {
		switch ip := b.Addr.Addr(); {
		case !ip.IsValid():
		case !p.Bind.Reaches(ip):
			t.peek("from").fail(`has no address of the family of backend %v; list one of each, like ["203.0.113.9", "2001:db8::9"]`, b.Addr)
		case ip.IsLoopback() && p.Bind.Device != "" && p.Bind.Device != "lo":
			t.peek("device").fail("does not lead to backend %v, which is on loopback; give that backend a pool of its own", b.Addr)
		}
	}
}
