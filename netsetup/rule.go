package netsetup

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// routeTable is "mm" in ASCII. It is not 123, so that the lines in a unit
	// file written for go-mmproxy still succeed.
	routeTable = 28013

	// A rule's protocol says that it is ours, and how long it stays.
	heldProtocol = 109
	keptProtocol = 110

	// The kernel deletes the first rule that has all the given selectors. Rules
	// with no port have a priority of their own, so deleting one never deletes a rule with a port.
	portPriority    = 100
	anyPortPriority = 101
	markPriority    = 110

	loopbackName  = "lo"
	loopbackIndex = 1 // in every namespace
)

var protocolNames = map[int]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp"}

func ipCommand(v6 bool) string {
	if v6 {
		return "ip -6"
	}
	return "ip"
}

func addressFamily(v6 bool) int {
	if v6 {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// route delivers everything in our table to this host.
type route struct{ v6 bool }

func (r route) everything() netip.Prefix {
	if r.v6 {
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
}

func (r route) selectors() string {
	return fmt.Sprintf("local %v dev %s table %d", r.everything(), loopbackName, routeTable)
}

func (r route) String() string { return ipCommand(r.v6) + " route " + r.selectors() }

func (r route) commands() []string {
	return []string{ipCommand(r.v6) + " route add " + r.selectors()}
}

func (r route) message() *netlink.Route {
	return &netlink.Route{Dst: ipNet(r.everything()), LinkIndex: loopbackIndex, Table: routeTable, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST}
}

func (r route) add(bool) error    { return ignoring(netlink.RouteAdd(r.message()), unix.EEXIST) }
func (r route) remove(bool) error { return ignoring(netlink.RouteDel(r.message()), unix.ESRCH) }

// rule is a policy rule. Zero fields select nothing.
type rule struct {
	v6       bool
	priority int
	from     netip.Prefix
	protocol int
	ports    portRange
	mark     uint32
	fromHost bool // iif lo
	table    int
}

type portRange struct{ first, last uint16 }

// sourceRule catches a loopback backend's replies. It has no "iif lo": a reply
// that another program's chain re-marks would miss the rule when it is rerouted.
func sourceRule(from netip.Prefix, protocol int, ports portRange) rule {
	r := rule{v6: from.Addr().Is6(), priority: portPriority, from: from, protocol: protocol, ports: ports, table: routeTable}
	if ports.first == 0 || ports.last == math.MaxUint16 { // the kernel refuses 65535 as a selector
		r.priority, r.ports = anyPortPriority, portRange{}
	}
	return r
}

// icmpRule lets a dead UDP backend's "port unreachable" come back.
func icmpRule(from netip.Prefix) rule {
	if from.Addr().Is6() {
		return sourceRule(from, unix.IPPROTO_ICMPV6, portRange{})
	}
	return sourceRule(from, unix.IPPROTO_ICMP, portRange{})
}

func (r rule) selectors() string {
	var s strings.Builder
	fmt.Fprintf(&s, "pref %d", r.priority)
	if r.from.IsValid() {
		fmt.Fprintf(&s, " from %v", r.from)
	}
	if name, ok := protocolNames[r.protocol]; ok {
		s.WriteString(" ipproto " + name)
	} else if r.protocol != 0 {
		s.WriteString(" ipproto " + strconv.Itoa(r.protocol))
	}
	if r.ports.first != 0 {
		fmt.Fprintf(&s, " sport %d", r.ports.first)
	}
	if r.ports.last != r.ports.first {
		fmt.Fprintf(&s, "-%d", r.ports.last)
	}
	if r.mark != 0 {
		fmt.Fprintf(&s, " fwmark %#x", r.mark)
	}
	if r.fromHost {
		s.WriteString(" iif " + loopbackName)
	}
	if r.table == unix.RT_TABLE_MAIN {
		return s.String() + " lookup main"
	}
	return s.String() + " lookup " + strconv.Itoa(r.table)
}

func (r rule) String() string { return ipCommand(r.v6) + " rule " + r.selectors() }

func (r rule) commands() []string {
	return []string{fmt.Sprintf("%s rule add %s protocol %d", ipCommand(r.v6), r.selectors(), keptProtocol)}
}

func (r rule) message(kept bool) *netlink.Rule {
	m := netlink.NewRule()
	m.Family, m.Priority, m.Table = addressFamily(r.v6), r.priority, r.table
	m.IPProto, m.Mark, m.Protocol = r.protocol, r.mark, heldProtocol
	if kept {
		m.Protocol = keptProtocol
	}
	if r.from.IsValid() {
		m.Src = ipNet(r.from)
	}
	if r.ports.first != 0 {
		m.Sport = netlink.NewRulePortRange(r.ports.first, r.ports.last)
	}
	if r.fromHost {
		m.IifName = loopbackName
	}
	return m
}

func (r rule) add(kept bool) error    { return ignoring(netlink.RuleAdd(r.message(kept)), unix.EEXIST) }
func (r rule) remove(kept bool) error { return ignoring(netlink.RuleDel(r.message(kept)), unix.ENOENT) }

// ownRule reads m, if it is one of ours.
func ownRule(m *netlink.Rule) (rule, bool) {
	if (m.Protocol != heldProtocol && m.Protocol != keptProtocol) || (m.Table != routeTable && m.Mark != remoteReplyMark) {
		return rule{}, false
	}
	r := rule{
		v6: m.Family == unix.AF_INET6, priority: m.Priority, protocol: m.IPProto,
		mark: m.Mark, fromHost: m.IifName == loopbackName, table: m.Table,
	}
	if m.Src != nil {
		addr, _ := netip.AddrFromSlice(m.Src.IP)
		bits, _ := m.Src.Mask.Size()
		r.from = netip.PrefixFrom(addr, bits)
	}
	if m.Sport != nil {
		r.ports = portRange{m.Sport.Start, m.Sport.End}
	}
	return r, true
}

func findRules() ([]found, error) {
	messages, err := netlink.RuleList(netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list the routing rules: %w", err)
	}
	var all []found
	for i := range messages {
		if r, ok := ownRule(&messages[i]); ok {
			all = append(all, found{entry: r, kept: messages[i].Protocol == keptProtocol})
		}
	}
	return all, nil
}

func findRoutes() ([]found, error) {
	filter := &netlink.Route{Table: routeTable, Type: unix.RTN_LOCAL}
	messages, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, filter, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE)
	if err != nil {
		return nil, fmt.Errorf("list the routes: %w", err)
	}
	var all []found
	for i := range messages {
		r := route{v6: messages[i].Family == unix.AF_INET6}
		if messages[i].Dst.String() == r.everything().String() {
			all = append(all, found{entry: r})
		}
	}
	return all, nil
}

// ignoring returns err, unless it only says that the work was done already.
func ignoring(err, done error) error {
	if errors.Is(err, done) {
		return nil
	}
	return err
}
