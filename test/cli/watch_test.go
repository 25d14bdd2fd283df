package cli

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

func TestDrainKeepsClientsAndSendsNoNewOnes(t *testing.T) {
	o := running(t, "")
	o.add("alice", "")
	c := o.Connect(testbed.Rekeyed, "alice")
	matches(t, o.run("backend drain 127.0.0.1:8090"), `^rekeyed 127.0.0.1:8090 draining 1 1 `)
	o.fails(1, "backend drain 127.0.0.1:8090 --wait 10ms", "still in use")
	o.WantRefused(testbed.Rekeyed, "", "alice", "no_backend")
	lab.Check(t, c.Echo(100))
	c.Close()
	matches(t, o.run("backend drain 127.0.0.1:8090 --wait 1m"), ` drained 0 `)

	o.fails(1, "backend resume 127.0.0.1:8090 --pool workers", "backend ls")
	o.run("backend resume 127.0.0.1:8090")
	o.Connect(testbed.Rekeyed, "alice")
	matches(t, o.run("backend ls"), `^rekeyed 127.0.0.1:8090 up 1 2 `, `^workers 127.0.0.1:8083 up 0 0 `)
}

func TestStatsAgreeWithTheClients(t *testing.T) {
	o := running(t, "")
	o.add("alice", "")
	o.add("bob", "")
	alice, bob := o.Connect(testbed.Direct, "alice"), o.Connect(testbed.Rekeyed, "bob")
	lab.Check(t, alice.Upload(20_000))
	lab.Check(t, bob.Download(2_000_000))
	a := fmt.Sprintf("%d,%d,%d,1\n", alice.WireReceived.Load(), alice.WireSent.Load(), testbed.WireBytes(alice))
	b := fmt.Sprintf("%d,%d,%d,1\n", bob.WireReceived.Load(), bob.WireSent.Load(), testbed.WireBytes(bob))
	const header = "group,name,bytes_down,bytes_up,bytes_total,connections\n"
	for flags, want := range map[string]string{
		"":                 header + "user,bob," + b + "user,alice," + a,
		"--workers":        header + "worker,127.0.0.1:8090," + b + "worker,telegram," + a,
		"--top 1 -p all":   header + "user,bob," + b,
		"--user alice":     header + "user,alice," + a,
		"--period 2001-02": header + "user,alice,0,0,0,0\nuser,bob,0,0,0,0\n",
	} {
		lab.EventuallyEqual(t, "stats "+flags, want, func() string { return o.run("stats --csv " + flags) })
	}
	matches(t, o.run("stats --days"), `2 connections$`, `^bob 2.0\d MB .* 9\d\.\d% 1$`, `^DAY `)
	matches(t, o.run("stats --json"), fmt.Sprintf(`"total_octets": %d,`, testbed.WireBytes(alice)+testbed.WireBytes(bob)))
	matches(t, o.run("stats --csv --days"), `\Agroup,.*\n(day,[\d,-]+\n)+\z`)
	o.fails(2, "stats --period 1405-10", "Jalali")
	o.fails(1, "stats --user alcie", "alcie")
	o.fails(2, "stats --period fortnight", "last-month")
	o.fails(1, "stats --fleet", "fleet.redis")
}

func TestTopInAPipeShowsTrafficAndOutlivesARestart(t *testing.T) {
	o := running(t, "")
	o.add("alice", "")
	c := o.Connect(testbed.Rekeyed, "alice")
	matches(t, o.run("top -n 2 -i 100ms"), `\Atime conns users .*\n(\d\d:\d\d:\d\d 1 1 [0-9., ]+\n){2}\z`)
	matches(t, o.run("top -n 1 -i 100ms --json"), `"name":"127.0.0.1:8090","connections":1,`, `"busiest":\[\{"name":"alice"`)

	top := o.Edge.Mmgate("top", "-i", "100ms", "-c", filepath.Join(o.Dir, "mmgate.toml"))
	top.Await("a line with traffic", func() bool {
		lab.Check(t, c.Download(100_000))
		return has(top.Log(), `:\d\d 1 1 [1-9]`)
	})
	o.Kill()
	top.WaitLog("not running")
	o.Start()
	top.Await("a line from the new process", func() bool { return has(top.Log(), `not running.*\n\S+ 0 0 0 0 `) })
}

// A terminal is a tmux window that runs mmgate.
type terminal struct {
	o      operator
	socket string
}

func (o operator) inTerminal(columns, lines int, args string) terminal {
	term := terminal{o, filepath.Join(lab.Dir(o.t), "tmux")}
	server := o.Edge.SpawnCmd(exec.Command(lab.Need(o.t, "tmux"), "-D", "-u", "-f", "/dev/null", "-S", term.socket))
	server.Await("tmux", func() bool { return o.Edge.Run("tmux", "-N", "-S", term.socket, "start-server").Code == 0 })
	term.tmux("new-session", "-d", "-x", fmt.Sprint(columns), "-y", fmt.Sprint(lines), "-c", o.Dir,
		"sh", "-c", `"$0" `+args+`; echo "exit $?"; read -r _`, o.Binary)
	return term
}

func (term terminal) tmux(args ...string) string {
	term.o.t.Helper()
	result := term.o.Edge.Run("tmux", append([]string{"-u", "-S", term.socket}, args...)...)
	if result.Code != 0 {
		term.o.t.Fatalf("tmux %q: %s", args, result.Output())
	}
	return result.Stdout
}

// waitFor waits until the screen has all the patterns.
func (term terminal) waitFor(patterns ...string) {
	term.o.t.Helper()
	lab.EventuallyEqual(term.o.t, fmt.Sprintf("a screen with %q", patterns), "", func() string {
		screen := term.tmux("capture-pane", "-p")
		for _, pattern := range patterns {
			if !has(screen, pattern) {
				return screen
			}
		}
		return ""
	})
}

func TestTopOnATerminalOfEightyColumns(t *testing.T) {
	o := running(t, "")
	for _, name := range []string{"alice", testbed.HostileNames[2], testbed.HostileNames[3]} {
		o.add(name, "")
		o.Connect(testbed.Rekeyed, name)
	}
	term := o.inTerminal(80, 24, "top -i 200ms")
	term.waitFor(`^TIME CONNS USERS DOWN UP Mbit/s CPU Mb/1% CORES WORKER .* Mb/s$`, `^\d\d:\d\d:\d\d 3 3 `,
		`127.0.0.1:8090 3 `, ` alice 1 `, ` two\\nlines 1 `, ` \\x1b\[2J`, `^q quit`)
	if title := term.tmux("display-message", "-p", "#{pane_title}"); strings.Contains(title, "owned") {
		t.Error("a name set the terminal's title")
	}
	term.tmux("send-keys", "p")
	term.waitFor("paused")
	term.tmux("send-keys", "q")
	term.waitFor(`^exit 0`)
}

func TestLinkOnATerminalHasItsQRCode(t *testing.T) {
	o := running(t, "")
	o.add("alice", "")
	o.inTerminal(80, 50, "user link alice").waitFor(`█▀▀▀▀▀█`, `^tg://proxy`, `^exit 0`)
}
