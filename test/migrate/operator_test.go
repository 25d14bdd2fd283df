package migrate

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"mmgate/test/internal/lab"
)

// operator types what init prints into a shell. No systemd runs here, so systemctl only notes its
// arguments, and the operator then runs the Exec lines of the installed units.
type operator struct {
	*host
	bin, units  string
	stop        map[string]func() // by unit
	restoreConf func()
}

func newOperator(h *host) *operator {
	o := &operator{host: h, bin: lab.Dir(h.T), units: lab.Dir(h.T), stop: map[string]func(){}}
	for name, script := range map[string]string{
		"mmgate":    fmt.Sprintf(`exec %s "$@"`, h.Binary),
		"nginx":     fmt.Sprintf(`exec %s "$@"`, strings.Join(h.nginxCommand, " ")),
		"systemctl": fmt.Sprintf(`echo "$*" >>%s/calls`, o.bin),
	} {
		lab.Check(h.T, os.Chmod(lab.WriteFile(h.T, o.bin, name, "#!/bin/sh\n"+script+"\n"), 0o755))
	}
	lab.Need(h.T, "nft")
	return o
}

// section returns the indented lines below a heading.
func (o *operator) section(printed, heading string) []string {
	o.T.Helper()
	m := regexp.MustCompile(`(?m)^` + heading + `.*\n((?:  .*\n)+)`).FindStringSubmatch(printed)
	if m == nil {
		o.T.Fatalf("there is no %q in:\n%s", heading, printed)
	}
	return strings.Split(strings.TrimSpace(m[1]), "\n  ")
}

// follow does what each line says, and checks after each that no client has been dropped.
func (o *operator) follow(lines []string) {
	o.T.Helper()
	for _, line := range lines {
		switch {
		case strings.HasPrefix(line, "# By hand: take the stream server of port 8989 out"):
			o.restoreConf = o.edit(o.nginxConf(), regexp.QuoteMeta(nginxServer), "")
		case strings.HasPrefix(line, "# By hand: put nginx's stream server back"):
			o.restoreConf()
		case strings.HasPrefix(line, "# By hand"):
			o.T.Fatalf("an unexpected step: %s", line)
		case strings.HasPrefix(line, "# Stop `mmgate run` when `mmgate top` shows no connections"):
			o.wantPath(public, "alice", viaNginx)
			o.hangUp()
			o.Stop()
		case strings.HasPrefix(line, "#"):
		case line == "mmgate run -c "+o.config():
			o.Start()
		case strings.HasPrefix(line, "mmgate doctor"):
			o.shell(line + " " + patient)
		default:
			o.shell(strings.ReplaceAll(line, "/etc/systemd/system/", o.units))
		}
		o.wantAllConnected()
	}
}

func (o *operator) shell(line string) {
	o.T.Helper()
	calls := lab.WriteFile(o.T, o.bin, "calls", "")
	o.Edge.Sh(fmt.Sprintf("PATH=%s:$PATH\n%s", o.bin, line))
	for call := range strings.Lines(o.read(calls)) {
		o.systemctl(strings.TrimSpace(call))
	}
}

func (o *operator) systemctl(call string) {
	o.T.Helper()
	if units, ok := strings.CutPrefix(call, "enable --now "); ok {
		o.verify(strings.Fields(units))
		for unit := range strings.FieldsSeq(units) {
			o.startUnit(unit)
		}
	} else if units, ok := strings.CutPrefix(call, "disable --now "); ok {
		for unit := range strings.FieldsSeq(units) {
			o.stop[unit]()
			delete(o.stop, unit)
		}
	} else if call == "reload nginx" {
		o.reloadNginx()
	} else if call != "daemon-reload" {
		o.T.Fatalf("an unexpected call: systemctl %s", call)
	}
}

func (o *operator) verify(units []string) {
	o.T.Helper()
	args := []string{"verify", "--man=no"}
	for _, unit := range units {
		args = append(args, filepath.Join(o.units, unit+".service"))
	}
	// An unknown key is only a warning to it, and the machine's own units may have some.
	result := o.Edge.Run(lab.Need(o.T, "systemd-analyze"), args...)
	if result.Code != 0 || strings.Contains(result.Output(), "mmgate") {
		o.T.Fatalf("systemd-analyze verify: exit %d\n%s", result.Code, result.Output())
	}
}

// startUnit gives the Exec lines to a shell, which quotes these as systemd does.
func (o *operator) startUnit(unit string) {
	o.T.Helper()
	template, instance, isInstance := strings.Cut(unit, "@")
	if isInstance {
		template += "@"
	}
	text := strings.ReplaceAll(o.read(filepath.Join(o.units, template+".service")), "%i", instance)
	setting := func(key string) string {
		_, rest, found := strings.Cut(text, "\n"+key+"=")
		if !found {
			o.T.Fatalf("there is no %s in:\n%s", key, text)
		}
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	if !isInstance {
		o.Edge.Sh(setting("ExecStart"))
		o.Edge.Sh(setting("ExecReload"))
		o.stop[unit] = func() { o.Edge.Sh(setting("ExecStop")) }
		return
	}
	name, source, _ := strings.Cut(setting("LoadCredential"), ":")
	file := lab.WriteFile(o.T, lab.Dir(o.T), name, o.read(source))
	worker := exec.Command("sh", "-c", "exec "+setting("ExecStart"))
	worker.Env = []string{"CREDENTIALS_DIRECTORY=" + filepath.Dir(file)}
	o.stop[unit] = o.startWorker(file, worker)
	o.Edge.Sh(setting("ExecStartPost"))
}
