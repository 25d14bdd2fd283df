package netsetup

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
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

	// Registers of 16 bytes: the kernel numbers the same space by words too.
	register     = unix.NFT_REG_1
	registerWord = unix.NFT_REG32_00

	sourcePortAt, destinationPortAt, portLen = 0, 2, 2
)

// markTable tags each connection that we dial, and marks its replies for the
// rules of markEntries. Conntrack also ties ICMP errors and fragments to it.
func markTable(mark uint32) table {
	ours := match("ct mark", &expr.Ct{Key: expr.CtKeyMARK, Register: register}, localReplyMark)
	original, reply := direction("original", 0), direction("reply", 1)
	setMark := &expr.Meta{Key: expr.MetaKeyMARK, Register: register, SourceRegister: true}
	setCtMark := &expr.Ct{Key: expr.CtKeyMARK, Register: register, SourceRegister: true}
	fromOutside := clause{"iif != " + loopbackName, []expr.Any{
		&expr.Meta{Key: expr.MetaKeyIIF, Register: register},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: word(loopbackIndex)},
	}}
	return table{
		family: nftables.TableFamilyINet,
		name:   fmt.Sprintf("mmgate_marks_%d", mark),
		chains: []chain{
			outputChain("mangle", nftables.ChainPriorityMangle,
				[]clause{original, marked(mark), assign("ct mark", setCtMark, localReplyMark)},
				[]clause{reply, ours, assign("meta mark", setMark, localReplyMark)}),
			{
				Chain: nftables.Chain{Name: "pre", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle},
				text:  "type filter hook prerouting priority mangle;",
				rules: [][]clause{{fromOutside, reply, ours, assign("meta mark", setMark, remoteReplyMark)}},
			},
		},
	}
}

// wildcardTable serves a UDP backend that is dialled at loopback but bound to
// the wildcard. Its replies take the outward address and would leave on the
// wire. The table remembers our flows, and gives their replies the address that
// we dialled, so that the source rule catches them. Direct clients are untouched.
func wildcardTable(backend netip.AddrPort, mark uint32, idle time.Duration) table {
	if idle <= 0 || idle > maxFlowIdle {
		idle = maxFlowIdle
	}
	timeout := (idle + flowMargin).Round(time.Minute)
	seconds := int(timeout.Seconds())

	h := ipv4Header
	if backend.Addr().Is6() {
		h = ipv6Header
	}
	addr := strings.NewReplacer(".", "_", ":", "").Replace(backend.Addr().String())
	sender, receiver := h.end(true), h.end(false)
	return table{
		family:   h.family,
		name:     fmt.Sprintf("mmgate_udp_%s_%d_%d_%d", addr, backend.Port(), mark, seconds),
		optional: true,
		set: &nftables.Set{
			Name: flowSet, KeyType: nftables.MustConcatSetType(h.addrType, nftables.TypeInetService),
			Dynamic: true, HasTimeout: true, Timeout: timeout, Size: flowSetSize,
		},
		setText: fmt.Sprintf("type %s . inet_service; size %d; flags dynamic,timeout; timeout %ds;", h.addrType.Name, flowSetSize, seconds),
		chains: []chain{outputChain("raw", nftables.ChainPriorityRaw,
			[]clause{marked(mark), receiver.portIs(backend.Port()), receiver.addrIs(backend.Addr()), sender.remember()},
			[]clause{sender.portIs(backend.Port()), receiver.remembered(), receiver.remember(), h.setSource(backend.Addr())})},
	}
}

// outputChain is of type route: the kernel routes a packet again if it changes.
func outputChain(priorityName string, priority *nftables.ChainPriority, rules ...[]clause) chain {
	return chain{
		Chain: nftables.Chain{Name: "out", Type: nftables.ChainTypeRoute, Hooknum: nftables.ChainHookOutput, Priority: priority},
		text:  "type route hook output priority " + priorityName + ";",
		rules: rules,
	}
}

func word(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

func equals(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: data} }

func match(name string, load expr.Any, v uint32) clause {
	return clause{fmt.Sprintf("%s %#x", name, v), []expr.Any{load, equals(word(v))}}
}

func assign(name string, store expr.Any, v uint32) clause {
	return clause{fmt.Sprintf("%s set %#x", name, v), []expr.Any{&expr.Immediate{Register: register, Data: word(v)}, store}}
}

func marked(mark uint32) clause {
	return match("meta mark", &expr.Meta{Key: expr.MetaKeyMARK, Register: register}, mark)
}

func direction(name string, v byte) clause {
	return clause{"ct direction " + name, []expr.Any{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: register}, equals([]byte{v})}}
}

// ipHeader says where the fields of one family's header are.
type ipHeader struct {
	family                        nftables.TableFamily
	addrType                      nftables.SetDatatype
	sourceAt, addrLen, checksumAt uint32
}

var (
	ipv4Header = ipHeader{family: nftables.TableFamilyIPv4, addrType: nftables.TypeIPAddr, sourceAt: 12, addrLen: 4, checksumAt: 10}
	// IPv6 has no header checksum, but the nftables module asks for UDP's to be
	// mended only along with one. So that one goes where the new source overwrites it.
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
