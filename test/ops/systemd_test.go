package ops

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/lab"
)

type notice struct {
	pid   int
	state string
}

// notifySocket stands in for systemd, which tells the senders apart by their credentials.
type notifySocket struct {
	*net.UnixConn
	t    *testing.T
	seen []notice
}

func newNotifySocket(t *testing.T) *notifySocket {
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(lab.Dir(t), "notify")})
	lab.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	raw, err := conn.SyscallConn()
	lab.Check(t, err)
	lab.Check(t, raw.Control(func(fd uintptr) { lab.Check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1)) }))
	return &notifySocket{UnixConn: conn, t: t}
}

func (s *notifySocket) await(want notice) {
	s.t.Helper()
	lab.Check(s.t, s.SetDeadline(time.Now().Add(lab.Patience)))
	for !slices.Contains(s.seen, want) {
		text, control := make([]byte, 256), make([]byte, 256)
		n, controlLen, _, _, err := s.ReadMsgUnix(text, control)
		if err != nil {
			s.t.Fatalf("waiting for %v after %v: %v", want, s.seen, err)
		}
		messages, err := unix.ParseSocketControlMessage(control[:controlLen])
		lab.Check(s.t, err)
		sender, err := unix.ParseUnixCredentials(&messages[0])
		lab.Check(s.t, err)
		s.seen = append(s.seen, notice{int(sender.Pid), string(text[:n])})
	}
}

func TestSystemdFollowsAnUpgrade(t *testing.T) {
	r := newRig(t, "")
	systemd := newNotifySocket(t)
	r.Wrap = []string{"sh", "-c", `WATCHDOG_PID=$$ exec "$@"`, "sh"}
	r.Env = []string{"NOTIFY_SOCKET=" + systemd.LocalAddr().String(), "WATCHDOG_USEC=60000000"}
	r.Start()
	old := r.Pid()
	systemd.await(notice{old, "READY=1"})
	systemd.await(notice{old, "WATCHDOG=1"})

	r.Cmd("upgrade")
	r.waitProcesses(1)
	successor := r.Pid()
	systemd.await(notice{old, fmt.Sprint("MAINPID=", successor)})
	systemd.await(notice{successor, "WATCHDOG=1"})

	r.Stop()
	systemd.await(notice{successor, "STOPPING=1"})
	if slices.Contains(systemd.seen, notice{old, "STOPPING=1"}) {
		t.Error("the old process told systemd that the service stops")
	}
}
