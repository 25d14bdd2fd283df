package handover

import (
	"fmt"
	"maps"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Sockets owns every listening descriptor, under a key such as "tcp :443", so that an upgrade can
// pass them all on and the successor can find each again.
type Sockets struct {
	mu        sync.Mutex
	open      map[string][]int
	inherited map[string][]int // from the process before us, and not asked for yet
	ports     map[string]int   // how many keys of those two maps have each portOf
}

// NewSockets takes over the inherited descriptors, which may be nil.
func NewSockets(inherited map[string][]int) *Sockets {
	s := &Sockets{open: map[string][]int{}, inherited: inherited, ports: map[string]int{}}
	for key := range inherited {
		s.ports[portOf(key)]++
	}
	return s
}

// portOf leaves the address out of a key: "tcp 192.0.2.1:443" gives "tcp 443".
func portOf(key string) string {
	network, _, _ := strings.Cut(key, " ")
	return network + " " + key[strings.LastIndexByte(key, ':')+1:]
}

// Take returns n or more sockets for key: those that were inherited, and as many more from listen
// as are missing. They stay open until Release.
func (s *Sockets) Take(key string, n int, listen func(missing int) ([]int, error)) ([]int, error) {
	s.mu.Lock()
	fds := s.inherited[key]
	s.mu.Unlock()
	if len(fds) < n {
		more, err := listen(n - len(fds))
		if err != nil {
			return nil, err
		}
		fds = append(fds, more...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inherited[key] == nil && s.open[key] == nil {
		s.ports[portOf(key)]++
	}
	delete(s.inherited, key)
	s.open[key] = fds
	return fds, nil
}

// Release closes key's sockets in this process.
func (s *Sockets) Release(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[key] != nil {
		s.ports[portOf(key)]--
	}
	closeAll(s.open[key])
	delete(s.open, key)
}

// HoldsPort reports whether we have a listener's socket on that port, at any address.
func (s *Sockets) HoldsPort(network string, port uint16) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ports[fmt.Sprint(network, " ", port)] > 0
}

// Listener is Take for a server that runs in goroutines. Its key must not begin with "tcp " or "udp ".
// Closing the listener releases the key, and never removes a unix socket's file.
func (s *Sockets) Listener(key string, listen func() (net.Listener, error)) (net.Listener, error) {
	fds, err := s.Take(key, 1, func(int) ([]int, error) {
		l, err := listen()
		if err != nil {
			return nil, err
		}
		defer l.Close()
		if file, ok := l.(*net.UnixListener); ok {
			file.SetUnlinkOnClose(false)
		}
		fd, err := descriptorOf(l.(syscall.Conn))
		return []int{fd}, err
	})
	if err != nil {
		return nil, err
	}
	l, err := listenerOn(fds[0], key)
	if err != nil {
		s.Release(key)
		return nil, fmt.Errorf("listen on %s: %w", key, err)
	}
	return &heldListener{l, sync.OnceFunc(func() { s.Release(key) })}, nil
}

type heldListener struct {
	net.Listener
	release func()
}

func (l *heldListener) Close() error {
	defer l.release()
	return l.Listener.Close()
}

// descriptorOf returns a copy of c's descriptor.
func descriptorOf(c syscall.Conn) (fd int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return -1, err
	}
	if failed := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }); failed != nil {
		return -1, failed
	}
	return fd, err
}

// listenerOn returns a listener on a copy of fd.
func listenerOn(fd int, name string) (net.Listener, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(copied), name)
	defer file.Close()
	return net.FileListener(file)
}

// All returns the open sockets. The caller must not close them.
func (s *Sockets) All() map[string][]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.open)
}

// CloseUnused closes the inherited sockets that our config has no use for.
func (s *Sockets) CloseUnused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, fds := range s.inherited {
		s.ports[portOf(key)]--
		closeAll(fds)
	}
	s.inherited = nil
}

// Close closes all sockets.
func (s *Sockets) Close() {
	s.CloseUnused()
	for key := range s.All() {
		s.Release(key)
	}
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd) // the descriptor is gone whatever this says
	}
}
