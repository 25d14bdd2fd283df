package firewall

import (
	"encoding/binary"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
)

// match judges the extensions that iptables-nft leaves in a rule.
func (w *walk) match(m *expr.Match) truth {
	switch info := m.Info.(type) {
	case *xt.Comment:
		return yes
	case *xt.Tcp:
		return truthOf(!w.UDP && info.Option == 0 &&
			inRange(sourcePort, info.SrcPorts) != (info.InvFlags&xt.TcpInvSrcPorts != 0) &&
			inRange(w.To.Port(), info.DstPorts) != (info.InvFlags&xt.TcpInvDestPorts != 0) &&
			(flagSYN&info.FlagsMask == info.FlagsCmp) != (info.InvFlags&xt.TcpInvFlags != 0))
	case *xt.Udp:
		return truthOf(w.UDP &&
			inRange(sourcePort, info.SrcPorts) != (info.InvFlags&xt.UdpInvSrcPorts != 0) &&
			inRange(w.To.Port(), info.DstPorts) != (info.InvFlags&xt.UdpInvDestPorts != 0))
	case *xt.ConntrackMtinfo3:
		if info.MatchFlags == uint16(xt.ConntrackState) || info.MatchFlags == uint16(xt.ConntrackState)|stateAlias {
			return truthOf((uint32(info.StateMask)&expr.CtStateBitNEW != 0) != (info.InvertFlags&uint16(xt.ConntrackState) != 0))
		}
	case *xt.AddrTypeV1:
		const invertDestination = 2
		if info.Source == 0 {
			return truthOf((info.Dest&(1<<w.destinationType()) != 0) != (info.Flags&invertDestination != 0))
		}
	case *xt.Unknown:
		return w.matchRaw(m.Name, *info)
	}
	return maybe
}

// stateAlias marks a conntrack match that was written as -m state.
const stateAlias = 1 << 13

func inRange(port uint16, bounds [2]uint16) bool { return bounds[0] <= port && port <= bounds[1] }

func (w *walk) matchRaw(extension string, info []byte) truth {
	switch extension {
	case "limit": // one packet is within any rate
		return yes
	case "rt": // IPv6's routing header
		return no
	case "multiport":
		return w.multiport(info)
	}
	return maybe
}

// multiport reads struct xt_multiport_v1.
func (w *walk) multiport(info []byte) truth {
	const (
		most     = 15
		portsAt  = 2
		rangesAt = portsAt + 2*most
		invertAt = rangesAt + most

		source, destination = 0, 1
	)
	if len(info) <= invertAt {
		return maybe
	}
	port := func(i int) uint16 { return binary.NativeEndian.Uint16(info[portsAt+2*min(i, most-1):]) }
	listed := false
	for i := 0; i < min(int(info[1]), most); i++ {
		bounds := [2]uint16{port(i), port(i)}
		if info[rangesAt+i] != 0 {
			i++
			bounds[1] = port(i)
		}
		listed = listed || info[0] != destination && inRange(sourcePort, bounds) || info[0] != source && inRange(w.To.Port(), bounds)
	}
	return truthOf(listed != (info[invertAt] != 0))
}
