package pyconfig

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const runTimeout = 10 * time.Second

//go:embed dump.py
var dumpScript string

// run has Python run source as the file at path, in the file's folder, and parses the settings that it prints.
func (r Reader) run(ctx context.Context, path string, source []byte) (*scope, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	timeout := cmp.Or(r.timeout, runTimeout)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer := boundedBuffer{full: cancel}
	cmd := exec.CommandContext(limited, r.Python, "-B", "-c", dumpScript, absolute)
	cmd.Dir, cmd.Stdout, cmd.WaitDelay = filepath.Dir(absolute), &answer, time.Second
	cmd.Stdin = bytes.NewReader(source)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") })
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL, Credential: ownerIfRoot(absolute)}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	var keep uint32
	if cmd.SysProcAttr.Credential != nil {
		keep = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID // the child loses these two as it stops being root
	}
	err = withoutCapabilities(keep, cmd.Run)
	var exit *exec.ExitError
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s: %w", path, ctx.Err())
	case errors.Is(limited.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("%s: still running after %v, and was stopped; make it finish sooner", path, timeout)
	case limited.Err() != nil:
		return nil, fmt.Errorf("%s: its settings take more than %d MiB; split the users over several files", path, maxFileSize>>20)
	case errors.As(err, &exit):
		return nil, r.failure(path, answer.data.String(), exit)
	default:
		return nil, fmt.Errorf("%s: run Python: %w; check the python setting under [users]", path, err)
	}
	s := &scope{path: path, getenv: os.LookupEnv, ran: true}
	if err := s.evaluate(answer.data.Bytes()); err != nil {
		return nil, fmt.Errorf("%s: %s printed something other than settings; check the python setting under [users]", path, r.Python)
	}
	return s, nil
}

func (r Reader) failure(path, answer string, exit error) error {
	number, cause, _ := strings.Cut(answer, " ")
	line, err := strconv.Atoi(number)
	if err != nil {
		return fmt.Errorf("%s: %s ended with %w; check that it is Python 3, and run the file with it to see why", path, r.Python, exit)
	}
	return fmt.Errorf("%s: Python stopped with %.300q; correct the file (it runs with no capabilities, in its own folder)",
		place(path, line), hideSecrets(cause))
}

type boundedBuffer struct {
	data bytes.Buffer
	full func()
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.data.Len()+len(p) > maxFileSize {
		b.full()
		return 0, bytes.ErrTooLarge
	}
	return b.data.Write(p)
}

// ownerIfRoot returns the file's owner if we are root and the owner is not. Even with no capabilities
// root may write root's files, so whoever can edit the file could otherwise become root at the next
// `sudo mmgate check`.
func ownerIfRoot(path string) *syscall.Credential {
	var file unix.Stat_t
	err := unix.Stat(path, &file)
	if os.Geteuid() != 0 || err != nil || file.Uid == 0 {
		return nil
	}
	const nogroup = 65534
	return &syscall.Credential{Uid: file.Uid, Gid: cmp.Or(file.Gid, nogroup)}
}

// withoutCapabilities calls f on a thread that has given up all capabilities but keep, and
// ends afterwards. A child inherits that state, and no_new_privs keeps it from
// gaining any at exec, even as root.
func withoutCapabilities(keep uint32, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends, and /proc/PID/status speaks for it. Hold it, so that another is taken.
			defer runtime.UnlockOSThread()
			done <- withoutCapabilities(keep, f)
			return
		}
		left := [2]unix.CapUserData{{Effective: keep, Permitted: keep}} // the ambient set empties with the inheritable set
		err := errors.Join(
			unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
			unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &left[0]))
		if err != nil {
			done <- fmt.Errorf("give up capabilities: %w", err)
			return
		}
		done <- f()
	}()
	return <-done
}
