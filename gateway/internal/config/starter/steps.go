package starter

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// switchover is what the commands to switch and to go back have to know.
type switchover struct {
	config, dir  string // full paths
	service      bool
	entry        entry
	rekeyedPorts []int

	closedPorts []int // the old workers' that face other hosts
	sparePorts  []int // one for each of the entry's
}

// addTo gives r the commands, a copy of them for later, and the unit that closes the old workers.
func (s switchover) addTo(r *Result, workers []worker, ports *portPicker) {
	for _, w := range workers {
		if w.listensOutside() && !slices.Contains(s.entry.ports(), w.Port) && !slices.Contains(s.closedPorts, w.Port) {
			s.closedPorts = append(s.closedPorts, w.Port)
		}
	}
	if len(s.closedPorts) > 0 {
		r.Files = append(r.Files, closingUnit(s.dir, s.closedPorts))
		if !hasNft() {
			r.warn("closing the old workers takes nft; install the package nftables")
		}
	}
	for _, port := range s.entry.ports() {
		s.sparePorts = append(s.sparePorts, ports.next(port+1))
	}
	r.Steps = "To switch, as root:\n" + s.forward().String() + "\nTo go back:\n" + s.back().String()
	r.Files = append(r.Files, File{filepath.Join(s.dir, "steps.txt"), []byte(r.Steps)})
}

func hasNft() bool {
	return slices.ContainsFunc([]string{"nft", "/usr/sbin/nft"}, func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
}

func (s switchover) forward() *script {
	sh := new(script)
	sh.comment("Fix any file that this says the service cannot read.")
	sh.run(s.mmgate("check"))
	if len(s.rekeyedPorts)+len(s.closedPorts) > 0 {
		sh.run("install -m 644 " + shellWord(s.dir) + "/*.service /etc/systemd/system/ && systemctl daemon-reload")
	}
	if units := s.workerUnits(); len(units) > 0 {
		sh.run("systemctl enable --now " + strings.Join(units, " "))
	}
	if len(s.closedPorts) > 0 {
		sh.comment("Close the old workers (port %s) to other hosts. Open connections go on; a link with such a port stops working.", joinPorts(s.closedPorts))
		sh.run("systemctl enable --now " + closingUnitName)
	}
	switch {
	case len(s.entry.nginxPorts) > 0:
		sh.comment("By hand: take the stream server of port %s out of nginx's config, and keep a copy.", joinPorts(s.entry.nginxPorts))
		sh.run("nginx -t && systemctl reload nginx && sleep 1")
	case s.entry.byWorker:
		sh.comment("By hand: stop the old worker, which has port %s, and keep it from starting again. Its clients reconnect.", joinPorts(s.entry.ports()))
	default:
		sh.comment("By hand: make whatever has port %s let go of it.", joinPorts(s.entry.ports()))
	}
	if s.service {
		sh.run("systemctl enable --now " + gatewayUnitName)
	} else {
		sh.comment("In another terminal, or under your supervisor:")
		sh.run(s.mmgate("run"))
	}
	sh.run(s.mmgate("doctor"))
	return sh
}

func (s switchover) back() *script {
	sh := new(script)
	sh.comment("The old workers know only the users in their files: `mmgate user export` lists any that you have added since.")
	sh.comment("Move the gateway to a spare port. Its open connections go on.")
	sh.run(s.replacePorts(s.entry.ports(), s.sparePorts) + " && " + s.mmgate("reload"))
	if len(s.entry.nginxPorts) > 0 {
		sh.comment("By hand: put nginx's stream server back, and start the old workers if you have stopped them.")
		sh.run("nginx -t && systemctl reload nginx")
	} else {
		sh.comment("By hand: start again what had port %s, and the old workers.", joinPorts(s.entry.ports()))
	}
	if len(s.closedPorts) > 0 {
		sh.run("systemctl disable --now " + closingUnitName)
	}
	units := s.workerUnits()
	if s.service {
		units = slices.Insert(units, 0, gatewayUnitName)
		sh.comment("When `mmgate top` shows no connections, or sooner if their clients may reconnect:")
	} else {
		sh.comment("Stop `mmgate run` when `mmgate top` shows no connections, or sooner if their clients may reconnect. Then:")
	}
	if len(units) > 0 {
		sh.run("systemctl disable --now " + strings.Join(units, " "))
	}
	sh.run(s.replacePorts(s.sparePorts, s.entry.ports()))
	return sh
}

func (s switchover) workerUnits() (names []string) {
	for _, port := range s.rekeyedPorts {
		names = append(names, fmt.Sprint(workerUnitName, port))
	}
	return names
}

func (s switchover) mmgate(command string) string {
	return "mmgate " + command + " -c " + shellWord(s.config)
}

// replacePorts returns the command that changes the ports of the config's listeners.
func (s switchover) replacePorts(old, with []int) string {
	command := "sed -i"
	for i := range old {
		command += fmt.Sprintf(` -e '/^addr = /s/:%d"/:%d"/'`, old[i], with[i])
	}
	return command + " " + shellWord(s.config)
}

// script is shell commands to show, indented.
type script struct{ strings.Builder }

func (s *script) run(command string) { s.WriteString("  " + command + "\n") }

func (s *script) comment(format string, args ...any) { s.run("# " + fmt.Sprintf(format, args...)) }

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
