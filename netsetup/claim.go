package netsetup

import (
	"bufio"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Processes tell each other what they need by binding abstract unix sockets.
// Like rules, these belong to the network namespace; unlike files, they vanish
// with a process that is killed. Nobody listens on them.
//
// Any local user can bind such a name. That can delay a change by lockTimeout,
// or make an entry stay. It cannot add an entry, or remove one.
const (
	claimPrefix = "@mmgate-net/claim/" // then the entry's key, a slash and the holder
	lockName    = "@mmgate-net/lock"
	socketList  = "/proc/thread-self/net/unix"

	lockTimeout = 5 * time.Second
	lockRetry   = 10 * time.Millisecond
)

// claimKey shortens an entry's name to fit in a socket's.
func claimKey(e entry) string {
	h := fnv.New64a()
	h.Write([]byte(e.String()))
	return fmt.Sprintf("%016x", h.Sum64())
}

func bindName(name string) (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: name}); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// claim announces that holder needs e, until the descriptor is closed.
func claim(e entry, holder string) (int, error) {
	fd, err := bindName(claimPrefix + claimKey(e) + "/" + holder)
	if err != nil {
		return -1, fmt.Errorf("claim %v: %w", e, err)
	}
	return fd, nil
}

// claimsOfOthers returns the keys of the entries that other holders need.
func claimsOfOthers(self string) (map[string]bool, error) {
	keys := map[string]bool{}
	for range 2 { // the list can skip a line when sockets close during the reading
		if err := readClaims(self, keys); err != nil {
			return nil, fmt.Errorf("find out what other instances need: %w", err)
		}
	}
	return keys, nil
}

func readClaims(self string, keys map[string]bool) error {
	file, err := os.Open(socketList)
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		if _, name, ok := strings.Cut(lines.Text(), " "+claimPrefix); ok {
			if key, holder, _ := strings.Cut(name, "/"); holder != self {
				keys[key] = true
			}
		}
	}
	return lines.Err()
}

// lock keeps one process from removing an entry just as another finds it in
// place. If the lock cannot be had, the work goes on without it: the worst
// outcome is a missing entry, which its Keeper puts back.
func lock() (unlock func()) {
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(lockRetry) {
		fd, err := bindName(lockName)
		if err == nil {
			return func() { _ = unix.Close(fd) }
		}
		if !errors.Is(err, unix.EADDRINUSE) || time.Now().After(deadline) {
			return func() {}
		}
	}
}
