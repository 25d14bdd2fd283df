package doctor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/routing"
	"mmgate/transparent"
)

const (
	// fewClients is what 500 customers need, since a Telegram app opens up to 8 connections.
	fewClients = 4000
	// The store needs room for its log, and a backup or a restore for a second copy.
	diskFull, diskLow = 1 << 20, 64 << 20

	raiseLimit = "raise the limit with LimitNOFILE=1048576 in the systemd unit, or with `ulimit -n 1048576` before mmgate run, and restart"
)

// checkProcess waits for every event loop, so one that is stuck shows as a check that does not end.
func (e *exam) checkProcess(context.Context) []Finding {
	if e.Running == nil {
		return nil
	}
	switch p := e.Running.Process(); {
	case !p.Accepting:
		return []Finding{Failure.say("process %d takes no new clients", os.Getpid()).withFix("it is starting or stopping; run this again, or start it again")}
	case p.Panics > 0:
		return []Finding{Warning.say("bugs have ended %d connections of process %d", p.Panics, os.Getpid()).withFix("please report the stack in its log")}
	default:
		return []Finding{OK.say("process %d, version %s, serves with %d loops and made these checks", os.Getpid(), p.Version, p.Loops)}
	}
}

// checkCapabilities checks that this process may dial from clients' addresses and install their
// routing, where the config needs that.
func (e *exam) checkCapabilities(context.Context) []Finding {
	diverted := slices.ContainsFunc(e.Config.Listeners, func(l config.Listener) bool { return l.Transparent })
	clamps := len(routing.Clamps(e.Config)) > 0 && e.Config.Routing == config.RoutingAuto
	if clamps && !hasNetAdmin() {
		return []Finding{Failure.say("mtproto.hello_mss needs CAP_NET_ADMIN to install its nftables rule").
			withFix("grant that capability, remove hello_mss, or set routing = \"off\" and run `sudo mmgate net up`")}
	}
	if !e.routing.needed && !diverted && !clamps {
		return []Finding{OK.say("no backend is dialled from a client's address, so CAP_NET_ADMIN is not needed")}
	}
	if err := transparent.Check(); err != nil {
		return Failure.explain(err.Error(), raiseLimit)
	}
	switch {
	case hasNetAdmin():
		return []Finding{OK.say("CAP_NET_ADMIN is held, as %s", whoAmI())}
	case e.routing.needed && e.Config.Routing == config.RoutingAuto:
		program, _ := os.Executable() // the fix is clear without it
		return []Finding{Failure.say("CAP_NET_RAW allows transparent dials, but installing their routing needs CAP_NET_ADMIN").
			withFix("run `sudo setcap cap_net_admin,cap_net_bind_service=+ep %s`, or set routing = \"off\" and run `sudo mmgate net up`", program)}
	}
	return []Finding{OK.say("CAP_NET_RAW is held, as %s", whoAmI())}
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

// checkDescriptors compares this process's limit with its load.
func (e *exam) checkDescriptors(context.Context) []Finding {
	open, fit, configured := 0, front.ConnectionsThatFit(e.Config, e.loops, admin.MaxDescriptors()), e.Config.Limits.Connections
	if e.Running != nil {
		open = e.Running.OpenClients()
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return []Finding{Skipped.say("read the limit: %v", err)}
	}
	nearly := func(n, most int) bool { return n >= most-most/10 }
	f := OK.say("the limit of %d has room for %d clients, and %d are connected", limit.Cur, fit, open)
	switch {
	case configured > fit:
		f = Failure.say("limits.connections is %d, but the limit of %d has room for %d clients", configured, limit.Cur, fit).
			withFix("%s, or lower limits.connections", raiseLimit)
	case configured > 0 && nearly(open, configured):
		f = Failure.say("%d of the %d clients that limits.connections allows are connected", open, configured).
			withFix("raise limits.connections, and run mmgate reload")
	case configured == 0 && nearly(open, fit):
		f.Status, f.Fix = Failure, raiseLimit
	case configured == 0 && fit < fewClients:
		f.Status, f.Fix = Warning, raiseLimit
	}
	return []Finding{f}
}

// checkStateDir checks that this process can keep secrets and usage in dir, which is made at the first
// start. It reports only what is wrong.
func checkStateDir(dir string) []Finding {
	existing, info, err := nearestExisting(dir)
	if err == nil && !info.IsDir() {
		err = syscall.ENOTDIR
	}
	if err == nil {
		err = unix.Faccessat(unix.AT_FDCWD, existing, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	}
	if err != nil {
		return []Finding{Failure.say("%s cannot write in %s: %v", whoAmI(), existing, err).
			withFix("make state_dir a folder that the gateway's user owns, or run this as that user")}
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(existing, &disk); err != nil {
		return []Finding{Skipped.say("read the free space of %s: %v", existing, err)}
	}
	if disk.Blocks == 0 { // some file systems have no size
		return nil
	}
	free := disk.Bavail * uint64(disk.Bsize)
	f := Warning.say("the disk of %s has %s free", existing, humanize.IBytes(free)).withFix("free some space: on a full disk, usage and changes to users cannot be saved")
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

// checkPrivate warns if every user of the host can read a file that holds secrets.
func checkPrivate(path string) []Finding {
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
	return []Finding{Warning.say("every user of this host can read the secrets in %s", path).withFix("run `chmod o-r %s`", path)}
}
