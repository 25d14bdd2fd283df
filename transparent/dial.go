package transparent

import (
	"errors"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These errors are about the client's address, and say nothing of the backend's health.
var (
	// ErrFamily means that an IPv6 client was to be shown to an IPv4 backend.
	ErrFamily = errors.New("an IPv6 client's address cannot be shown to an IPv4 backend: add an IPv6 backend, or send a PROXY header")
	// ErrSource means that the address is unspecified, multicast, broadcast,
	// link-local or the backend's own. The kernel would put localhost in its
	// place, or connect the socket to itself.
	ErrSource = errors.New("the client's address cannot be the source of a connection")
)

// nat64 is the prefix under which an IPv6 backend sees an IPv4 client (RFC 6052).
var nat64 = netip.MustParseAddr("64:ff9b::").As16()

// A Dialer opens connections without waiting for them. The zero value dials
// from this host's own address, and needs no capability.
type Dialer struct {
	// From is the client's address, which the backend will see as its peer. An
	// IPv6 backend sees an IPv4 client inside 64:ff9b::/96. Port 0 means any.
	From netip.AddrPort
	// Bind chooses among this host's own addresses and interfaces, and may be nil. With
	// From, only its Device applies.
	Bind *Bind
	// Mark is the socket's SO_MARK, or 0 for none.
	Mark uint32
	// SpeaksFirst promises that the caller writes as soon as a TCP connection is
	// made. The handshake's last ACK then travels with those bytes, which saves
	// a packet; otherwise the backend would hear of the connection late.
	SpeaksFirst bool
}

// TCP starts a connection with TCP_NODELAY set. The descriptor becomes writable
// when the attempt ends, and SO_ERROR then holds its result.
//
// If the client's port is taken or privileged, the connection comes from
// another port of the same address, and moved is true.
func (d Dialer) TCP(to netip.AddrPort) (fd int, moved bool, err error) {
	return d.dial(unix.SOCK_STREAM, to)
}

// UDP opens a connected datagram socket, with moved as for TCP.
//
// If an earlier socket from UDP, in any process, has the same two addresses,
// the new one takes its replies over. Where that is not wanted, dial from port 0.
func (d Dialer) UDP(to netip.AddrPort) (fd int, moved bool, err error) {
	if from := unmap(d.From); mayBeBroadcast(from.Addr()) && isBroadcast(from) {
		return -1, false, ErrSource
	}
	return d.dial(unix.SOCK_DGRAM, to)
}

func (d Dialer) dial(kind int, to netip.AddrPort) (fd int, moved bool, err error) {
	to = destination(to)
	if !to.IsValid() {
		return -1, false, unix.EDESTADDRREQ
	}
	if d.From.IsValid() {
		if d.From, err = source(unmap(d.From), to); err != nil {
			return -1, false, err
		}
	}
	fd, err = d.open(kind, to)
	if err != nil && d.From.Port() != 0 && portRefused(err) {
		d.From = netip.AddrPortFrom(d.From.Addr(), 0)
		fd, err = d.open(kind, to)
		moved = err == nil
	}
	return fd, moved, err
}

func portRefused(err error) bool {
	return errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EADDRINUSE) || errors.Is(err, unix.EACCES)
}

// destination turns the unspecified address into loopback. The kernel would
// take it to mean the socket's own source, which here is the client.
func destination(to netip.AddrPort) netip.AddrPort {
	to = unmap(to)
	switch to.Addr() {
	case netip.IPv4Unspecified():
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), to.Port())
	case netip.IPv6Unspecified():
		return netip.AddrPortFrom(netip.IPv6Loopback(), to.Port())
	}
	return to
}

// source returns the address under which to will see client.
func source(client, to netip.AddrPort) (netip.AddrPort, error) {
	ip := client.Addr()
	switch {
	case ip.IsUnspecified(), ip.IsMulticast(), ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}), client == to:
		return client, ErrSource
	case ip.Is6() && to.Addr().Is4():
		return client, ErrFamily
	case ip.Is6() && ip.IsLinkLocalUnicast() && ip.Zone() == "":
		return client, ErrSource
	case ip.Is4() && to.Addr().Is6():
		embedded, v4 := nat64, ip.As4()
		copy(embedded[12:], v4[:])
		return netip.AddrPortFrom(netip.AddrFrom16(embedded), client.Port()), nil
	}
	return client, nil
}

func (d Dialer) open(kind int, to netip.AddrPort) (int, error) {
	fd, err := socket(familyOf(to.Addr()), kind)
	if err != nil {
		return -1, err
	}
	if err := d.connect(fd, kind, to); err != nil {
		closeFD(fd)
		return -1, err
	}
	return fd, nil
}

