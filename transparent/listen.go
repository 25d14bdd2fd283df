package transparent

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// udpReceiveBuffer lets a UDP listener ride out a burst while its loop is busy.
// The kernel charges only for what is queued.
const udpReceiveBuffer = 4 << 20

// ListenConfig describes a group of SO_REUSEPORT sockets on one address.
type ListenConfig struct {
	// Addr is the address to listen on. With the zero netip.Addr it takes both
	// families; 0.0.0.0 and :: take one each. With port 0, the kernel picks one
	// for the whole group.
	Addr netip.AddrPort
	// UDP asks for datagram sockets. They report each datagram's destination, as
	// IP_PKTINFO on an IPv4 socket and as IPV6_PKTINFO on any other.
	UDP bool
	// Join says that the caller holds this port already. Without it, any other
	// socket on the port is an error, even one that offers to share.
	Join bool
	// Transparent accepts traffic that a TPROXY rule diverts here.
	Transparent bool
	// KeepAlive is passed to SetKeepAlive. Accepted connections inherit it, and
	// TCP_NODELAY, at no cost.
	KeepAlive time.Duration
}

// Listen opens n sockets, among which the kernel spreads the clients. If it
// fails, none stays open.
func (c ListenConfig) Listen(n int) ([]int, error) {
	c.Addr = unmap(c.Addr)
	fds := make([]int, 0, n)
	for range n {
		fd, err := c.open()
		if err != nil {
			for _, fd := range fds {
				closeFD(fd)
			}
			return nil, c.explain(err)
		}
		fds = append(fds, fd)
		c.Join = true
	}
	return fds, nil
}

// open opens one socket, and records in c the port that it got.
func (c *ListenConfig) open() (int, error) {
	kind := unix.SOCK_STREAM
	if c.UDP {
		kind = unix.SOCK_DGRAM
	}
	ip := c.Addr.Addr()
	if !ip.IsValid() {
		ip = netip.IPv6Unspecified()
	}
	fd, err := socket(familyOf(ip), kind)
	if errors.Is(err, unix.EAFNOSUPPORT) && !c.Addr.Addr().IsValid() { // a kernel without IPv6
		ip = netip.IPv4Unspecified()
		fd, err = socket(unix.AF_INET, kind)
	}
	if err != nil {
		return -1, err
	}
	if err := c.bind(fd, ip); err != nil {
		closeFD(fd)
		return -1, err
	}
	return fd, nil
}

func (c *ListenConfig) bind(fd int, ip netip.Addr) error {
	if err := setOptions(fd, c.options(ip)...); err != nil {
		return err
	}
	if err := callWith(unix.SYS_BIND, fd, netip.AddrPortFrom(ip, c.Addr.Port())); err != nil {
		return err
	}
	bound, err := LocalAddr(fd)
	if err != nil {
		return err
	}
	c.Addr = netip.AddrPortFrom(c.Addr.Addr(), bound.Port())

	// The first socket offers to share only after it is bound. Before, it would
	// silently join another program's group and take half of its clients.
	if err := setOption(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1); err != nil {
		return err
	}
	if c.UDP {
		if setOption(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, udpReceiveBuffer) == nil {
			return nil
		}
		return setOption(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, udpReceiveBuffer) // capped at rmem_max
	}
	if err := SetKeepAlive(fd, c.KeepAlive); err != nil {
		return err
	}
	return unix.Listen(fd, math.MaxInt32) // capped at somaxconn
}

// options lists what must be set before a socket is bound to ip.
func (c *ListenConfig) options(ip netip.Addr) []option {
	var options []option
	if ip.Is6() {
		only := 0
		if c.Addr.Addr().IsValid() {
			only = 1
		}
		options = append(options, option{unix.SOL_IPV6, unix.IPV6_V6ONLY, only})
	}
	switch {
	case !c.UDP:
		options = append(options, option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}, option{unix.SOL_TCP, unix.TCP_NODELAY, 1})
	case ip.Is4():
		options = append(options, option{unix.SOL_IP, unix.IP_PKTINFO, 1})
	default:
		options = append(options, option{unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1})
	}
	if c.Join {
		options = append(options, option{unix.SOL_SOCKET, unix.SO_REUSEPORT, 1})
	}
	if c.Transparent {
		options = append(options, option{unix.SOL_IP, unix.IP_TRANSPARENT, 1})
	}
	return options
}

// explain adds the address and the fix to a failure of open.
func (c *ListenConfig) explain(err error) error {
	network, addr := "tcp", c.Addr.String()
	if c.UDP {
		network = "udp"
	}
	if !c.Addr.Addr().IsValid() {
		addr = ":" + strconv.Itoa(int(c.Addr.Port()))
	}
	action := "listen on " + network + " " + addr
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return fmt.Errorf("%s: %w; stop the program that holds the port (`ss -lnp --%s sport = :%d` names it), or choose another port",
			action, err, network, c.Addr.Port())
	case errors.Is(err, unix.EADDRNOTAVAIL):
		return fmt.Errorf("%s: %w; choose an address of this host (`ip address` lists them), or leave the address out", action, err)
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("%s: %w; raise the descriptor limit (LimitNOFILE, ulimit -n), or listen on fewer ports", action, err)
	case errors.Is(err, unix.EACCES):
		return needCapability(action, "CAP_NET_BIND_SERVICE", err)
	case errors.Is(err, unix.EPERM):
		return needCapability(action, "CAP_NET_ADMIN", err)
	}
	return fmt.Errorf("%s: %w", action, err)
}

// Accept takes one connection from a TCP listener and returns its peer's
// address, unmapped. An error is a bare unix.Errno: EAGAIN when nobody waits.
func Accept(listener int) (fd int, peer netip.AddrPort, err error) {
	var sa sockaddr
	for {
		size := uint32(unsafe.Sizeof(sa))
		r, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&sa)), uintptr(unsafe.Pointer(&size)), socketFlags, 0, 0)
		switch errno {
		case 0:
			return int(r), sa.addrPort(), nil
		case unix.EINTR, unix.ECONNABORTED: // that client is gone, but others may wait
		default:
			return -1, netip.AddrPort{}, errno
		}
	}
}
