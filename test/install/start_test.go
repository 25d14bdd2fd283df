package install

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// newServer has the files of "make install", but neither the service's user nor its folders.
func newServer(t *testing.T) *system {
	t.Parallel()
	b := newSystem(t)
	b.withInternet(t)
	b.sh(fmt.Sprintf(`install %q /usr/bin/mmgate; cd %q/scripts/systemd; umask 022
		cp mmgate.service /usr/lib/systemd/system; cp sysusers.conf /usr/lib/sysusers.d/mmgate.conf; cp tmpfiles.conf /usr/lib/tmpfiles.d/mmgate.conf
		echo '%s %s www.google.com' >/run/hosts; mount -n --bind /run/hosts /etc/hosts`, lab.Binary(t), lab.Root(t), siteAddr, mt.Domain))
	return b
}

// A terminal is a command on a pseudo-terminal.
type terminal struct {
	*lab.Process
	t      *testing.T
	master *os.File
	screen string // the file that has all its output
	seen   int
}

func (b *system) inTerminal(command string) *terminal {
	t := b.t
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	lab.Check(t, err)
	term := &terminal{t: t, master: os.NewFile(uintptr(fd), "ptmx"), screen: lab.Dir(t) + "/screen"}
	lab.Check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	lab.Check(t, err)
	// Reading the master fails while nobody has the other side open.
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	lab.Check(t, err)
	screen, err := os.Create(term.screen)
	lab.Check(t, err)
	go func() { _, _ = io.Copy(screen, term.master) }() // ends when the master is closed
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the screen:\n%s", read(t, term.screen))
		}
		term.master.Close()
		slave.Close()
		screen.Close()
	})
	term.Process = b.Edge.Spawn("nsenter", b.args(fmt.Sprintf(`exec <>%s >&0 2>&0; set +e; %s; echo "exit $?."`, slave.Name(), command))...)
	return term
}

// expect waits for text, and returns what has come since the last call.
func (term *terminal) expect(text string) (output string) {
	term.t.Helper()
	lab.Eventually(term.t, fmt.Sprintf("%q on the screen", text), func() bool {
		output = read(term.t, term.screen)[term.seen:]
		return strings.Contains(output, text) || strings.Contains(output, "\nexit ") && strings.HasSuffix(output, ".\r\n")
	})
	if !strings.Contains(output, text) {
		term.t.Fatalf("the command ended without %q", text)
	}
	term.seen += len(output)
	return output
}

func (term *terminal) answer(prompt, keys string) string {
	term.t.Helper()
	output := term.expect(prompt)
	_, err := term.master.WriteString(keys)
	lab.Check(term.t, err)
	return output
}

const qrCode = "▀"

func TestStartAsksOnATerminalAndASecondRunHarmsNothing(t *testing.T) {
	b := newServer(t)
	term := b.inTerminal("mmgate init --start")
	term.answer("Workers [none]: ", "\n")
	term.answer("Domain [", mt.Domain+"\n")
	term.answer("Site [none]: ", "/var/nowhere\n")
	lab.WantText(t, term.answer("Workers [none]: ", "none\n"), "/var/nowhere", "Answer again")
	term.answer("Domain [", " "+mt.Domain+" \n")
	term.answer("Site [none]: ", "\n")
	screen := term.expect("exit 0.")
	lab.WantText(t, screen, "Failures: 0", qrCode)
	conn := b.open(t, screen)
	b.checkOwners()

	state := func() string {
		return b.sh("test -e /run/enabled; cat /etc/mmgate/mmgate.toml") + fmt.Sprint(b.gateways())
	}
	before := state()
	lab.WantText(t, before, `domain = "`+mt.Domain+`"`)
	lab.WantText(t, b.inTerminal("mmgate init --start").expect("exit 0."), "Keeping", linkPattern.FindString(screen))
	lab.WantText(t, b.sh("mmgate init --start --domain other.example"), "were not applied")
	if after := state(); after != before {
		t.Errorf("the config and the process were\n%s\nand are\n%s", before, after)
	}
	lab.Check(t, conn.Echo(1000))
}

func TestStartAsksForWorkersAndAFreePort(t *testing.T) {
	b := newServer(t)
	b.placeWorkerFile()
	b.Edge.Listen(":443")
	term := b.inTerminal("mmgate init --start")
	term.answer("Workers [none]: ", "/var/opt/proxy/config*.py\n")
	term.answer("Port [8443]: ", "\n")
	conn := b.open(t, term.expect("exit 0."))
	if got := b.worker.Visits.Last(t).Peer; got != conn.LocalAddr().String() {
		t.Errorf("the worker saw %s, not %s", got, conn.LocalAddr())
	}
}

func TestStartSaysWhatToDo(t *testing.T) {
	b := newServer(t)
	fails := func(script string, parts ...string) {
		t.Helper()
		result := b.try(script)
		if result.Code != 1 {
			t.Errorf("%s: exit %d", script, result.Code)
		}
		lab.WantText(t, result.Output(), parts...)
	}
	fails(asNobody+"mmgate init --start", "sudo")
	fails("rmdir /run/systemd/system; mmgate init --start", "systemd does not run", "`mmgate run`")
	fails("mkdir /run/systemd/system; mv /usr/lib/sysusers.d/mmgate.conf /run; mmgate init --start", "`make install`")
	b.sh("mv /run/mmgate.conf /usr/lib/sysusers.d")
	term := b.inTerminal("mmgate init --start")
	term.answer("Workers [none]: ", "\x04") // Ctrl-D
	lab.WantText(t, term.expect("exit 1."), "no config was written")
	b.sh("test ! -e /etc/mmgate/mmgate.toml")

	// With no terminal it asks nothing, though the port is taken.
	holder := b.Edge.Listen(":443")
	fails("mmgate init --start", "Wrote /etc/mmgate/mmgate.toml", "FAIL", "443", "journalctl")
	lab.WantText(t, b.sh("test ! -e /run/enabled; tail -n 1 /run/systemctl.log"), "stop mmgate")

	// A failure of doctor's keeps neither the service nor the link from the operator.
	holder.Close()
	b.DC.Close()
	fails("mmgate init --start", "FAIL", "tg://proxy", "the service runs, but")
	b.sh("test -e /run/enabled")
}

func TestStartWithFlagsAsksNothing(t *testing.T) {
	b := newServer(t)
	screen := b.inTerminal("mmgate init --start --domain " + mt.Domain + " --user=-anna").expect("exit 0.")
	lab.WantText(t, screen, `"-anna"`, qrCode)
	b.open(t, screen)
}

func TestStartServesTheSiteThatItIsToldOf(t *testing.T) {
	b := newServer(t)
	b.sh("mkdir -m 755 /var/opt/pages; echo hello >/var/opt/pages/index.html; chmod 644 /var/opt/pages/index.html")
	term := b.inTerminal("mmgate init --start")
	term.answer("Workers [none]: ", "\n")
	term.answer("Domain [", mt.Domain+"\n")
	term.answer("Site [none]: ", "/var/opt/pages\n")
	term.expect("Waiting up to a minute for the certificate") // no name resolves here, so none comes
	lab.WantText(t, b.sh("cat /etc/mmgate/mmgate.toml"), `root = "/var/opt/pages"`, `acme = ["`+mt.Domain+`"]`)
	b.stop()
	term.expect("exit 1.")
}
