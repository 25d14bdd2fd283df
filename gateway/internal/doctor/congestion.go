package doctor

import (
	"context"

	"golang.org/x/sys/unix"

	"mmgate/transparent"
)

// checkCongestion tries each congestion control that a listener names, on a socket of its own.
func (e *exam) checkCongestion(context.Context) (found []Finding) {
	tried := map[string]bool{"": true} // the host's default is always there
	for i := range e.Config.Listeners {
		if name := e.Config.Listeners[i].CongestionControl; !tried[name] {
			tried[name] = true
			found = append(found, tryCongestionControl(name)...)
		}
	}
	return found
}

func tryCongestionControl(name string) []Finding {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return []Finding{Skipped.say("open a socket: %v", err)}
	}
	defer unix.Close(fd)
	if err := transparent.SetCongestionControl(fd, name); err != nil {
		return Warning.explain(err.Error(), `set congestion_control = "system"`)
	}
	return []Finding{OK.say("the kernel has %s for clients' connections", name)}
}
