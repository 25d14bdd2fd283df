package relay

import "golang.org/x/sys/unix"

// TCPInfo is the kernel's state of a socket, or all zeros if that is not TCP. It does not allocate.
func TCPInfo(fd int) unix.TCPInfo { return tcpInfo(fd) }
