package firewall

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
)

// destinationPorts is the info of -m multiport --dports single,first:last.
func destinationPorts(single, first, last uint16) *xt.Unknown {
	info := make(xt.Unknown, 48)
	info[0], info[1], info[33] = 1, 3, 1
	for i, port := range []uint16{single, first, last} {
		binary.NativeEndian.PutUint16(info[2+2*i:], port)
	}
	return &info
}

func states(mask uint32, invert uint16) *xt.ConntrackMtinfo3 {
	var info xt.ConntrackMtinfo3
	info.MatchFlags, info.InvertFlags, info.StateMask = uint16(xt.ConntrackState), invert, uint16(mask)
	return &info
}

// The rules that nft itself writes are held against the kernel in test/doctor.
func TestTheMatchesOfIptables(t *testing.T) {
	all := [2]uint16{0, 65535}
	w := walk{Packet: Packet{To: netip.MustParseAddrPort("192.0.2.1:443"), Local: true}}
	for rule, c := range map[string]struct {
		expr.Match
		want truth
	}{
		"--dport 443":          {expr.Match{Info: &xt.Tcp{SrcPorts: all, DstPorts: [2]uint16{443, 443}}}, yes},
		"! --dport 443":        {expr.Match{Info: &xt.Tcp{SrcPorts: all, DstPorts: [2]uint16{443, 443}, InvFlags: xt.TcpInvDestPorts}}, no},
		"! --syn":              {expr.Match{Info: &xt.Tcp{SrcPorts: all, DstPorts: all, FlagsMask: 0x17, FlagsCmp: 2, InvFlags: xt.TcpInvFlags}}, no},
		"-p udp":               {expr.Match{Info: &xt.Udp{SrcPorts: all, DstPorts: all}}, no},
		"--dports 443,1:2":     {expr.Match{Name: "multiport", Info: destinationPorts(443, 1, 2)}, yes},
		"--dports 80,440:450":  {expr.Match{Name: "multiport", Info: destinationPorts(80, 440, 450)}, yes},
		"--dports 80,400:442":  {expr.Match{Name: "multiport", Info: destinationPorts(80, 400, 442)}, no},
		"--ctstate NEW":        {expr.Match{Info: states(expr.CtStateBitNEW, 0)}, yes},
		"! --ctstate NEW":      {expr.Match{Info: states(expr.CtStateBitNEW, 1)}, no},
		"--ctstate INVALID":    {expr.Match{Info: states(expr.CtStateBitINVALID, 0)}, no},
		"--dst-type LOCAL":     {expr.Match{Info: &xt.AddrTypeV1{Dest: uint16(xt.AddrTypeLocal)}}, yes},
		"--dst-type BROADCAST": {expr.Match{Info: &xt.AddrTypeV1{Dest: uint16(xt.AddrTypeBroadcast)}}, no},
		"-m recent":            {expr.Match{Name: "recent", Info: new(xt.Unknown)}, maybe},
	} {
		if got := w.match(&c.Match); got != c.want {
			t.Errorf("%s: got %d, want %d", rule, got, c.want)
		}
	}
}
