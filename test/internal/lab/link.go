package lab

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The addresses of Pair.
const (
	Edge4   = "198.51.100.1"
	Edge6   = "2001:db8:1::1"
	Client4 = "198.51.100.2"
	Client6 = "2001:db8:1::2"
)

// Pair makes two linked hosts:
//
//	client 198.51.100.2  ---- veth ----  198.51.100.1   edge
//	       2001:db8:1::2                 2001:db8:1::1
//
// The client is also the edge's default route, so with Own it stands for the
// whole internet.
func Pair(t testing.TB) (client, edge *Host) {
	t.Helper()
	client, edge = NewHost(t), NewHost(t)
	_, far := Link(edge, client, "198.51.100.0/24", "2001:db8:1::/64")
	edge.DefaultRoute(far)
	return client, edge
}

// An End is a host's place on a link. An address is empty if the link lacks
// that family.
type End struct {
	Dev, IP4, IP6 string
}

// Link joins two hosts with a veth pair. In each subnet, such as "10.0.2.0/24",
// a gets the first address and b the second.
func Link(a, b *Host, subnets ...string) (endA, endB End) {
	a.t.Helper()
	devA, devB := veth(a, b)
	return a.number(devA, 1, subnets), b.number(devB, 2, subnets)
}

// A Bridge is a switch inside a host, like Docker's.
type Bridge struct {
	End     // the host's own, the first address of each subnet
	host    *Host
	subnets []string
	members int
}

// Bridge makes a bridge in the host.
func (h *Host) Bridge(subnets ...string) *Bridge {
	h.t.Helper()
	attrs := newDevice("br")
	// Without snooping, neighbour discovery works from the first packet.
	Check(h.t, h.nl.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}))
	Check(h.t, h.nl.LinkSetUp(h.link(attrs.Name)))
	return &Bridge{End: h.number(attrs.Name, 1, subnets), host: h, subnets: subnets}
}

// Join plugs a host into the bridge, and gives it the next address.
func (b *Bridge) Join(member *Host) End {
	h := b.host
	h.t.Helper()
	port, dev := veth(h, member)
	Check(h.t, h.nl.LinkSetMaster(h.link(port), h.link(b.Dev)))
	h.waitUp(b.Dev)
	b.members++
	return member.number(dev, 1+b.members, b.subnets)
}

// DefaultRoute sends everything else through a neighbour.
func (h *Host) DefaultRoute(via End) {
	h.t.Helper()
	for _, ip := range []string{via.IP4, via.IP6} {
		if ip != "" {
			Check(h.t, h.nl.RouteReplace(&netlink.Route{Gw: net.ParseIP(ip)}))
		}
	}
}

// Own makes addresses or whole prefixes local to the host, for Listen and
// DialFrom.
func (h *Host) Own(prefixes ...string) {
	h.t.Helper()
	for _, text := range prefixes {
		if !strings.Contains(text, "/") {
			text = fmt.Sprintf("%s/%d", text, netip.MustParseAddr(text).BitLen())
		}
		_, prefix, err := net.ParseCIDR(text)
		Check(h.t, err)
		Check(h.t, h.nl.RouteReplace(&netlink.Route{
			Dst: prefix, LinkIndex: h.link("lo").Attrs().Index,
			Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
		}))
	}
}

var lastDevice atomic.Int32

// newDevice picks an index that no other device has. The kernel delays the
// carrier of a veth by up to a second when both ends have the same index.
func newDevice(kind string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Index = 1000 * int(lastDevice.Add(1))
	attrs.Name = fmt.Sprint(kind, attrs.Index/1000)
	return attrs
}

func veth(a, b *Host) (devA, devB string) {
	a.t.Helper()
	attrs := newDevice("veth")
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerNamespace = attrs.Name+"p", netlink.NsFd(b.ns)
	Check(a.t, a.nl.LinkAdd(pair))
	Check(a.t, a.nl.LinkSetUp(a.link(pair.Name)))
	Check(a.t, b.nl.LinkSetUp(b.link(pair.PeerName)))
	a.waitUp(pair.Name)
	b.waitUp(pair.PeerName)
	return pair.Name, pair.PeerName
}

func (h *Host) link(dev string) netlink.Link {
	h.t.Helper()
	link, err := h.nl.LinkByName(dev)
	Check(h.t, err)
	return link
}

func (h *Host) waitUp(dev string) {
	h.t.Helper()
	Eventually(h.t, dev+" to come up", func() bool { return h.link(dev).Attrs().OperState == netlink.OperUp })
}

// number gives dev the nth address of each subnet.
func (h *Host) number(dev string, nth int, subnets []string) End {
	h.t.Helper()
	end := End{Dev: dev}
	for _, text := range subnets {
		subnet := netip.MustParsePrefix(text)
		ip := subnet.Addr()
		for range nth {
			ip = ip.Next()
		}
		addr := &netlink.Addr{IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(subnet.Bits(), ip.BitLen())}}
		if ip.Is4() {
			end.IP4 = ip.String()
		} else {
			end.IP6, addr.Flags = ip.String(), unix.IFA_F_NODAD
		}
		Check(h.t, h.nl.AddrAdd(h.link(dev), addr))
		// A kernel worker adds the local route of an IPv6 address, a little later.
		Eventually(h.t, ip.String()+" to be local", func() bool {
			routes, err := h.nl.RouteGet(ip.AsSlice())
			return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
		})
	}
	return end
}
