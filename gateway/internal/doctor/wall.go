package doctor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"mmgate/gateway/internal/doctor/firewall"
)

// strangers stand for clients in the firewall's rules, and no packet is ever sent to or from them.
// They are not addresses for documentation, since many firewalls drop those.
var strangers = []netip.Addr{netip.MustParseAddr("11.22.33.44"), netip.MustParseAddr("2a00:1122::3344")}

// Port is where clients arrive.
type Port struct {
	Name    string
	IP      netip.Addr // invalid: every address of both families
	Number  uint16
	UDP     bool
	Senders []netip.Prefix // those that the config expects; empty: anyone
}

// Firewall follows a client's first packet through this host's nftables rules, which include those
// of iptables-nft, ufw, firewalld and Docker.
func (e *Exam) Firewall(ports []Port) (found []Finding) {
	rules, err := e.firewall()
	if errors.Is(err, os.ErrPermission) {
		return []Finding{Skipped.Say("reading the rules needs CAP_NET_ADMIN").Fix("see that `sudo nft list ruleset` lets clients in")}
	} else if err != nil {
		return []Finding{Skipped.Say("%v", err)}
	}
	for _, p := range ports {
		found = append(found, About(p.Name, judgePort(rules, p))...)
	}
	if hasLegacyRules() {
		found = append(found, Skipped.Say("the rules of iptables-legacy are not read").Fix("see that `sudo iptables-legacy -S` lets clients in"))
	}
	return found
}

// hasLegacyRules reports whether iptables-legacy, whose rules we cannot read, has a filter table.
func hasLegacyRules() bool {
	names, _ := os.ReadFile("/proc/net/ip_tables_names") // absent without the module
	return strings.Contains(string(names), "filter")
}

func judgePort(rules *firewall.Rules, p Port) Finding {
	f := OK.Say("no rule on this host stops a client")
	var tried, stopped int
	for _, stranger := range strangers {
		packet, ok := p.firstPacket(stranger)
		if !ok {
			continue
		}
		tried++
		family := map[bool]string{true: "IPv4", false: "IPv6"}[stranger.Is4()]
		switch v := rules.Judge(packet, firewall.Prerouting, firewall.Input); {
		case v.Fate == firewall.Dropped:
			if stopped++; stopped == 1 {
				f = Warning.Say("%s drops %s clients", v.Chain, family).Fix("%s", openPort(v, packet))
			}
		case f.Status != OK:
		case v.Fate == firewall.Diverted:
			f = Warning.Say("%s sends %s clients elsewhere", v.Chain, family).Fix("remove that NAT rule, or the container's published port, unless it leads to this gateway")
		case v.Fate == firewall.Unsure:
			f = Skipped.Say("%s may drop %s clients, by a rule that cannot be judged from here", v.Chain, family).Fix("connect to the port from another host")
		}
	}
	if stopped > 0 && stopped == tried {
		f.Status = Failure
	}
	return f
}

// firstPacket is false if the port takes no client of stranger's family.
func (p Port) firstPacket(stranger netip.Addr) (firewall.Packet, bool) {
	packet := firewall.Packet{From: stranger, To: netip.AddrPortFrom(p.IP, p.Number), UDP: p.UDP, Local: true}
	if p.IP.IsValid() && p.IP.Is4() != stranger.Is4() {
		return packet, false
	}
	if len(p.Senders) > 0 {
		i := slices.IndexFunc(p.Senders, func(s netip.Prefix) bool { return s.Addr().Is4() == stranger.Is4() })
		if i < 0 {
			return packet, false
		}
		if !p.Senders[i].Contains(stranger) {
			packet.From = p.Senders[i].Addr()
		}
	}
	if p.IP.IsLoopback() {
		packet.From = p.IP
	}
	dev, own, ok := wayTo(packet.From)
	if packet.In = dev; !p.IP.IsValid() || p.IP.IsUnspecified() {
		packet.To = netip.AddrPortFrom(own, p.Number)
	}
	return packet, ok || stranger.Is4() // without a route the device is unknown, and most rules can still be judged
}

// wayTo asks the routing table for the device and the address by which this host talks to peer.
func wayTo(peer netip.Addr) (dev *net.Interface, own netip.Addr, ok bool) {
	routes, err := netlink.RouteGet(peer.AsSlice())
	if err != nil || len(routes) == 0 {
		return nil, own, false
	}
	dev, _ = net.InterfaceByIndex(routes[0].LinkIndex) // nil stands for unknown
	own, _ = netip.AddrFromSlice(routes[0].Src)
	return dev, own.Unmap(), true
}

func openPort(v firewall.Verdict, p firewall.Packet) string {
	protocol := map[bool]string{false: "tcp", true: "udp"}[p.UDP]
	switch {
	case v.Manager == "ufw" && !p.Outbound:
		return fmt.Sprintf("run `sudo ufw allow %d/%s`", p.To.Port(), protocol)
	case v.Manager == "firewalld" && !p.Outbound:
		return fmt.Sprintf("run `sudo firewall-cmd --permanent --add-port=%d/%s && sudo firewall-cmd --reload`", p.To.Port(), protocol)
	}
	return letThrough(v, fmt.Sprintf("%s dport %d", protocol, p.To.Port()), fmt.Sprintf("-p %s --dport %d", protocol, p.To.Port()))
}

// letThrough takes a rule's condition as nft writes it, and as iptables does.
func letThrough(v firewall.Verdict, nft, iptables string) string {
	command := fmt.Sprintf("nft insert rule %s %s accept", v.Base, nft)
	if v.Manager == "iptables" || v.Manager == "ufw" { // iptables refuses a table that nft has changed
		program := map[bool]string{true: "iptables", false: "ip6tables"}[strings.HasPrefix(v.Base, "ip ")]
		command = fmt.Sprintf("%s -I %s %s -j ACCEPT", program, v.Base[strings.LastIndexByte(v.Base, ' ')+1:], iptables)
	}
	return "run `sudo " + command + "`, and add that to the firewall's own config"
}

// A dial is a connection of ours.
type dial struct {
	from netip.Addr // invalid: our own
	to   netip.AddrPort
	udp  bool
	mark uint32
}

// blame returns the failure f, with the chain that is at fault and its cure if the firewall drops d.
func (e *Exam) blame(f Finding, d dial) Finding {
	rules, err := e.firewall()
	if err != nil {
		return f
	}
	dev, own, _ := wayTo(d.to.Addr())
	if !d.from.IsValid() {
		d.from = own
	}
	packet := firewall.Packet{From: d.from, To: d.to, UDP: d.udp, Mark: d.mark, Out: dev, Outbound: true, Local: isLocal(d.to.Addr())}
	v := rules.Judge(packet, firewall.Output, firewall.Postrouting)
	if v.Fate == firewall.Passed && packet.Local {
		packet.In, packet.Out, packet.Outbound = dev, nil, false
		v = rules.Judge(packet, firewall.Prerouting, firewall.Input)
	}
	if v.Fate == firewall.Dropped {
		f.Detail += ", because " + v.Chain + " drops it"
		f.Cure = openPort(v, packet)
		if packet.In != nil { // the port need not be open to the world
			f.Cure = letThrough(v, "iif lo", "-i lo")
		}
	}
	return f
}
