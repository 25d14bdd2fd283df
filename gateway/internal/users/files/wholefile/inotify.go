package wholefile

import (
	"encoding/binary"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// state is what the latest event says of a file.
type state int

const (
	unknown state = iota
	writing
	closed
	renamed
)

// events are those of one file. Its folder is watched, since the file may be replaced.
type events struct {
	fd     int
	name   string
	closes int // by writers, so far
}

func watch(path string) (*events, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	e := &events{fd: fd, name: filepath.Base(path)}
	if _, err := unix.InotifyAddWatch(fd, filepath.Dir(path), unix.IN_CREATE|unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO); err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

func (e *events) close() { _ = unix.Close(e.fd) } // it holds no data

// next waits for events, and returns the latest and whether any of them was a write.
func (e *events) next(wait time.Duration) (latest state, written bool) {
	for deadline := time.Now().Add(wait); ; {
		latest, written = e.drain()
		left := time.Until(deadline)
		if latest != unknown || left <= 0 {
			return latest, written
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(e.fd), Events: unix.POLLIN}}, int(left.Milliseconds())+1) // a signal only ends it early
	}
}

// Offsets in struct inotify_event.
const (
	maskAt    = 4
	nameLenAt = 12
)

func (e *events) drain() (latest state, written bool) {
	var buf [16 << 10]byte
	for {
		n, _ := unix.Read(e.fd, buf[:]) // -1 when there are no more
		for b := buf[:max(n, 0)]; len(b) > 0; {
			mask := binary.NativeEndian.Uint32(b[maskAt:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(b[nameLenAt:])
			name := unix.ByteSliceToString(b[unix.SizeofInotifyEvent:end])
			b = b[end:]
			switch {
			case name != e.name && mask&unix.IN_Q_OVERFLOW == 0:
			case mask&unix.IN_CLOSE_WRITE != 0:
				latest = closed
				e.closes++
			case mask&unix.IN_MOVED_TO != 0:
				latest = renamed
			default:
				latest, written = writing, true
			}
		}
		if n < len(buf)/2 {
			return latest, written
		}
	}
}
