// Package serviceuser finds the files that root can use and the service cannot, as its user or in its sandbox.
package serviceuser

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/site"
)

// Unreadable returns a warning for each of cfg's files that the service will not be able to read.
// Where Of knows no service, its user is taken to be the owner of state_dir.
func Unreadable(cfg *config.Config) (warnings []string) {
	known := Of(cfg)
	service := known.User
	if known == (Service{}) {
		service = ownerOf(cfg.StateDir)
	}
	paths := append([]string{cfg.Path, cfg.Fleet.CAFile, cfg.Users.Python, cfg.Blocks.ASNDatabase}, cfg.Users.Files...)
	for _, l := range cfg.Listeners {
		paths = append(paths, l.AllowFile)
	}
	if root := cfg.Site.Root; root != "" {
		paths = append(paths, root, filepath.Join(root, site.IndexPage))
	}
	origins := map[string]string{}
	for _, file := range cfg.TLSOptions().Files() {
		paths, origins[file.Path] = append(paths, file.Path), file.Origin+": "
	}
	// What is closed may lie behind a symbolic link, as certbot's folder archive does.
	targets := make([]string, len(paths))
	for i, path := range paths {
		targets[i], _ = filepath.EvalSymlinks(path) // a missing file is another check's to report
		if err := known.Sees(path); err != nil {
			warnings = append(warnings, origins[path]+err.Error())
		}
	}
	if os.Geteuid() != 0 || service == nil || service.Uid == "0" { // only root can try files as another user
		return warnings
	}
	withFileAccessOf(service, func() {
		for i, path := range paths {
			if fix := cmp.Or(accessFix(service.Username, targets[i]), accessFix(service.Username, path)); fix != "" {
				warnings = append(warnings, fmt.Sprintf("%sthe service's user %s cannot read %s; %s", origins[path], service.Username, path, fix))
			}
		}
	})
	return warnings
}

func ownerOf(path string) *user.User {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil {
		return nil
	}
	owner, _ := user.LookupId(strconv.Itoa(int(info.Uid))) // an id without a name runs no service
	return owner
}

// accessFix says how to let the user called name read path, or returns "" if they can already.
func accessFix(name, path string) string {
	if !denied(path, os.O_RDONLY) {
		return ""
	}
	path, _ = filepath.Abs(path) // the config's paths were resolved the same way
	closed := ""
	for below := path; below != filepath.Dir(below) && denied(below, unix.O_PATH); below = filepath.Dir(below) {
		closed = filepath.Dir(below)
	}
	if closed != "" {
		return fmt.Sprintf("move it out of %s, or run: setfacl -m u:%s:x %[1]s", closed, name)
	}
	return fmt.Sprintf("run: chgrp %s %s && chmod g+r %[2]s", name, path)
}

func denied(path string, flag int) bool {
	f, err := os.OpenFile(path, flag|syscall.O_NONBLOCK, 0) // opening a FIFO would wait
	if err == nil {
		f.Close()
	}
	return errors.Is(err, fs.ErrPermission)
}

// withFileAccessOf calls f on a thread that opens files as another user, and that ends afterwards.
// Where root may not change its ids, f is not called.
func withFileAccessOf(other *user.User, f func()) {
	names, _ := other.GroupIds() // without them, the primary group still counts
	var groups []int
	for _, name := range append([]string{other.Gid}, names...) {
		id, _ := strconv.Atoi(name) // on Linux, ids are numbers
		groups = append(groups, id)
	}
	uid, _ := strconv.Atoi(other.Uid)
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // these three calls change the calling thread alone
		err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(groups[0]), unix.Setfsuid(uid))
		if err == nil {
			f()
		}
	}()
	<-done
}
