package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 after a signal
}

// Output returns both streams.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Run runs a command inside the host and waits for it.
func (h *Host) Run(name string, args ...string) Result {
	h.t.Helper()
	return h.RunCmd(exec.Command(name, args...))
}

// RunCmd is Run for a command with its own directory, input or environment.
func (h *Host) RunCmd(cmd *exec.Cmd) Result {
	h.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, Patience
	Check(h.t, h.start(cmd))
	timer := time.AfterFunc(3*Patience, func() { _ = cmd.Process.Kill() })
	err := cmd.Wait()
	if !timer.Stop() {
		h.t.Fatalf("%v did not end:\n%s%s", cmd, &stdout, &stderr)
	}
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		Check(h.t, err)
	}
	failOnCrash(h.t, cmd.String(), stderr.String())
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Sh runs a shell script that must succeed, and returns what it printed.
func (h *Host) Sh(script string) string {
	h.t.Helper()
	if strings.Contains(script, "nft ") {
		Need(h.t, "nft")
	}
	result := h.Run("sh", "-ec", script)
	if result.Code != 0 {
		h.t.Fatalf("%s: exit %d\n%s", script, result.Code, result.Output())
	}
	return result.Stdout
}

// starter is the thread that starts all processes. The kernel sends Pdeathsig
// when that thread ends, so it must last as long as the test binary.
var starter = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

func (h *Host) start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	// A program with the race detector would sleep for a second at exit.
	cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
	result := make(chan error)
	starter() <- func() { result <- h.Do(cmd.Start) }
	return <-result
}

// A Process is a program in the background, together with those of its
// descendants that write to the same log: nginx's workers, or the successor of
// an upgraded gateway.
type Process struct {
	t    testing.TB
	cmd  *exec.Cmd
	log  string
	done chan struct{} // closed when the first process has ended
}

// Spawn starts a program inside the host. It is killed when the test ends, and
// its log is shown if the test failed. A panic or a data race in it fails the
// test, and so does a descriptor that an mmgate has leaked.
func (h *Host) Spawn(name string, args ...string) *Process {
	h.t.Helper()
	return h.SpawnCmd(exec.Command(name, args...))
}

// SpawnCmd is Spawn for a command with its own directory or environment.
func (h *Host) SpawnCmd(cmd *exec.Cmd) *Process {
	h.t.Helper()
	dir, err := filepath.EvalSymlinks(Dir(h.t))
	Check(h.t, err)
	p := &Process{t: h.t, cmd: cmd, log: filepath.Join(dir, "log"), done: make(chan struct{})}
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	Check(h.t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	Check(h.t, h.start(cmd))
	go func() {
		_ = cmd.Wait() // Process.Wait reads the status
		close(p.done)
	}()
	h.t.Cleanup(func() {
		if !h.t.Failed() {
			p.failOnLeak()
		}
		p.Kill()
		failOnCrash(h.t, cmd.String(), p.Log())
		if h.t.Failed() {
			h.t.Logf("log of %v:\n%s", cmd, lastLines(p.Log(), 60))
		}
	})
	return p
}

// crash matches a data race, or a Go stack trace, whether it ended the process or was logged after a recover.
var crash = regexp.MustCompile(`(?m)WARNING: DATA RACE|^panic: |^fatal error: |goroutine \d+ \[running`)

func failOnCrash(t testing.TB, who, log string) {
	t.Helper()
	if at := crash.FindStringIndex(log); at != nil {
		t.Errorf("%s panicked or had a data race:\n%s", who, log[max(0, at[0]-300):min(len(log), at[0]+8000)])
	}
}

func lastLines(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "")
}

// Log returns all that the process has printed, on both streams.
func (p *Process) Log() string {
	p.t.Helper()
	text, err := os.ReadFile(p.log)
	Check(p.t, err)
	return string(text)
}

// WaitLog waits until the log holds text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	p.Await(fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(p.Log(), text) })
}

// Await is Eventually, but gives up as soon as the process has ended.
func (p *Process) Await(what string, ok func() bool) {
	p.t.Helper()
	Eventually(p.t, what, func() bool {
		p.t.Helper()
		running := p.Running()
		if ok() {
			return true
		}
		if !running {
			p.t.Fatalf("waiting for %s: %v ended with %v", what, p.cmd, p.cmd.ProcessState)
		}
		return false
	})
}

// Running reports whether any of the processes is alive.
func (p *Process) Running() bool { return !p.firstEnded() || len(p.Pids()) > 0 }

func (p *Process) firstEnded() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Pids lists the live processes, oldest first.
func (p *Process) Pids() []int {
	pids := writersOf(p.log)
	if first := p.cmd.Process.Pid; !p.firstEnded() && !slices.Contains(pids, first) {
		pids = slices.Insert(pids, 0, first)
	}
	return pids
}

// Pid returns the newest live process, which after an upgrade is the one that
// serves.
func (p *Process) Pid() int {
	p.t.Helper()
	pids := p.Pids()
	if len(pids) == 0 {
		p.t.Fatalf("%v has ended with %v", p.cmd, p.cmd.ProcessState)
	}
	return pids[len(pids)-1]
}

// Signal sends sig to Pid.
func (p *Process) Signal(sig syscall.Signal) {
	p.t.Helper()
	Check(p.t, syscall.Kill(p.Pid(), sig))
}

// Wait waits until all the processes have ended, and returns the exit status of
// the first: -1 after a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	Eventually(p.t, p.cmd.String()+" to end", func() bool { return !p.Running() })
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and waits. A gateway first waits for its open connections.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill ends all the processes with SIGKILL, and waits for that.
func (p *Process) Kill() {
	p.t.Helper()
	var killed []int
	Eventually(p.t, p.cmd.String()+" to die", func() bool {
		for _, pid := range p.Pids() {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
			killed = append(killed, pid)
		}
		return !p.Running() && !slices.ContainsFunc(killed, holdsDescriptors)
	})
}
