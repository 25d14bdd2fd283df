// Package transparent opens a gateway's sockets: listeners that share a port,
// and connections that carry a client's address as their source.
//
// It deals in raw descriptors for an event loop. Each one is non-blocking and
// close-on-exec, and belongs to the caller. A successful accept or dial
// allocates nothing.
package transparent

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

	keepAliveProbes      = 4
	maxKeepAliveInterval = 15    // seconds
	maxKeepAliveIdle     = 32767 // seconds; the kernel refuses more
)

// Check reports whether this process may dial from a client's address. The
// error holds the command that grants the capability.
func Check() error {
	fd, err := socket(unix.AF_INET, unix.SOCK_STREAM)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	defer closeFD(fd)
	if err := setOption(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1); err != nil {
		return needCapability("dial from a client's address", "CAP_NET_ADMIN", err)
	}
	return nil
}

func needCapability(action, capability string, cause error) error {
	program, err := os.Executable()
	if err != nil {
		program = os.Args[0]
	}
	return fmt.Errorf("%s: %w; this needs %s: run `sudo setcap cap_net_admin,cap_net_bind_service=+ep %s`, or set AmbientCapabilities=%[3]s in the systemd unit",
		action, cause, capability, program)
}

// LocalAddr returns the address that fd is bound to, unmapped. For a connection
// that TPROXY diverted, that is the address which the client asked for.
func LocalAddr(fd int) (netip.AddrPort, error) {
	var sa sockaddr
	size := uint32(unsafe.Sizeof(sa))
	_, _, errno := unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&sa)), uintptr(unsafe.Pointer(&size)))
	if errno != 0 {
		return netip.AddrPort{}, errno
	}
	return sa.addrPort(), nil
}

// SetKeepAlive makes the kernel probe a TCP peer that has been silent for idle,
// and give up after four unanswered probes. An idle of zero does nothing.
//
// It takes four system calls, which is why dialling leaves it to the caller.
func SetKeepAlive(fd int, idle time.Duration) error {
	if idle <= 0 {
		return nil
	}
	seconds := int(min(max(idle/time.Second, 1), maxKeepAliveIdle))
	return setOptions(fd,
		option{unix.SOL_TCP, unix.TCP_KEEPIDLE, seconds},
		option{unix.SOL_TCP, unix.TCP_KEEPINTVL, min(seconds, maxKeepAliveInterval)},
		option{unix.SOL_TCP, unix.TCP_KEEPCNT, keepAliveProbes},
		option{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1})
}

// sockaddr holds a sockaddr_in or a sockaddr_in6, on the stack.
type sockaddr struct {
	family uint16
	port   [2]byte
	v4     [4]byte // the flow label, in IPv6
	v6     [16]byte
	scope  uint32
}

func (sa *sockaddr) addrPort() netip.AddrPort {
	port := binary.BigEndian.Uint16(sa.port[:])
	switch sa.family {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.v4), port)
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.v6).Unmap(), port)
	}
	return netip.AddrPort{}
}

// callWith makes a system call that takes a descriptor and an address: bind or connect.
func callWith(call uintptr, fd int, addr netip.AddrPort) error {
	sa := sockaddr{family: uint16(familyOf(addr.Addr()))}
	binary.BigEndian.PutUint16(sa.port[:], addr.Port())
	if addr.Addr().Is4() {
		sa.v4 = addr.Addr().As4()
	} else {
		sa.v6, sa.scope = addr.Addr().As16(), scopeOf(addr.Addr().Zone())
	}
	_, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&sa)), unsafe.Sizeof(sa))
	return asError(errno)
}

// scopeOf returns the index of the interface that zone names, or 0.
func scopeOf(zone string) uint32 {
	if zone == "" {
		return 0
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	index, _ := strconv.ParseUint(zone, 10, 32)
	return uint32(index)
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func unmap(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}

// None of the calls below can block, so they skip the scheduler's bookkeeping.

func socket(family, kind int) (int, error) {
	fd, _, errno := unix.RawSyscall(unix.SYS_SOCKET, uintptr(family), uintptr(kind|socketFlags), 0)
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

func closeFD(fd int) {
	unix.RawSyscallNoError(unix.SYS_CLOSE, uintptr(fd), 0, 0)
}

type option struct{ level, name, value int }

func setOptions(fd int, options ...option) error {
	for _, o := range options {
		if err := setOption(fd, o.level, o.name, o.value); err != nil {
			return err
		}
	}
	return nil
}

func setOption(fd, level, name, value int) error {
	v := int32(value)
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(name), uintptr(unsafe.Pointer(&v)), unsafe.Sizeof(v), 0)
	return asError(errno)
}

func asError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
