package model

import (
	"fmt"
	"net"
	"path/filepath"
	"time"

	"pgregory.net/rapid"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

func (m *machine) reload(*rapid.T) { m.Cmd("reload") }

// upgrade has both moved and new clients talk to the successor alone.
func (m *machine) upgrade(t *rapid.T) {
	m.Cmd("upgrade")
	lab.Eventually(m.T, "the old process to end", func() bool { return len(m.Pids()) == 1 })
	m.connectAll(t)
	m.talk(t)
	m.hangUp(t)
}

func (m *machine) stop(t *rapid.T) {
	m.hangUp(t)
	if code := m.Stop(); code != 0 {
		m.T.Fatalf("the gateway stopped with status %d", code)
	}
	for _, a := range m.model {
		a.saved = a.billed
	}
}

func (m *machine) restart(t *rapid.T) {
	m.stop(t)
	m.Start()
}

// kill may cost each name the bytes that were not known to be saved, and nothing else.
func (m *machine) kill(t *rapid.T) {
	m.Kill()
	m.hangUp(t)
	m.Start()
	m.freeDisk() // on a full disk, the history may lag
	bills := m.readHistory()
	for _, name := range allNames {
		a := m.model[name]
		if bills[name] < a.saved || bills[name] > a.billed {
			m.T.Fatalf("%s is billed %d bytes, of %d that moved and %d that were saved", name, bills[name], a.billed, a.saved)
		}
		// The lost bytes are the latest. Those from before the quota was last set had already ceased to count.
		a.used -= min(a.billed-bills[name], a.moved)
		a.billed, a.saved, a.moved = bills[name], bills[name], 0
	}
}

// cancel hangs up on requests, as a bot that times out or an operator's Ctrl-C does.
func (m *machine) cancel(t *rapid.T) {
	const halfAFile = "name,quota\nann,0\n"
	requests := []string{
		"GET /v1/usage?by=day,user,worker HTTP/1.1\r\nHost: mmgate\r\n\r\n",
		"GET /v1/export HTTP/1.1\r\nHost: mmgate\r\n\r\n",
		fmt.Sprintf("POST /v1/import?overwrite=true HTTP/1.1\r\nHost: mmgate\r\nContent-Length: %d\r\n\r\n%s", 2*len(halfAFile), halfAFile),
	}
	after := time.Duration(rapid.IntRange(0, 300).Draw(t, "microseconds")) * time.Microsecond
	for range 5 {
		for _, request := range requests {
			conn, err := net.Dial("unix", filepath.Join(m.StateDir, "admin.sock"))
			lab.Check(m.T, err)
			_, err = conn.Write([]byte(request))
			lab.Check(m.T, err)
			time.Sleep(after)
			conn.Close()
		}
	}
}

// exportAndImport moves the users to an empty gateway, and also imports them where they came from.
func (m *machine) exportAndImport(t *rapid.T) {
	m.freeDisk()
	file := filepath.Join(m.Dir, "users."+rapid.SampledFrom([]string{"csv", "json"}).Draw(t, "format"))
	m.Cmd("user", "export", file)
	want := m.Cmd("user", "export")
	other := m.Another(m.Client, testbed.Config{}.String())
	other.Cmd("user", "import", file)
	if got := other.Cmd("user", "export"); got != want {
		m.T.Fatalf("exported\n%s\nand the gateway that imported them has\n%s", want, got)
	}
	lab.WantText(m.T, m.Cmd("user", "import", "--overwrite", file), "0 added, 0 updated")
}

// backUpAndRestore takes the backup while clients are connected. The checks that follow show that nothing has changed.
func (m *machine) backUpAndRestore(t *rapid.T) {
	m.freeDisk()
	file := filepath.Join(m.Dir, "backup.db")
	m.Cmd("backup", file)
	m.stop(t)
	m.Cmd("restore", file)
	m.Start()
	m.readBills(t)
}
