package transfer

import "golang.org/x/sys/unix"

// File names a socket within its message.
type File int

// Files holds the sockets of one message. While a socket is here nobody reads or writes it, and
// closing it resets its peer. So a process that dies with it cannot make a cut stream look whole.
type Files struct{ fds []int }

// Add takes fd, which no loop may be watching.
func (f *Files) Add(fd int) File {
	// This fails only for a descriptor that is no socket.
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	f.fds = append(f.fds, fd)
	return File(len(f.fds) - 1)
}

// Take gives a socket to the caller, once. It still has SO_LINGER 0.
func (f *Files) Take(file File) (fd int) {
	fd, f.fds[file] = f.fds[file], -1
	return fd
}

// Close resets the sockets that nobody has taken.
func (f *Files) Close() {
	for _, fd := range f.fds {
		if fd >= 0 {
			_ = unix.Close(fd) // the descriptor is gone whatever this says
		}
	}
	f.fds = nil
}
