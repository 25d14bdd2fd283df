package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pooledPorts holds the ports of Redis servers. A client's pool hears of an idle connection's end
// only when it next needs that connection.
var pooledPorts sync.Map

// failOnLeak checks the descriptors of each mmgate among the processes, at the end of a test.
func (p *Process) failOnLeak() {
	p.t.Helper()
	for _, pid := range p.Pids() {
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); strings.HasPrefix(filepath.Base(program), "mmgate") {
			if leaks := Leaks(pid, poll); len(leaks) > 0 {
				p.t.Errorf("%v has leaked descriptors:\n%s", p.cmd, strings.Join(leaks, "\n"))
			}
		}
	}
}

// Leaks breaks every connection of a process, and describes the descriptors that it has not let go
// of when wait gives up. So it needs no count from before, and finds a single lost socket.
func Leaks(pid int, wait func(ok func() bool) bool) (leaks []string) {
	_ = syscall.Kill(pid, syscall.SIGCONT) // a test may have frozen it
	broken := map[string]string{}
	for theirs := range descriptors(pid) {
		borrow(pid, theirs, func(fd int) {
			if what := breakConnection(fd); what != "" {
				target, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
				broken[target] = what
			}
		})
	}
	wait(func() bool {
		leaks = nil
		counts := map[string]int{}
		for theirs, target := range descriptors(pid) {
			if what, held := broken[target]; held {
				leaks = append(leaks, what)
			}
			if strings.HasPrefix(target, "pipe:") {
				target = "pipe"
			}
			borrow(pid, theirs, func(fd int) {
				if protocolOf(fd) == netlinkSocket {
					target = netlinkSocket
				}
			})
			counts[target]++
		}
		for target, count := range counts {
			if count > mostOpen(target, counts[epoll]) {
				leaks = append(leaks, fmt.Sprintf("%s, %d times", target, count))
			}
		}
		return len(leaks) == 0
	})
	slices.Sort(leaks)
	return leaks
}

const (
	epoll         = "anon_inode:[eventpoll]"
	netlinkSocket = "NETLINK"
)

// mostOpen is how many descriptors of one kind, or of one file, an idle gateway may hold.
func mostOpen(target string, loops int) int {
	switch {
	case target == "pipe":
		return 4 * max(loops, 1) // each loop keeps two spare pipes, and a few may be inherited
	case strings.HasPrefix(target, "anon_inode:"):
		return loops
	case target == netlinkSocket:
		return 8 // the routing's watchers
	case strings.Contains(target, "users.db"):
		return 16 // SQLite opens it for each connection of the store
	}
	return 3 // as when standard input, output and error are one file
}

// descriptors returns what each descriptor leads to. It is empty for a process that has ended.
func descriptors(pid int) map[int]string {
	all := map[int]string{}
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if target, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd)); err == nil {
			all[fd] = target
		}
	}
	return all
}

// borrow calls use with a copy of a process's descriptor, unless that has just been closed.
func borrow(pid, theirs int, use func(fd int)) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	if fd, err := unix.PidfdGetfd(process, theirs, 0); err == nil {
		defer unix.Close(fd)
		use(fd)
	}
}

// protocolOf returns the kernel's name for a socket's protocol, such as "TCPv6", or "" for another file.
func protocolOf(fd int) string {
	name := make([]byte, 32)
	n, err := unix.Fgetxattr(fd, "system.sockprotoname", name)
	if err != nil {
		return ""
	}
	return strings.TrimRight(string(name[:n]), "\x00")
}

// breakConnection ends a TCP or unix connection, and describes it. It returns "" for anything else.
func breakConnection(fd int) (what string) {
	protocol := protocolOf(fd)
	if listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens == 1 {
		return ""
	}
	local, _ := unix.Getsockname(fd)
	peer, _ := unix.Getpeername(fd) // nil once a TCP connection is over
	_, pooled := pooledPorts.Load(strconv.Itoa(portOf(peer)))
	switch {
	case protocol == "UNIX-STREAM" && peer != nil:
		_ = unix.Shutdown(fd, unix.SHUT_RDWR) // it may be over already
		discardUnread(fd)
	case strings.HasPrefix(protocol, "TCP") && !pooled:
		// Connecting to AF_UNSPEC resets a connection, and tells whoever waits on the socket.
		nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
		_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
	default:
		return ""
	}
	return fmt.Sprintf("a %s socket from port %d to port %d", protocol, portOf(local), portOf(peer))
}

// discardUnread drops a socket's queue, as a reset would. A sender that waits for its bytes to be read can then end.
func discardUnread(fd int) {
	buffer := make([]byte, 64<<10)
	for {
		if n, _, _ := unix.Recvfrom(fd, buffer, unix.MSG_DONTWAIT); n <= 0 {
			return
		}
	}
}

// failOnLeakedFlows checks that each connected UDP socket is that of an open flow, which nothing but time can end.
func (g *Gateway) failOnLeakedFlows(p *Process) {
	t := g.host.t
	t.Helper()
	if t.Failed() || len(p.Pids()) != 1 {
		return // an old process has no metrics
	}
	pid := p.Pid()
	Eventually(t, "each UDP socket to belong to a flow", func() bool {
		sockets := 0
		for theirs := range descriptors(pid) {
			borrow(pid, theirs, func(fd int) {
				if _, err := unix.Getpeername(fd); err == nil && strings.HasPrefix(protocolOf(fd), "UDP") {
					sockets++
				}
			})
		}
		return sockets == 0 || float64(sockets) <= g.Metric("mmgate_listener_connections")
	})
}

func portOf(addr unix.Sockaddr) int {
	switch addr := addr.(type) {
	case *unix.SockaddrInet4:
		return addr.Port
	case *unix.SockaddrInet6:
		return addr.Port
	}
	return 0
}
