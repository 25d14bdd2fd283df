package routing

import (
	"errors"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/netsetup"
)

// go-mmproxy installs no routing, so a unit written for it may grant only CAP_NET_RAW, or forbid
// netlink, and add the routes itself. It often does that after the start, so we cannot look for them.

// isLeftToOperator reports whether cfg should be served although installing its routing failed with err.
func isLeftToOperator(cfg *config.Config, err error) bool {
	return cfg.MMProxy != nil && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.EAFNOSUPPORT))
}

// SocketMark returns the SO_MARK of a transparent dial under cfg, or 0 for none.
func SocketMark(cfg *config.Config, backend netip.Addr, udp bool) uint32 {
	if cfg.MMProxy != nil && !mayMark() { // routes by hand need no mark of ours
		return cfg.Mark
	}
	return netsetup.SocketMark(cfg.Mark, backend, udp)
}

// mayMark is false with only CAP_NET_RAW, before Linux 5.17.
var mayMark = sync.OnceValue(func() bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, 1) == nil
})
