package gateway

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"mmgate/gateway/internal/relay"
)

// systemd speaks for the process to a Type=notify unit. Without one it does nothing.
type systemd struct {
	silent atomic.Bool // a successor is the unit's main process
}

func (s *systemd) notify(state string) {
	if !s.silent.Load() {
		_, _ = daemon.SdNotify(false, state) // systemd acts on a message that is lost: it times out
	}
}

func (s *systemd) handOver(pid int) {
	s.notify("MAINPID=" + strconv.Itoa(pid))
	s.silent.Store(true)
}

// watch feeds the unit's watchdog for as long as every loop answers, until done is closed.
func (s *systemd) watch(loops []*relay.Loop, done <-chan struct{}) {
	limit, _ := daemon.SdWatchdogEnabled(false) // zero after an error
	if limit == 0 {
		return
	}
	for {
		for _, loop := range loops {
			loop.Do(func() {})
		}
		s.notify(daemon.SdNotifyWatchdog)
		select {
		case <-time.After(limit / 3):
		case <-done:
			return
		}
	}
}

// successorEnv is our environment, less the variable that says the watchdog is for us alone.
func successorEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "WATCHDOG_PID=") })
}
