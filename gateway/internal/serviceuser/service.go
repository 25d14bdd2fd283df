package serviceuser

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/systemd"
)

const unitName = "mmgate.service"

// Service is who will run the gateway. The zero value is this process.
type Service struct {
	User *user.User    // nil: this process's
	Unit *systemd.Unit // nil: there is no sandbox
}

// Of returns who will run cfg: the installed unit if it names that file, or else a system account
// that owns state_dir, or else this process. Only root can try files as another user.
func Of(cfg *config.Config) (s Service) {
	unit, err := systemd.ReadUnit(unitName, systemd.UnitPath)
	if err == nil && runs(unit, cfg.Path) {
		s.Unit = unit
		s.User, _ = user.Lookup(unit.Value("User")) // without one, the unit runs as root
	} else if owner := ownerOf(cfg.StateDir); owner != nil && isSystemAccount(owner) {
		s.User = owner
	}
	if os.Geteuid() != 0 || s.User != nil && s.User.Uid == "0" {
		s.User = nil
	}
	return s
}

func runs(unit *systemd.Unit, configPath string) bool {
	return slices.ContainsFunc(unit.List("ExecStart"), func(word string) bool {
		word = strings.TrimPrefix(word, "--config=")
		return filepath.IsAbs(word) && resolve(word) == resolve(configPath)
	})
}

// isSystemAccount tells a service's user from a person, who may well run the gateway with sudo.
func isSystemAccount(u *user.User) bool {
	const firstPerson, nobody = 1000, 65534
	id, _ := strconv.Atoi(u.Uid) // on Linux, ids are numbers
	return id < firstPerson || id == nobody
}

// resolve follows the symbolic links in as much of path as exists.
func resolve(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err == nil || path == filepath.Dir(path) {
		return resolved
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

func (s Service) mountOf(path string) systemd.Mount {
	if s.Unit == nil || path == "" {
		return systemd.Mount{}
	}
	return s.Unit.MountOf(resolve(path))
}

// Sees returns an error if the sandbox hides path.
func (s Service) Sees(path string) error {
	if m := s.mountOf(path); m.Access == systemd.Hidden {
		return fmt.Errorf("%s does not see %s, because of its %s; move it out of %s", unitName, path, m.Setting, m.Path)
	}
	return nil
}

// CanWriteFile returns an error unless the service can open path for writing, or create it in its folder.
func (s Service) CanWriteFile(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return s.canWriteFolder(filepath.Dir(path), false)
	case err != nil:
		return fmt.Errorf("%w; correct the path, or run this as the gateway's user", err)
	case info.IsDir() || info.Mode().Type() == fs.ModeSocket:
		return fmt.Errorf("%s is a folder or a socket; name a file", path)
	case !info.Mode().IsRegular(): // a FIFO or a device can be written on a read-only mount
		return errors.Join(s.Sees(path), s.permits(path, unix.W_OK))
	}
	if err := s.sandboxPermits(filepath.Dir(resolve(path)), path); err != nil || s.willBeGiven(path) {
		return err
	}
	return s.permits(path, unix.W_OK)
}

// CanWriteFolder returns an error unless the service can create files in dir, after making dir if need be.
func (s Service) CanWriteFolder(dir string) error { return s.canWriteFolder(dir, true) }

func (s Service) canWriteFolder(dir string, mayMake bool) error {
	if err := s.sandboxPermits(dir, dir); err != nil {
		return err
	}
	info, err := os.Stat(dir)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case s.willBeGiven(dir) && (!missing || mayMake || s.mountOf(dir).Path == resolve(dir)):
		return nil
	case missing && mayMake:
		parent := filepath.Dir(dir)
		for _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist); _, err = os.Stat(parent) {
			parent = filepath.Dir(parent)
		}
		if s.permits(parent, unix.W_OK|unix.X_OK) == nil {
			return nil
		}
		return fmt.Errorf("%s cannot make the folder %s; run: sudo install -d -o %s %[2]s", s.who(), dir, s.name())
	case missing:
		return fmt.Errorf("there is no folder %s; run: sudo install -d -o %s %[1]s", dir, s.name())
	case err != nil:
		return fmt.Errorf("%w; correct the path, or run this as the gateway's user", err)
	case !info.IsDir():
		return fmt.Errorf("%s is not a folder; correct the path", dir)
	}
	return s.permits(dir, unix.W_OK|unix.X_OK)
}

func (s Service) sandboxPermits(dir, path string) error {
	if m := s.mountOf(path); m.Access == systemd.ReadOnly {
		return fmt.Errorf("%s cannot write in %s, because of its %s; use /var/log/mmgate or /var/lib/mmgate, or run `systemctl edit mmgate` and add ReadWritePaths=%[2]s under [Service]",
			unitName, dir, m.Setting)
	}
	return s.Sees(path)
}

// willBeGiven reports whether systemd makes the service's user the owner of path. It does so for a
// whole managed folder, but only if the folder itself is missing or is another's.
func (s Service) willBeGiven(path string) bool {
	m := s.mountOf(path)
	if m.Access != systemd.Managed {
		return false
	}
	owner := ownerOf(m.Path)
	return owner == nil || owner.Username != s.Unit.Value("User")
}

// permits asks the kernel, which also knows of ACLs and read-only file systems.
func (s Service) permits(path string, mode uint32) (err error) {
	try := func() { err = unix.Faccessat(unix.AT_FDCWD, path, mode, unix.AT_EACCESS) }
	if s.User != nil {
		withFileAccessOf(s.User, try)
	} else {
		try()
	}
	if err != nil {
		return fmt.Errorf("%s cannot write %s: %w; choose another place, or give it to that user", s.who(), path, err)
	}
	return nil
}

func (s Service) name() string {
	if s.User != nil {
		return s.User.Username
	}
	if own, err := user.Current(); err == nil {
		return own.Username
	}
	return strconv.Itoa(os.Geteuid())
}

func (s Service) who() string {
	if s.User != nil {
		return "the service's user " + s.name()
	}
	return "the user " + s.name() + ", who runs this check,"
}
