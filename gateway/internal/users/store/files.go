package store

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// The lock file beside the store holds no data. Byte 0 is locked shared by all
// who have the store open, and byte N by the process whose ID is N. The kernel
// drops a lock when its holder dies, so a dead process is known at once and a
// slow one is never taken for dead.

func openLock(path string, kind int16) (*os.File, error) {
	f, err := os.OpenFile(path+".lock", os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600) // root must not give away what a link leads to
	if err != nil {
		return nil, err
	}
	adoptOwner(f)
	if err := lockByte(f, kind, 0); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func lockShared(path string) (*os.File, error) {
	f, err := openLock(path, unix.F_RDLCK)
	if errors.Is(err, unix.EAGAIN) {
		return nil, errors.New("mmgate restore is replacing it; try again when that ends")
	}
	return f, err
}

func lockAlone(path string) (*os.File, error) {
	f, err := openLock(path, unix.F_WRLCK)
	if errors.Is(err, unix.EAGAIN) {
		return nil, ErrInUse
	}
	return f, err
}

func lockByte(f *os.File, kind int16, at int64) error {
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Whence: io.SeekStart, Start: at, Len: 1})
}

// Enter takes the first free process ID from id up, and holds it until Close.
func (s *Store) Enter(id int64) (int64, error) {
	for ; ; id++ {
		if err := lockByte(s.lock, unix.F_WRLCK, id); !errors.Is(err, unix.EAGAIN) {
			return id, s.explain(err)
		}
	}
}

// Alive reports whether another open Store holds the process ID.
func (s *Store) Alive(id int64) bool {
	probe := unix.Flock_t{Type: unix.F_WRLCK, Whence: io.SeekStart, Start: id, Len: 1}
	err := unix.FcntlFlock(s.lock.Fd(), unix.F_OFD_GETLK, &probe)
	return err != nil || probe.Type != unix.F_UNLCK
}

// adoptOwner gives a file that root made to the owner of its folder, so that a
// command run with sudo does not lock the service's own user out.
func adoptOwner(f *os.File) {
	dir, err := os.Stat(filepath.Dir(f.Name()))
	if err != nil || os.Geteuid() != 0 {
		return
	}
	if owner, ok := dir.Sys().(*syscall.Stat_t); ok && owner.Uid != 0 {
		_ = f.Chown(int(owner.Uid), int(owner.Gid)) // where root may not, the file is still usable
	}
}

// tempBeside makes an empty file, readable by its owner alone, that can be renamed to path.
func tempBeside(path string) (string, error) {
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return "", err
	}
	adoptOwner(f)
	return f.Name(), f.Close()
}

// logSuffixes name a database and the files that SQLite keeps beside it.
var logSuffixes = []string{"", "-wal", "-shm", "-journal"}

func removeWithLogs(path string) {
	for _, suffix := range logSuffixes {
		_ = os.Remove(path + suffix) // most are not there
	}
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
