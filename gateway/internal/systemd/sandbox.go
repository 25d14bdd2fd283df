package systemd

import (
	"path/filepath"
	"strings"
)

// Access is what a unit's sandbox leaves of a path. The file's own permissions apply as well.
type Access uint8

// The kinds of access.
const (
	Writable Access = iota
	Managed         // writable; systemd makes the folder, and gives it to the service's user
	ReadOnly
	Hidden
)

// Mount is a folder or file that one setting of the sandbox covers, with all that is below it.
type Mount struct {
	Path    string
	Access  Access
	Setting string // as a unit file has it
}

// MountOf returns the innermost mount around path, which must have no symbolic links. See systemd.exec(5).
func (u *Unit) MountOf(path string) Mount {
	inner := Mount{Path: "/"}
	for _, m := range u.mounts() {
		if resolved, err := filepath.EvalSymlinks(m.Path); err == nil {
			m.Path = resolved
		}
		inside := m.Path == "/" || path == m.Path || strings.HasPrefix(path, m.Path+"/")
		switch {
		case !inside:
		case inner.Access == Hidden && m.Access == Writable && !strings.HasPrefix(m.Setting, "Bind"): // only a bind mount brings a path back
		case len(m.Path) >= len(inner.Path):
			inner = m
		}
	}
	return inner
}

// mounts lists what the settings cover. Of two with the same path, the later wins.
func (u *Unit) mounts() (all []Mount) {
	add := func(key string, access Access, paths ...string) {
		for _, path := range paths {
			all = append(all, Mount{path, access, key + "=" + u.Value(key)})
		}
	}
	switch u.Value("ProtectSystem") {
	case "strict":
		add("ProtectSystem", ReadOnly, "/")
		add("ProtectSystem", Writable, "/dev", "/proc", "/sys")
	case "full":
		add("ProtectSystem", ReadOnly, "/usr", "/boot", "/efi", "/etc")
	case "yes":
		add("ProtectSystem", ReadOnly, "/usr", "/boot", "/efi")
	}
	switch u.Value("ProtectHome") {
	case "read-only":
		add("ProtectHome", ReadOnly, "/home", "/root", "/run/user")
	case "yes", "tmpfs":
		add("ProtectHome", Hidden, "/home", "/root", "/run/user")
	}
	if private := u.Value("PrivateTmp"); private != "" && private != "no" {
		add("PrivateTmp", Hidden, "/tmp", "/var/tmp")
	}
	for _, list := range []struct {
		key, base string
		access    Access
	}{
		{"InaccessiblePaths", "/", Hidden},
		{"ReadOnlyPaths", "/", ReadOnly}, {"BindReadOnlyPaths", "/", ReadOnly},
		{"ReadWritePaths", "/", Writable}, {"BindPaths", "/", Writable},
		{"StateDirectory", "/var/lib", Managed}, {"LogsDirectory", "/var/log", Managed},
		{"CacheDirectory", "/var/cache", Managed}, {"RuntimeDirectory", "/run", Managed},
	} {
		for _, word := range u.List(list.key) {
			path, _, _ := strings.Cut(strings.TrimLeft(word, "-+"), ":")
			all = append(all, Mount{filepath.Join(list.base, path), list.access, list.key + "=" + word})
		}
	}
	return all
}
