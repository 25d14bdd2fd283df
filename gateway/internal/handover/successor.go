package handover

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Plan says what to start, and what to give it.
type Plan struct {
	Path      string
	Args, Env []string
	Sockets   map[string][]int // they stay open here too
	Streams   []string
	Note      any // passed as JSON, in the environment: no secrets
}

// Successor is a process that has been started.
type Successor struct {
	Streams Streams

	process *os.Process
	exited  chan struct{}
	state   *os.ProcessState // set before exited is closed
}

// Start runs the successor, with our standard streams.
func Start(plan Plan) (s *Successor, err error) {
	files := []uintptr{0, 1, 2}
	give := func(fd int) int {
		files = append(files, uintptr(fd))
		return len(files) - 1
	}
	m := manifest{Sockets: map[string][]int{}, Streams: map[string]int{}}
	if m.Note, err = json.Marshal(plan.Note); err != nil {
		return nil, err
	}
	// In rising order no descriptor needs a spare copy on its way, for which the limit may have no room.
	given := map[int]int{}
	for _, fd := range slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(plan.Sockets))...))) {
		given[fd] = give(fd)
	}
	for key, fds := range plan.Sockets {
		for _, fd := range fds {
			m.Sockets[key] = append(m.Sockets[key], given[fd])
		}
	}
	ours := Streams{}
	defer func() {
		if err != nil {
			ours.Close()
		}
	}()
	for _, name := range append([]string{control}, plan.Streams...) {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return nil, fmt.Errorf("open a socket pair: %w", err)
		}
		defer unix.Close(pair[1]) // the successor has its own copy by then
		ours[name], m.Streams[name] = os.NewFile(uintptr(pair[0]), name), give(pair[1])
	}
	text, err := json.Marshal(m)
	if err == nil && len(text) > longestVariable {
		var list *os.File
		if list, err = writeSockets(m.Sockets); err != nil {
			return nil, err
		}
		defer list.Close()
		m.Sockets, m.SocketsFile = nil, give(int(list.Fd()))
		text, err = json.Marshal(m)
	}
	if err != nil {
		return nil, err
	}
	// Package os would want a File for each socket, and would close it in a finalizer.
	pid, err := syscall.ForkExec(plan.Path, plan.Args, &syscall.ProcAttr{Env: append(plan.Env, variable+"="+string(text)), Files: files})
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", plan.Path, err)
	}
	s = &Successor{Streams: ours, exited: make(chan struct{})}
	s.process, _ = os.FindProcess(pid) // cannot fail on Linux
	go func() {
		s.state, _ = s.process.Wait() // a nil state prints as such
		close(s.exited)
	}()
	return s, nil
}

// Pid is the successor's process id.
func (s *Successor) Pid() int { return s.process.Pid }

// Await returns nil once the successor serves. Otherwise the successor is dead by the time it
// returns, and the streams are closed.
func (s *Successor) Await(ctx context.Context) error {
	const maxLine = 64 << 10
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(io.LimitReader(s.Streams[control], maxLine)).ReadString('\n') // an error leaves the line short
		answer <- line
	}()
	var line string
	select {
	case line = <-answer:
	case <-ctx.Done():
	}
	if line == readyLine {
		s.Streams[control].Close()
		return nil
	}
	s.Stop(ctx)
	if cause, ok := strings.CutPrefix(line, errorPrefix); ok {
		return errors.New(strings.TrimSpace(cause))
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("it ended before it served (%v); the gateway's log has what it printed", s.state)
}

// Stop closes the streams. It lets a successor that has given up remove its routing, and kills one that hangs.
func (s *Successor) Stop(ctx context.Context) {
	const grace = 5 * time.Second
	s.Streams.Close()
	select {
	case <-s.exited:
	case <-ctx.Done():
	case <-time.After(grace):
	}
	_ = s.process.Kill() // fails only if it has ended
	<-s.exited
}

// OwnPath is the name under which this program was started. Unlike /proc/self/exe it keeps symbolic
// links, so that it leads to whichever binary is installed now.
func OwnPath() string {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		if path, err = filepath.Abs(path); err == nil {
			return path
		}
	}
	path, _ := os.Executable() // without one, an upgrade says that it cannot run ""
	return path
}

// checkVariable is not a flag, because the binary may be of a release that would refuse it.
const checkVariable = "MMGATE_UPGRADE_CHECK"

// InCheck reports whether CheckConfig started this process.
func InCheck() bool { return os.Getenv(checkVariable) != "" }

// CheckConfig has the new binary check the config, so that its errors reach whoever asked for the upgrade.
func CheckConfig(ctx context.Context, binary, config string) error {
	check := exec.CommandContext(ctx, binary, "check", "-c", config)
	check.Env, check.WaitDelay = append(os.Environ(), checkVariable+"=1"), time.Second
	output, err := check.CombinedOutput()
	switch output = bytes.TrimSpace(output); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(output) > 0:
		return fmt.Errorf("its check of the config failed:\n%s", output)
	default:
		return fmt.Errorf("its check of the config failed: %w", err)
	}
}
