package systemd

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

// UnitPath lists the folders of system units, the strongest first.
var UnitPath = []string{
	"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system",
}

// Unit is the [Service] section of a unit file, with its drop-ins.
type Unit struct {
	Name     string
	settings map[string][]string // the words of each key's lines, since the last empty one
}

var specifiers = strings.NewReplacer("%%", "%", "%S", "/var/lib", "%L", "/var/log", "%C", "/var/cache", "%t", "/run", "%E", "/etc", `"`, "", "'", "")

// ReadUnit reads a unit from the folders of searchPath. It reads the files and does not ask systemd,
// so it also works before a daemon-reload, and while an image is built.
func ReadUnit(name string, searchPath []string) (*Unit, error) {
	main, dropIns := "", map[string]string{}
	for _, dir := range slices.Backward(searchPath) {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			main = filepath.Join(dir, name)
		}
		paths, _ := filepath.Glob(filepath.Join(dir, name+".d", "*.conf")) // the pattern is well formed
		for _, path := range paths {
			dropIns[filepath.Base(path)] = path
		}
	}
	if main == "" {
		return nil, fmt.Errorf("%s: %w", name, os.ErrNotExist)
	}
	u, paths := &Unit{Name: name, settings: map[string][]string{}}, []string{main}
	for _, base := range slices.Sorted(maps.Keys(dropIns)) {
		paths = append(paths, dropIns[base])
	}
	for _, path := range paths {
		if err := u.read(path); err != nil {
			return nil, err
		}
	}
	return u, nil
}

func (u *Unit) read(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	options, err := unit.DeserializeOptions(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, o := range options {
		if o.Section != "Service" {
			continue
		}
		words := strings.Fields(specifiers.Replace(strings.ReplaceAll(o.Value, "\\\n", " ")))
		if len(words) == 0 {
			delete(u.settings, o.Name)
		}
		u.settings[o.Name] = append(u.settings[o.Name], words...)
	}
	return nil
}

// List returns the words of a key that adds up over its lines, such as ReadWritePaths.
func (u *Unit) List(key string) []string { return u.settings[key] }

// Value returns the last word of a key, or "". The spellings of true and false become "yes" and "no".
func (u *Unit) Value(key string) string {
	words := u.settings[key]
	if len(words) == 0 {
		return ""
	}
	switch word := words[len(words)-1]; strings.ToLower(word) {
	case "yes", "true", "on", "1":
		return "yes"
	case "no", "false", "off":
		return "no"
	default:
		return word
	}
}

// Lacks reports whether the service is sure not to have a capability, such as "CAP_NET_ADMIN".
func (u *Unit) Lacks(capability string) bool {
	omits := func(key string) bool {
		return !slices.ContainsFunc(u.List(key), func(word string) bool { return strings.EqualFold(word, capability) || word[0] == '~' })
	}
	if len(u.List("CapabilityBoundingSet")) > 0 && omits("CapabilityBoundingSet") {
		return true
	}
	// Without NoNewPrivileges, the binary's own capabilities would count too.
	root := slices.Contains([]string{"", "root", "0"}, u.Value("User"))
	return !root && u.Value("NoNewPrivileges") == "yes" && omits("AmbientCapabilities")
}
