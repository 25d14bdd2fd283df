package stream

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/lab"
)

func TestSIGUSR1ReopensTheAccessLogAndReadsNoConfig(t *testing.T) {
	r := newRig(t)
	r.startBanner(`access_log = "access.log"`)
	_, open := r.hold("")
	path := filepath.Join(r.Dir, "access.log")
	lab.Check(t, os.Rename(path, path+".1"))
	r.Write("mmgate.toml", "half an edit")
	r.Signal(syscall.SIGUSR1)
	lab.Eventually(t, "a line in the new file", func() bool {
		r.visit("")
		text, _ := os.ReadFile(path)
		return len(text) > 0
	})
	open.Close()
	lab.Eventually(t, "the older connection's line", func() bool {
		text, _ := os.ReadFile(path)
		return strings.Contains(string(text), open.LocalAddr().String())
	})
}

func TestTheAccessLogReachesSyslogOnceItListens(t *testing.T) {
	r := newRig(t)
	r.startBanner(`access_log = "syslog:server=127.0.0.1,tag=edge,nohostname"`)
	lab.Eventually(t, "a dropped line to be counted", func() bool {
		r.visit("")
		return r.Metric("mmgate_log_lines_dropped_total", `log="access"`) > 0
	})
	receiver := r.Edge.ListenUDP("127.0.0.1:514")
	r.visit("")
	receiver.SetDeadline(time.Now().Add(lab.Patience))
	message := make([]byte, 2048)
	n, err := receiver.Read(message)
	lab.Check(t, err)
	lab.WantText(t, string(message[:n]), "<190>", " edge: time=", "client="+lab.Client4, "backend=127.0.0.1:8000")
	r.Stop() // the lab would take the socket to syslog for a leaked flow
}
