package netsetup

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	flowSet     = "flows"
	flowSetSize = 1 << 20
	flowMargin  = time.Minute // the set outlasts the gateway's own flow
	maxFlowIdle = 24 * time.Hour

	sourcePortAt, destinationPortAt, portLen = 0, 2, 2
)

// inUserNamespace reports whether this process runs in a rootless container, or
// the like. There, newer kernels refuse a rule that writes to a packet.
var inUserNamespace = sync.OnceValue(func() bool {
	ids, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && strings.Join(strings.Fields(string(ids)), " ") != "0 0 4294967295"
})

// wildcardEntries serve a UDP backend that is dialled at loopback but bound to
// the wildcard. Its replies take the outward address and would leave on the
// wire. A table remembers our flows, and gives their replies the address that
// we dialled. Direct clients are untouched.
//
// The table writes that address itself, and the source rule then catches the
// reply. NAT is the second choice: it turns conntrack on for the whole host.
func wildcardEntries(backend netip.AddrPort, mark uint32, idle time.Duration) []entry {
	h := headerOf(backend.Addr())
	sender, receiver := h.end(true), h.end(false)
	request := []clause{marked(mark), receiver.portIs(backend.Port()), receiver.addrIs(backend.Addr()), sender.remember()}
	reply := func(then ...clause) []clause {
		return append([]clause{sender.portIs(backend.Port()), receiver.remembered(), receiver.remember()}, then...)
	}
	if !inUserNamespace() {
		// A backend that is bound to loopback needs no help, and so pays for no lookup.
		astray := append([]clause{sender.addrIsNot(backend.Addr())}, reply(h.setSource(backend.Addr()))...)
		out := outputChain("raw", nftables.ChainPriorityRaw, request, astray)
		return []entry{flowTable(rewriteTablePrefix, h, backend, mark, idle, out)}
	}

	// Conntrack must not know the flow under the address that NAT is to give it.
	untracked := clause{"notrack", []expr.Any{&expr.Notrack{}}}
	out := outputChain("raw", nftables.ChainPriorityRaw,
		append(request, untracked), reply(setMark(localReplyMark), sender.addrIs(backend.Addr()), untracked))
	post := chain{
		Chain: nftables.Chain{Name: "post", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource},
		text:  "type nat hook postrouting priority srcnat;",
		rules: [][]clause{{sender.portIs(backend.Port()), marked(localReplyMark), h.translateSource(backend.Addr())}},
	}
	return []entry{localReplyRule(backend.Addr().Is6()), flowTable(natTablePrefix, h, backend, mark, idle, out, post)}
}

// flowTable is a table with a set of the clients that we have dialled backend for.
func flowTable(prefix string, h ipHeader, backend netip.AddrPort, mark uint32, idle time.Duration, chains ...chain) table {
	if idle <= 0 || idle > maxFlowIdle {
		idle = maxFlowIdle
	}
	timeout := (idle + flowMargin).Round(time.Minute)
	seconds := int(timeout.Seconds())
	addr := strings.NewReplacer(".", "_", ":", "").Replace(backend.Addr().String())
	return table{
		family:   h.family,
		name:     fmt.Sprintf("%s%s_%d_%d_%d", prefix, addr, backend.Port(), mark, seconds),
		optional: true,
		set: &nftables.Set{
			Name: flowSet, KeyType: nftables.MustConcatSetType(h.addrType, nftables.TypeInetService),
			Dynamic: true, HasTimeout: true, Timeout: timeout, Size: flowSetSize,
		},
		setText: fmt.Sprintf("type %s . inet_service; size %d; flags dynamic,timeout; timeout %ds;", h.addrType.Name, flowSetSize, seconds),
		chains:  chains,
	}
}

func headerOf(addr netip.Addr) ipHeader {
	if addr.Is6() {
		return ipv6Header
	}
	return ipv4Header
}

// ipHeader says where the fields of one family's header are.
type ipHeader struct {
	family                        nftables.TableFamily
	addrType                      nftables.SetDatatype
	sourceAt, addrLen, checksumAt uint32
}

var (
	ipv4Header = ipHeader{family: nftables.TableFamilyIPv4, addrType: nftables.TypeIPAddr, sourceAt: 12, addrLen: 4, checksumAt: 10}
	// The nftables module updates the UDP checksum only together with a header checksum, and IPv6
	// has none. So its offset points into the source address, which the new one then overwrites.
	ipv6Header = ipHeader{family: nftables.TableFamilyIPv6, addrType: nftables.TypeIP6Addr, sourceAt: 8, addrLen: 16, checksumAt: 8}
)

func (h ipHeader) setSource(addr netip.Addr) clause {
	return clause{fmt.Sprintf("%s saddr set %v", familyNames[h.family], addr), []expr.Any{
		&expr.Immediate{Register: register, Data: addr.AsSlice()},
		&expr.Payload{
			OperationType: expr.PayloadWrite, SourceRegister: register,
			Base: expr.PayloadBaseNetworkHeader, Offset: h.sourceAt, Len: h.addrLen,
			CsumType: expr.CsumTypeInet, CsumOffset: h.checksumAt, CsumFlags: unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR,
		},
	}}
}

func (h ipHeader) translateSource(addr netip.Addr) clause {
	return clause{fmt.Sprintf("snat to %v", addr), []expr.Any{
		&expr.Immediate{Register: register, Data: addr.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(h.family), RegAddrMin: register},
	}}
}

// end is a datagram's source or its destination.
type end struct {
	addrName, portName      string
	addrAt, addrLen, portAt uint32
}

func (h ipHeader) end(source bool) end {
	if source {
		return end{familyNames[h.family] + " saddr", "udp sport", h.sourceAt, h.addrLen, sourcePortAt}
	}
	return end{familyNames[h.family] + " daddr", "udp dport", h.sourceAt + h.addrLen, h.addrLen, destinationPortAt}
}

func (e end) loadAddr() expr.Any {
	return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: e.addrAt, Len: e.addrLen}
}

func (e end) loadPort(into uint32) expr.Any {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: e.portAt, Len: portLen}
}

func (e end) addrIs(addr netip.Addr) clause {
	return clause{fmt.Sprintf("%s %v", e.addrName, addr), []expr.Any{e.loadAddr(), equals(addr.AsSlice())}}
}

func (e end) addrIsNot(addr netip.Addr) clause {
	return clause{fmt.Sprintf("%s != %v", e.addrName, addr), []expr.Any{
		e.loadAddr(), &expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: addr.AsSlice()},
	}}
}

func (e end) portIs(port uint16) clause {
	return clause{fmt.Sprintf("%s %d", e.portName, port), []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register}, equals([]byte{unix.IPPROTO_UDP}),
		e.loadPort(register), equals(binary.BigEndian.AppendUint16(nil, port)),
	}}
}

// withKey loads the address and the port side by side, and then runs use.
func (e end) withKey(format string, use expr.Any) clause {
	return clause{
		fmt.Sprintf(format, e.addrName+" . "+e.portName),
		[]expr.Any{e.loadAddr(), e.loadPort(registerWord + e.addrLen/4), use},
	}
}

func (e end) remember() clause {
	return e.withKey("update @"+flowSet+" '{ %s }'", &expr.Dynset{SrcRegKey: register, SetName: flowSet, Operation: unix.NFT_DYNSET_OP_UPDATE})
}

func (e end) remembered() clause {
	return e.withKey("%s @"+flowSet, &expr.Lookup{SourceRegister: register, SetName: flowSet})
}
