package transparent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrBind is in every error that a Bind causes. Such an error says nothing of the destination's health.
var ErrBind = errors.New("cannot dial")

// Bind chooses which of this host's addresses and interfaces a connection leaves by. The zero value
// leaves both to the kernel.
type Bind struct {
	// V4 and V6 are the source towards each address family. With only one, the other family cannot be dialled.
	V4, V6 netip.Addr
	// Device is an interface's name. It is looked up at each dial, so the interface may come and go.
	Device string
}

// Reaches reports whether b has a source for the family of ip.
func (b Bind) Reaches(ip netip.Addr) bool {
	return b.sourceFor(ip).IsValid() || !b.V4.IsValid() && !b.V6.IsValid()
}

func (b Bind) sourceFor(to netip.Addr) netip.Addr {
	if to.Unmap().Is4() {
		return b.V4
	}
	return b.V6
}

// Check reports whether this host has b's addresses, and its interface up. It sends nothing.
func (b Bind) Check() error {
	for _, ip := range []netip.Addr{b.V4, b.V6} {
		if !ip.IsValid() {
			continue
		}
		if err := checkSource(ip); err != nil {
			return err
		}
	}
	if b.Device == "" {
		return nil
	}
	return checkDevice(b.Device)
}

func checkSource(ip netip.Addr) error {
	if mayBeBroadcast(ip) && isBroadcast(netip.AddrPortFrom(ip, 1)) { // bind would accept it
		return sourceError(ip, unix.EADDRNOTAVAIL)
	}
	fd, err := socket(familyOf(ip), unix.SOCK_STREAM)
	if err != nil {
		return sourceError(ip, err)
	}
	defer closeFD(fd)
	return bindSource(fd, ip)
}

func checkDevice(name string) error {
	fd, err := socket(unix.AF_INET, unix.SOCK_DGRAM)
	if err != nil {
		return deviceError(name, err)
	}
	defer closeFD(fd)
	if err := bindDevice(fd, name); err != nil {
		return err
	}
	request, err := unix.NewIfreq(name)
	if err == nil {
		err = unix.IoctlIfreq(fd, unix.SIOCGIFFLAGS, request)
	}
	if err == nil && request.Uint16()&unix.IFF_UP == 0 {
		err = unix.ENETDOWN
	}
	if err != nil {
		return deviceError(name, err)
	}
	return nil
}

// DialContext dials as a net.Dialer does. A unix socket is dialled without b.
func (b Bind) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	var dialer net.Dialer
	if b == (Bind{}) || network == "unix" {
		return dialer.DialContext(ctx, network, address)
	}
	dialer.Control = func(_, resolved string, raw syscall.RawConn) error {
		to, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		var bindErr error
		err = raw.Control(func(fd uintptr) { bindErr = b.apply(int(fd), to.Addr()) }) //nolint:gosec // descriptors are small
		return errors.Join(err, bindErr)
	}
	conn, err := dialer.DialContext(ctx, network, address)
	return conn, b.explain(err)
}

// apply binds a socket that is about to connect to the given address.
func (b Bind) apply(fd int, to netip.Addr) error {
	if !b.Reaches(to) {
		return fmt.Errorf("%w %v: from has no address of that family; add one", ErrBind, to)
	}
	if err := bindDevice(fd, b.Device); err != nil {
		return err
	}
	if from := b.sourceFor(to); from.IsValid() {
		return bindSource(fd, from)
	}
	return nil
}

// explain marks the errors of connect that come from b, and returns any other as it is.
func (b Bind) explain(err error) error {
	switch {
	case errors.Is(err, ErrBind):
	case b.Device != "" && errors.Is(err, unix.ENETUNREACH):
		return deviceError(b.Device, err)
	case b.V4.IsLoopback() && errors.Is(err, unix.EINVAL):
		return fmt.Errorf("%w another host from %v, a loopback address: %w", ErrBind, b.V4, err)
	}
	return err
}

func bindSource(fd int, ip netip.Addr) error {
	// Without this, bind would take a port for good, and all destinations would share one range of ports.
	err := setOption(fd, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	if err == nil {
		err = callWith(unix.SYS_BIND, fd, netip.AddrPortFrom(ip, 0))
	}
	if err != nil {
		return sourceError(ip, err)
	}
	return nil
}

func bindDevice(fd int, name string) error {
	if name == "" {
		return nil
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_BINDTODEVICE,
		uintptr(unsafe.Pointer(unsafe.StringData(name))), uintptr(len(name)), 0)
	if errno != 0 {
		return deviceError(name, errno)
	}
	return nil
}

func sourceError(ip netip.Addr, cause error) error {
	if errors.Is(cause, unix.EADDRNOTAVAIL) || errors.Is(cause, unix.EAFNOSUPPORT) {
		return fmt.Errorf("%w from %v: it is not an address of this host; `ip address` lists them", ErrBind, ip)
	}
	return fmt.Errorf("%w from %v: %w", ErrBind, ip, cause)
}

func deviceError(name string, cause error) error {
	var fix string
	switch {
	case errors.Is(cause, unix.ENODEV):
		fix = "; `ip link` lists this host's interfaces"
	case errors.Is(cause, unix.ENETDOWN), errors.Is(cause, unix.ENETUNREACH):
		fix = "; bring the interface up, with a route to the destination"
	case errors.Is(cause, unix.EPERM):
		fix = "; before Linux 5.7 this needs CAP_NET_RAW"
	}
	return fmt.Errorf("%w through %s: %w%s", ErrBind, name, cause, fix)
}
