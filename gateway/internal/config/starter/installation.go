package starter

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/localnet"
)

// installation is how a worker is run.
type installation struct {
	python, script string // full paths
	uid            uint32
	environment    []string // of a running worker, as NAME=value
}

func (in installation) userName() string {
	id := strconv.FormatUint(uint64(in.uid), 10)
	if u, err := user.LookupId(id); err == nil {
		return u.Username
	}
	return id
}

func (in installation) getenv(name string) (string, bool) {
	for _, variable := range in.environment {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// checkEnvironment refuses a file that we read differently from the worker that runs on it, since
// a secret or a limit may come from one of the variables that it asks for.
func checkEnvironment(config string, asked []string, listening []localnet.Listener, r *Result) error {
	if len(asked) == 0 {
		return nil
	}
	in, running := runningWorker(config, listening)
	for _, name := range asked {
		ours, weHaveIt := os.LookupEnv(name)
		if theirs, set := in.getenv(name); running && (set != weHaveIt || theirs != ours) {
			return fmt.Errorf("%s reads the variable %q, and the running worker has another value than this command; "+
				"write the worker's value into the file, or set it both here and for the gateway", config, name)
		}
		if weHaveIt {
			r.warn("%s reads the variable %q, so the gateway needs it too; for the service, add Environment= with `systemctl edit mmgate`", config, name)
		}
	}
	return nil
}

// findInstallation returns what to run rekeyed workers with: the flags, else what runs w now, else what lies beside its file.
func findInstallation(o Options, w worker, listening []localnet.Listener, r *Result) (in installation, err error) {
	in, running := runningWorker(w.path, listening)
	if in.script, err = filepath.Abs(cmp.Or(o.Script, in.script, filepath.Join(filepath.Dir(w.path), "mtprotoproxy.py"))); err != nil {
		return in, err
	}
	var script unix.Stat_t
	if err := unix.Stat(in.script, &script); err != nil {
		return in, fmt.Errorf("the worker's program is needed for new workers, but %s: %w; name mtprotoproxy.py with --worker, or use --direct", in.script, err)
	}
	if !running {
		in.uid = script.Uid
	}
	in.python = cmp.Or(o.Python, in.python)
	if in.python == "" {
		if in.python, err = findPython(w.path, listening); err != nil {
			return in, err
		}
		r.warn("no worker runs on %s to learn from; see that %s has the cryptography module, without which a worker is very slow", w.path, in.python)
	}
	r.note("The rekeyed workers run %s with %s, as %s.", in.script, in.python, in.userName())
	return in, nil
}

// findPython returns the interpreter of the worker that runs on a config.py, else one of a virtual
// environment beside the file, else the system's.
func findPython(config string, listening []localnet.Listener) (string, error) {
	if in, running := runningWorker(config, listening); running {
		return in.python, nil
	}
	dir, err := filepath.Abs(filepath.Dir(config))
	if err != nil {
		return "", err
	}
	for _, name := range []string{dir + "/.venv/bin/python3", dir + "/venv/bin/python3", "/usr/bin/python3", "python3"} {
		if path, err := exec.LookPath(name); err == nil && trusted(path, config) {
			return path, nil
		}
	}
	return "", errors.New("no Python was found; install python3, or name one with --python")
}

// runningWorker looks for the process that was started as "python3 SCRIPT CONFIG", or as "python3 SCRIPT" beside config.py.
func runningWorker(config string, listening []localnet.Listener) (installation, bool) {
	wanted, err := os.Stat(config)
	if err != nil {
		return installation{}, false
	}
	processes, _ := procfs.AllProcs() // without /proc, none is found
	slices.SortFunc(processes, func(a, b procfs.Proc) int { return a.PID - b.PID })
	for _, p := range processes {
		in, itsConfig, ok := describeProcess(p)
		if !ok {
			continue
		}
		file, err := os.Stat(itsConfig)
		listens := slices.ContainsFunc(listening, func(l localnet.Listener) bool { return l.UID == in.uid })
		if err == nil && os.SameFile(file, wanted) && listens && trusted(in.python, config) && trusted(in.script, config) {
			return in, true
		}
	}
	return installation{}, false
}

// describeProcess is false for anything but a Python script, and for a process that we may not look at.
func describeProcess(p procfs.Proc) (in installation, config string, ok bool) {
	args, _ := p.CmdLine()
	at := slices.IndexFunc(args, func(arg string) bool { return strings.HasSuffix(arg, ".py") })
	if at < 1 || !strings.HasPrefix(filepath.Base(args[0]), "py") { // python3, or pypy3
		return in, "", false
	}
	cwd, cwdErr := p.Cwd()
	status, statusErr := p.NewStatus()
	if cwdErr != nil || statusErr != nil {
		return in, "", false
	}
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(cwd, path)
	}
	in = installation{python: resolve(args[0]), script: resolve(args[at]), uid: uint32(status.UIDs[1])}
	in.environment, _ = p.Environ() // readable wherever its folder is
	if !strings.Contains(args[0], "/") {
		in.python = onPathOf(p, in, args[0])
	}
	if at+1 < len(args) {
		return in, resolve(args[at+1]), true
	}
	return in, filepath.Join(filepath.Dir(in.script), "config.py"), true
}

// onPathOf finds a program as the process's shell did. Its executable would not do for a virtual
// environment, which Python knows by the link that it was started through.
func onPathOf(p procfs.Proc, in installation, name string) string {
	dirs, _ := in.getenv("PATH")
	for _, dir := range filepath.SplitList(dirs) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	executable, _ := p.Executable()
	return executable
}

// trusted reports whether only root, we and the owner of config can change what is at path. Any user
// of this host can start a process that looks like a worker, and must not choose what root runs.
func trusted(path, config string) bool {
	var owner, root unix.Stat_t // in a user namespace, the owner of / is not 0
	target, err := filepath.EvalSymlinks(path)
	err = errors.Join(err, unix.Stat(config, &owner), unix.Stat("/", &root))
	if err != nil || !filepath.IsAbs(path) {
		return false
	}
	for _, start := range []string{path, target} {
		for at := start; at != "/"; at = filepath.Dir(at) {
			var info unix.Stat_t
			err := unix.Lstat(at, &info)
			if err != nil || !slices.Contains([]uint32{0, root.Uid, uint32(os.Geteuid()), owner.Uid}, info.Uid) {
				return false
			}
			isLink, sticky := info.Mode&unix.S_IFMT == unix.S_IFLNK, info.Mode&unix.S_ISVTX != 0
			if info.Mode&unix.S_IWOTH != 0 && !isLink && !sticky {
				return false
			}
		}
	}
	return true
}
