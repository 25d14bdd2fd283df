package netsetup

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	tcpFlagsAt = 13
	synAck     = 0x12

	mssOptionKind = 2
	mssValueAt    = 2 // within the option
	mssValueLen   = 2
)

// An MSSClamp lowers the MSS that a TCP listener offers in its SYN-ACKs, so that clients send small
// segments. Unlike TCP_MAXSEG, it leaves the size of the listener's own segments alone.
type MSSClamp struct {
	// Addr is the listener's address. An unspecified one stands for its family, and the zero Addr for both.
	Addr netip.Addr
	// Port is the listener's port, or with LastPort the first of a range.
	Port, LastPort uint16
	// MSS replaces any larger value.
	MSS uint16
}

// WithClamps returns p with a table for each clamp. Where clamps overlap, the lowest MSS applies.
func (p Plan) WithClamps(clamps ...MSSClamp) Plan {
	entries := slices.Clone(p.entries)
	for _, c := range clamps {
		entries = append(entries, c.table())
	}
	return Plan{setOf(entries).ordered()}
}

func (c MSSClamp) table() table {
	ports := portRange{c.Port, max(c.Port, c.LastPort)}
	t := table{family: nftables.TableFamilyINet, name: fmt.Sprintf("%s%d_%d_%d", mssTablePrefix, c.MSS, ports.first, ports.last)}
	clauses := []clause{fromTCPPorts(ports), isSynAck()}
	if addr := c.Addr.Unmap().WithZone(""); addr.IsValid() {
		header := headerOf(addr)
		t.family = header.family
		if !addr.IsUnspecified() {
			t.name += fmt.Sprintf("_%x", addr.AsSlice())
			clauses = append(clauses, header.end(true).addrIs(addr))
		}
	}
	// This hook comes before NAT undoes a redirect, so the packet still has the listener's address and port.
	t.chains = []chain{{
		Chain: nftables.Chain{Name: "out", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityMangle},
		text:  "type filter hook output priority mangle;",
		rules: [][]clause{append(clauses, lowerMSS(c.MSS))},
	}}
	return t
}

func bigEndian16(v uint16) []byte { return binary.BigEndian.AppendUint16(nil, v) }

func fromTCPPorts(ports portRange) clause {
	c := clause{fmt.Sprintf("tcp sport %d", ports.first), []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register}, equals([]byte{unix.IPPROTO_TCP}),
		&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: sourcePortAt, Len: portLen},
	}}
	if ports.first == ports.last {
		c.exprs = append(c.exprs, equals(bigEndian16(ports.first)))
		return c
	}
	c.text += fmt.Sprintf("-%d", ports.last)
	c.exprs = append(c.exprs,
		&expr.Cmp{Op: expr.CmpOpGte, Register: register, Data: bigEndian16(ports.first)},
		&expr.Cmp{Op: expr.CmpOpLte, Register: register, Data: bigEndian16(ports.last)})
	return c
}

func isSynAck() clause {
	return clause{"tcp flags '& (syn|ack) == syn|ack'", []expr.Any{
		&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: tcpFlagsAt, Len: 1},
		&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: 1, Mask: []byte{synAck}, Xor: []byte{0}},
		equals([]byte{synAck}),
	}}
}

// lowerMSS needs no comparison: the kernel skips a write that would raise this option (nft_exthdr_tcp_set_eval).
func lowerMSS(mss uint16) clause {
	return clause{fmt.Sprintf("tcp option maxseg size set %d", mss), []expr.Any{
		&expr.Immediate{Register: register, Data: bigEndian16(mss)},
		&expr.Exthdr{SourceRegister: register, Op: expr.ExthdrOpTcpopt, Type: mssOptionKind, Offset: mssValueAt, Len: mssValueLen},
	}}
}
