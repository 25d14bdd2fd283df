// Package systemd reports the state of the process to a Type=notify unit.
package systemd

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// Notifier does nothing outside such a unit. Its zero value is ready to use.
type Notifier struct {
	silent atomic.Bool // a successor is the unit's main process
}

func (s *Notifier) notify(state string) {
	if !s.silent.Load() {
		_, _ = daemon.SdNotify(false, state) // if the message is lost, systemd times out
	}
}

// Ready says that clients are accepted.
func (s *Notifier) Ready() { s.notify(daemon.SdNotifyReady) }

// Stopping says that the process is draining.
func (s *Notifier) Stopping() { s.notify(daemon.SdNotifyStopping) }

// HandOver makes pid the unit's main process. Nothing is reported afterwards.
func (s *Notifier) HandOver(pid int) {
	s.notify("MAINPID=" + strconv.Itoa(pid))
	s.silent.Store(true)
}

// Watch feeds the unit's watchdog each time that ping returns, until done is closed.
func (s *Notifier) Watch(ping func(), done <-chan struct{}) {
	limit, _ := daemon.SdWatchdogEnabled(false) // zero after an error
	if limit == 0 {
		return
	}
	for {
		ping()
		s.notify(daemon.SdNotifyWatchdog)
		select {
		case <-time.After(limit / 3):
		case <-done:
			return
		}
	}
}

// SuccessorEnv is our environment, less the variable that says the watchdog is for us alone.
func SuccessorEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "WATCHDOG_PID=") })
}

// CannotHandOver reports that this is the main process of a unit that takes no notifications. Its
// exit would end a successor too. Before version 248, systemd gives no way to tell.
func CannotHandOver() bool {
	return os.Getenv("SYSTEMD_EXEC_PID") == strconv.Itoa(os.Getpid()) && os.Getenv("NOTIFY_SOCKET") == ""
}
