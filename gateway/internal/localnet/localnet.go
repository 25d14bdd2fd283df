// Package localnet tells which address families this host has, and what listens on it.
package localnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"

	"github.com/prometheus/procfs"
)

// HasFamily reports whether the family of ip is turned on, which its loopback address shows. IPv6
// can be off in the kernel or by a sysctl, and either takes ::1 away.
func HasFamily(ip netip.Addr) bool {
	loopback := netip.IPv6Loopback()
	if ip.Unmap().Is4() {
		loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopback, 0)))
	if err != nil {
		return false
	}
	conn.Close()
	return true
}

// HasIPv6 reports whether IPv6 is turned on.
func HasIPv6() bool { return HasFamily(netip.IPv6Loopback()) }

// Listener is a TCP socket that accepts connections.
type Listener struct {
	Addr netip.AddrPort
	UID  uint32
}

// Listeners returns those of this network namespace.
func Listeners() (all []Listener, err error) {
	const stateListen = 10
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, fmt.Errorf("list the listening sockets: %w", err)
	}
	//nolint:staticcheck // sock_diag, which replaces these, is a module that small servers often lack
	for _, read := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} {
		sockets, err := read()
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a kernel without IPv6 has no such table
			return nil, fmt.Errorf("list the listening sockets: %w", err)
		}
		for _, s := range sockets {
			if ip, ok := netip.AddrFromSlice(s.LocalAddr); ok && s.St == stateListen {
				all = append(all, Listener{netip.AddrPortFrom(ip.Unmap(), uint16(s.LocalPort)), uint32(s.UID)})
			}
		}
	}
	return all, nil
}
