package netsetup

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	timeoutObject = "udp_idle"

	kernelUDPTimeout = 30 * time.Second // the default of nf_conntrack_udp_timeout
	timeoutMargin    = 5 * time.Second
)

// timeoutEntries make conntrack remember a UDP flow to backend for as long as the gateway does. The
// marks depend on that entry: without it, what the backend sends after a pause misses the gateway.
func timeoutEntries(backend netip.AddrPort, mark uint32, idle time.Duration) []entry {
	if idle <= 0 || idle > maxFlowIdle {
		idle = maxFlowIdle
	}
	if idle <= kernelUDPTimeout {
		return nil
	}
	h := headerOf(backend.Addr())
	seconds := uint32((idle + timeoutMargin).Seconds())
	receiver := h.end(false)
	setTimeout := clause{"ct timeout set " + timeoutObject, []expr.Any{&expr.Objref{Type: int(nftables.ObjTypeCtTimeout), Name: timeoutObject}}}
	return []entry{table{
		family:   h.family,
		name:     fmt.Sprintf("%s%x_%d_%d_%d", timeoutTablePrefix, backend.Addr().AsSlice(), backend.Port(), mark, seconds),
		optional: true,
		timeout: &expr.CtTimeout{
			L3Proto: uint16(h.family), L4Proto: unix.IPPROTO_UDP,
			Policy: expr.CtStatePolicyTimeout{expr.CtStateUDPUNREPLIED: seconds, expr.CtStateUDPREPLIED: seconds},
		},
		timeoutText: fmt.Sprintf("protocol udp; l3proto %s; policy = { unreplied: %d, replied: %[2]d };", familyNames[h.family], seconds),
		chains: []chain{outputChain("mangle", nftables.ChainPriorityMangle,
			[]clause{marked(mark), receiver.portIs(backend.Port()), receiver.addrIs(backend.Addr()), setTimeout})},
	}}
}
