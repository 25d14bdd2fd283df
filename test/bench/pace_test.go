package bench

import (
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	mediaRate   = 25e6 / 8 // bytes a second, of one download
	arrivalSize = 4 * 1448 // four segments
)

// A clock sleeps to the microsecond. Go's timers wake on whole milliseconds, which would
// batch a paced load and spare the proxy most of its wake-ups.
type clock struct {
	fd   int
	file *os.File
}

func newClock() (*clock, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &clock{fd, os.NewFile(uintptr(fd), "timerfd")}, nil
}

func (c *clock) close() { c.file.Close() }

func (c *clock) sleepUntil(due time.Time) error {
	wait := time.Until(due)
	if wait <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(c.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(wait.Nanoseconds())}, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expirations [8]byte
	_, err := c.file.Read(expirations[:])
	return err
}

// A schedule spaces events at random, as a Poisson process does.
type schedule struct{ due time.Time }

// next returns the time of the next event, with this mean gap in seconds. A short stall is made up
// for, so that the rate holds. A long one is not, so that no burst follows.
func (s *schedule) next(mean float64) time.Time {
	if time.Since(s.due) > 20*time.Millisecond {
		s.due = time.Now()
	}
	s.due = s.due.Add(time.Duration(rand.ExpFloat64() * mean * float64(time.Second)))
	return s.due
}

// A pacedConn is a backend's connection. While it carries paced downloads, it writes a few segments
// at a time, at mediaRate for each. Only a middle proxy's link carries more than one.
type pacedConn struct {
	net.Conn
	downloads atomic.Int32
	schedule  schedule
}

func (c *pacedConn) Write(p []byte) (sent int, err error) {
	if c.downloads.Load() == 0 {
		return c.Conn.Write(p)
	}
	clock, err := newClock()
	if err != nil {
		return 0, err
	}
	defer clock.close()
	for sent < len(p) {
		size := min(arrivalSize, len(p)-sent)
		rate := mediaRate * float64(max(1, c.downloads.Load()))
		if err := clock.sleepUntil(c.schedule.next(float64(size) / rate)); err != nil {
			return sent, err
		}
		n, err := c.Conn.Write(p[sent:][:size])
		sent += n
		if err != nil {
			return sent, err
		}
	}
	return sent, nil
}

// A pacedListener accepts pacedConns.
type pacedListener struct{ net.Listener }

func (l pacedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &pacedConn{Conn: conn}, nil
}