func (d Dialer) connect(fd, kind int, to netip.AddrPort) error {
	if d.Mark != 0 {
		if err := setOption(fd, unix.SOL_SOCKET, unix.SO_MARK, int(d.Mark)); err != nil {
			return needCapability("mark a socket", "CAP_NET_ADMIN", err)
		}
	}
	if err := d.bind(fd, to); err != nil {
		return err
	}
	if kind == unix.SOCK_STREAM {
		if err := setOption(fd, unix.SOL_TCP, unix.TCP_NODELAY, 1); err != nil {
			return err
		}
	}
	if kind == unix.SOCK_STREAM && d.SpeaksFirst {
		if err := setOption(fd, unix.SOL_TCP, unix.TCP_QUICKACK, 0); err != nil {
			return err
		}
	}
	if err := callWith(unix.SYS_CONNECT, fd, to); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		if d.Bind != nil {
			return d.Bind.explain(err)
		}
		return err
	}
	return d.verify(fd, to)
}

func (d Dialer) bind(fd int, to netip.AddrPort) error {
	switch {
	case d.Bind != nil && d.From.IsValid():
		if err := bindDevice(fd, d.Bind.Device); err != nil {
			return err
		}
		return bindTransparent(fd, d.From)
	case d.From.IsValid():
		return bindTransparent(fd, d.From)
	case d.Bind != nil:
		return d.Bind.apply(fd, to.Addr())
	}
	return nil
}

// bindTransparent binds fd to an address that need not be this host's.
func bindTransparent(fd int, from netip.AddrPort) error {
	forbidden := setOption(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1) // serves IPv6 sockets too
	reuse := option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}          // gets past TIME_WAIT, and the same port towards another backend
	if from.Port() == 0 {
		reuse = option{unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1} // connect picks a port that is free towards this backend
	}
	if err := setOptions(fd, reuse); err != nil {
		return err
	}
	err := callWith(unix.SYS_BIND, fd, from)
	if err != nil && forbidden != nil { // one of the host's own addresses needs no capability
		return needCapability("dial from a client's address", "CAP_NET_ADMIN", forbidden)
	}
	return err
}

// verify checks the source that the kernel settled on, where it could choose. It
// replaces a subnet's broadcast address with one of the host's own. And when it
// picks the port, it may pick that of a local backend which is down, so that
// the socket connects to itself.
func (d Dialer) verify(fd int, to netip.AddrPort) error {
	const firstEphemeralPort = 1024 // at the lowest
	mayMeetItself := d.From.Port() == 0 && to.Port() >= firstEphemeralPort
	mayBeReplaced := mayBeBroadcast(d.From.Addr())
	if !mayMeetItself && !mayBeReplaced {
		return nil
	}
	local, err := LocalAddr(fd)
	switch {
	case err != nil:
		return err
	case mayBeReplaced && local.Addr() != d.From.Addr():
		err = ErrSource
	case local == to:
		err = unix.ECONNREFUSED
	default:
		return nil
	}
	// A reset leaves no TIME_WAIT entry on the backend's port.
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	return err
}

// mayBeBroadcast reports whether ip is the last of some subnet that has a broadcast address.
func mayBeBroadcast(ip netip.Addr) bool { return ip.Is4() && ip.As4()[3]&3 == 3 }

// isBroadcast asks the routing table, and sends nothing. A UDP socket that is
// bound to such an address goes on reporting it, but sends from the host's own.
func isBroadcast(addr netip.AddrPort) bool {
	fd, err := socket(unix.AF_INET, unix.SOCK_DGRAM)
	if err != nil {
		return false // the dial will fail in the same way, and report it
	}
	defer closeFD(fd)
	return errors.Is(callWith(unix.SYS_CONNECT, fd, addr), unix.EACCES)
}

// DialUnix connects to the stream socket at path; a leading @ names an abstract
// one. It never waits: if the backend's queue is full, the error is EAGAIN.
func DialUnix(path string) (int, error) {
	var sa struct {
		family uint16
		path   [len(unix.RawSockaddrUnix{}.Path)]byte
	}
	if len(path) >= len(sa.path) {
		return -1, unix.ENAMETOOLONG
	}
	sa.family = unix.AF_UNIX
	size := unsafe.Sizeof(sa.family) + uintptr(copy(sa.path[:], path))
	if sa.path[0] == '@' {
		sa.path[0] = 0
	}
	fd, err := socket(unix.AF_UNIX, unix.SOCK_STREAM)
	if err != nil {
		return -1, err
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&sa)), size); errno != 0 {
		closeFD(fd)
		return -1, errno
	}
	return fd, nil
}
