package lab

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A Path is the quality of a link.
type Path struct {
	RoundTrip   time.Duration // half of it is added in each direction
	LossPercent int           // of the packets in each direction
	MTU         int
}

// MobilePath is a poor mobile connection.
var MobilePath = Path{RoundTrip: 80 * time.Millisecond, LossPercent: 1, MTU: 1280}

// The addresses on an Internet.
const (
	Server4  = "198.51.100.2" // the Internet's own, for the fakes of outside services
	Private4 = "172.31.0.2"   // the only address of CloudVM
)

// An Internet is a router, and the networks that hang on it. It has IPv4 alone.
//
//	Subscriber 192.168.1.2 ── NAT 203.0.113.2 ══ Path ══╗
//	Subscriber 192.168.1.2 ── NAT 203.0.113.6 ══ Path ══╣
//	                                                 Internet 198.51.100.2
//	   CloudVM 172.31.0.2 ── 1:1 NAT 198.51.100.1 ──────╜
//
// Nothing clamps the MSS, so a small MTU has to be discovered.
type Internet struct {
	*Host
	subscribers int
}

// NewInternet makes an internet with no networks yet.
func NewInternet(t testing.TB) *Internet {
	t.Helper()
	return &Internet{Host: newRouter(t)}
}

func newRouter(t testing.TB) *Host {
	t.Helper()
	h := NewHost(t)
	h.Sysctl("net.ipv4.ip_forward", "1")
	return h
}

// CloudVM adds a host that has only Private4, and that everyone else knows as Edge4. There is one at most.
func (n *Internet) CloudVM() *Host {
	n.t.Helper()
	nat := newRouter(n.t)
	outside, uplink := Link(nat, n.Host, "198.51.100.0/24")
	nat.DefaultRoute(uplink)
	nat.Nft(fmt.Sprintf(`table ip nat {
		chain in { type nat hook prerouting priority dstnat; iifname %[1]q dnat to %[2]s; }
		chain out { type nat hook postrouting priority srcnat; oifname %[1]q snat to %[3]s; }
	}`, outside.Dev, Private4, Edge4))
	return nat.newInsider("172.31.0.0/24")
}

// Subscriber adds a host behind a NAT of its own, and returns it with that NAT's public address.
func (n *Internet) Subscriber(path Path) (h *Host, public string) {
	n.t.Helper()
	nat := newRouter(n.t)
	subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{203, 0, 113, byte(4 * n.subscribers)}), 30)
	n.subscribers++
	uplink, outside := LinkOver(path, n.Host, nat, subnet.String())
	nat.DefaultRoute(uplink)
	nat.Nft(fmt.Sprintf(`table ip nat {
		chain out { type nat hook postrouting priority srcnat; oifname %q masquerade random; }
	}`, outside.Dev))
	return nat.newInsider("192.168.1.0/24"), outside.IP4
}

// newInsider makes a host whose way out is this router.
func (h *Host) newInsider(subnet string) *Host {
	h.t.Helper()
	insider := NewHost(h.t)
	router, _ := Link(h, insider, subnet)
	insider.DefaultRoute(router)
	return insider
}

// LinkOver is Link over a poor path. The delay is wirefilter's, since not every kernel has netem:
//
//	a: tap ── vde_switch ── unix socket ── wirefilter ── tap :b
func LinkOver(path Path, a, b *Host, subnets ...string) (endA, endB End) {
	t := a.t
	t.Helper()
	devA, devB := a.newTap(path), b.newTap(path)
	sockets := filepath.Join(Dir(t), "vde")
	a.spawnWithOpenInput(Need(t, "vde_switch"), "--hub", "--tap", devA, "--sock", sockets).Await("the switch's socket", func() bool {
		_, err := os.Stat(filepath.Join(sockets, "ctl"))
		return err == nil
	})
	a.waitUp(devA)
	b.spawnWithOpenInput(Need(t, "wirefilter"), "-v", sockets+":tap://"+devB, "-d", fmt.Sprint(path.RoundTrip.Milliseconds()/2))
	b.waitUp(devB)
	return a.number(devA, 1, subnets), b.number(devB, 2, subnets)
}

// newTap drops packets as they arrive, since by then a large send has been cut into segments.
func (h *Host) newTap(path Path) string {
	h.t.Helper()
	dev := newDevice("tap").Name
	h.Sh("ip tuntap add mode tap " + dev)
	Check(h.t, h.nl.LinkSetMTU(h.link(dev), path.MTU))
	Check(h.t, h.nl.LinkSetUp(h.link(dev)))
	h.Nft(fmt.Sprintf(`table inet %[1]s {
		chain loss { type filter hook prerouting priority raw; iifname %[1]q numgen random mod 100 < %[2]d drop; }
	}`, dev, path.LossPercent))
	return dev
}

// spawnWithOpenInput is Spawn for a program that ends when its standard input does.
func (h *Host) spawnWithOpenInput(name string, args ...string) *Process {
	h.t.Helper()
	cmd := exec.Command(name, args...)
	_, err := cmd.StdinPipe() // Wait closes it
	Check(h.t, err)
	return h.SpawnCmd(cmd)
}

// Nft runs an nftables script.
func (h *Host) Nft(script string) {
	h.t.Helper()
	h.Sh(Need(h.t, "nft") + " -f " + WriteFile(h.t, Dir(h.t), "rules.nft", script+"\n"))
}

// Vanish drops every packet that the host sends or gets, as when a phone loses its network, until
// the function that it returns is called. With addresses, only those of the host's vanish.
func (h *Host) Vanish(addrs ...string) (reappear func()) {
	h.t.Helper()
	in, out := []string{`iifname != "lo" drop`}, []string{`oifname != "lo" drop`}
	if len(addrs) > 0 {
		in, out = nil, nil
	}
	for _, addr := range addrs {
		family := "ip"
		if strings.Contains(addr, ":") {
			family = "ip6"
		}
		in, out = append(in, family+" daddr "+addr+" drop"), append(out, family+" saddr "+addr+" drop")
	}
	table := "table inet " + newDevice("vanish").Name
	h.Nft(fmt.Sprintf(`%s {
		chain in { type filter hook prerouting priority raw; %s; }
		chain out { type filter hook postrouting priority raw; %s; }
	}`, table, strings.Join(in, "; "), strings.Join(out, "; ")))
	return func() { h.Nft("delete " + table) }
}
