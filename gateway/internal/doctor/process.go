package doctor

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"mmgate/transparent"
)

const (
	// fewClients is less than 500 customers need, since a Telegram app opens up to 8 connections.
	fewClients = 4000
	// The store needs room for its log, and a backup or a restore for a second copy.
	diskFull, diskLow = 1 << 20, 64 << 20

	raiseLimit = "raise the limit with LimitNOFILE=1048576 in the systemd unit, or with `ulimit -n 1048576` before mmgate run, and restart"
)

// Capabilities checks that this process may dial from clients' addresses if it borrows them, and
// may install routing if it does that too.
func Capabilities(borrows, routes bool) []Finding {
	if !borrows {
		return []Finding{OK.Say("no backend is dialled from a client's address, so CAP_NET_ADMIN is not needed")}
	}
	if err := transparent.Check(); err != nil {
		return Failure.Explain(err.Error(), raiseLimit)
	}
	switch {
	case hasNetAdmin():
		return []Finding{OK.Say("CAP_NET_ADMIN is held, as %s", whoAmI())}
	case routes:
		program, _ := os.Executable() // the cure is clear without it
		return []Finding{Failure.Say("CAP_NET_RAW allows transparent dials, but installing their routing needs CAP_NET_ADMIN").
			Fix("run `sudo setcap cap_net_admin,cap_net_bind_service=+ep %s`, or set routing = \"off\" and run `sudo mmgate net up`", program)}
	}
	return []Finding{OK.Say("CAP_NET_RAW is held, as %s", whoAmI())}
}

func hasNetAdmin() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_NET_ADMIN) != 0
}

func whoAmI() string {
	id := strconv.Itoa(os.Geteuid())
	if u, err := user.LookupId(id); err == nil {
		return u.Username
	}
	return "user " + id
}

// Load is how many clients this process has, and may have.
type Load struct {
	Open       int // now
	Fit        int // in the descriptor limit
	Configured int // limits.connections, or 0
}

// Descriptors checks this process's limit against its load.
func Descriptors(l Load) []Finding {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return []Finding{Skipped.Say("read the limit: %v", err)}
	}
	nearly := func(n, most int) bool { return n >= most-most/10 }
	f := OK.Say("the limit of %d has room for %d clients, and %d are connected", limit.Cur, l.Fit, l.Open)
	switch {
	case l.Configured > l.Fit:
		f = Failure.Say("limits.connections is %d, but the limit of %d has room for %d clients", l.Configured, limit.Cur, l.Fit).
			Fix("%s, or lower limits.connections", raiseLimit)
	case l.Configured > 0 && nearly(l.Open, l.Configured):
		f = Failure.Say("%d of the %d clients that limits.connections allows are connected", l.Open, l.Configured).
			Fix("raise limits.connections, and run mmgate reload")
	case l.Configured == 0 && nearly(l.Open, l.Fit):
		f.Status, f.Cure = Failure, raiseLimit
	case l.Configured == 0 && l.Fit < fewClients:
		f.Status, f.Cure = Warning, raiseLimit
	}
	return []Finding{f}
}

// StateDir checks that this process can keep secrets and usage in dir, which is made at the first
// start. It reports only what is wrong.
func StateDir(dir string) []Finding {
	existing, info, err := nearestExisting(dir)
	if err == nil && !info.IsDir() {
		err = syscall.ENOTDIR
	}
	if err == nil {
		err = unix.Faccessat(unix.AT_FDCWD, existing, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	}
	if err != nil {
		return []Finding{Failure.Say("%s cannot write in %s: %v", whoAmI(), existing, err).
			Fix("make state_dir a folder that the gateway's user owns, or run this as that user")}
	}
	var disk unix.Statfs_t
	if unix.Statfs(existing, &disk) != nil || disk.Blocks == 0 { // some file systems have no size
		return nil
	}
	free := disk.Bavail * uint64(disk.Bsize)
	f := Warning.Say("the disk of %s has %s free", existing, humanize.IBytes(free)).Fix("free some space: on a full disk, usage and changes to users cannot be saved")
	switch {
	case free < diskFull:
		f.Status = Failure
	case free >= diskLow:
		return nil
	}
	return []Finding{f}
}

func nearestExisting(path string) (string, fs.FileInfo, error) {
	for {
		info, err := os.Stat(path)
		if !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
			return path, info, err
		}
		path = filepath.Dir(path)
	}
}

// Private warns if every user of the host can read a file that holds secrets.
func Private(path string) []Finding {
	const othersRead, othersEnter = 0o004, 0o001
	file, err := os.Stat(path)
	if err != nil || file.Mode()&othersRead == 0 {
		return nil
	}
	for dir := path; dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
		if info, err := os.Stat(dir); err != nil || info.Mode()&othersEnter == 0 {
			return nil
		}
	}
	return []Finding{Warning.Say("every user of this host can read the secrets in %s", path).Fix("run `chmod o-r %s`", path)}
}
