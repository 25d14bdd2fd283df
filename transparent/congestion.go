package transparent

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// SetCongestionControl chooses a TCP socket's congestion control, such as "bbr". The connections
// that a listener accepts inherit it at no cost. An empty name means the host's default.
//
// If the kernel refuses the name, the socket gets the default, and the error says how to fix that.
func SetCongestionControl(fd int, name string) error {
	if name == "" {
		return resetCongestionControl(fd)
	}
	err := unix.SetsockoptString(fd, unix.SOL_TCP, unix.TCP_CONGESTION, name)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		err = fmt.Errorf("the kernel has no congestion control %q; run `sudo modprobe tcp_%[1]s`, and add tcp_%[1]s to /etc/modules", name)
	case errors.Is(err, unix.EPERM):
		err = fmt.Errorf("congestion control %q needs CAP_NET_ADMIN here; grant that, or add %[1]s to the sysctl net.ipv4.tcp_allowed_congestion_control", name)
	default:
		err = fmt.Errorf("set congestion control %q: %w", name, err)
	}
	return errors.Join(err, resetCongestionControl(fd))
}

// resetCongestionControl leaves alone a socket that has the default. Once any name has been set, a
// listener no longer follows changes of the sysctl, and the kernel has no way to undo that.
func resetCongestionControl(fd int) error {
	fresh, err := socket(unix.AF_INET, unix.SOCK_STREAM)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	defer closeFD(fresh)
	standard, err := unix.GetsockoptString(fresh, unix.SOL_TCP, unix.TCP_CONGESTION)
	if err != nil {
		return fmt.Errorf("read the default congestion control: %w", err)
	}
	current, err := unix.GetsockoptString(fd, unix.SOL_TCP, unix.TCP_CONGESTION)
	if err != nil || current == standard {
		return err
	}
	return unix.SetsockoptString(fd, unix.SOL_TCP, unix.TCP_CONGESTION, standard)
}
