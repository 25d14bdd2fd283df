package upgrade

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/lab"
)

const (
	batch      = 120 // the most connections that are in flight at once
	population = 3*batch + 20
	shortTurn  = 50 * time.Millisecond
	movingLine = "moving the open connections"

	awaitingHandshake = "while a handshake is awaited"
)

// A move is an upgrade in slow motion. Only one of its processes runs at a time, and the old one
// waits for an answer to each message, so a turn advances the move by one message at most.
type move struct {
	*rig
	old, successor int
	result         chan error
	earlierMoves   int
	turnLength     time.Duration
	sockets        map[*connection]string // the gateway's end, as /proc/PID/fd names it
}

// steps bring a move to each of its stages. Both processes are stopped afterwards.
var steps = []struct {
	name     string
	inFlight int // how many of the connections that the survivor holds may belong to a batch
	reach    func(*move)
}{
	{"before the successor runs", 0, func(*move) {}},
	{"before the first batch", 0, (*move).reachStart},
	{"with a batch in flight", batch, func(m *move) {
		m.reachStart()
		m.alternateUntil(func() bool { return len(m.heldBy(m.successor)) > 0 })
		before := len(m.heldBy(m.old))
		m.alternateUntil(func() bool { return len(m.heldBy(m.old)) < before })
	}},
	{"between two batches", batch, func(m *move) {
		m.reachStart()
		m.alternateUntil(func() bool { return len(m.heldBy(m.successor)) > batch })
	}},
	{awaitingHandshake, batch, (*move).reachEnd},
	{"after the last batch", batch, (*move).reachEnd},
}

func TestTheSuccessorIsKilledAtEachStep(t *testing.T) {
	killAtEachStep(t, func(m *move) (victim, survivor int) { return m.successor, m.old })
}

func TestTheOldProcessIsKilledAtEachStep(t *testing.T) {
	killAtEachStep(t, func(m *move) (victim, survivor int) { return m.old, m.successor })
}

// killAtEachStep has the survivor of one step be the old process of the next.
func killAtEachStep(t *testing.T, choose func(*move) (victim, survivor int)) {
	r := start(t, "loops = 2")
	var open []*connection
	for _, step := range steps {
		open = r.populate(open)
		var unfinished *stream
		if step.name == awaitingHandshake {
			unfinished = r.beginHandshake(direct)
		}
		m := r.beginMove(open)
		step.reach(m)
		victim, survivor := choose(m)
		own, inOld, inNew := m.heldBy(survivor), m.heldBy(m.old), m.heldBy(m.successor)
		t.Logf("killing %s: the old process holds %d connections and its successor %d", step.name, len(inOld), len(inNew))
		lab.Check(t, syscall.Kill(victim, syscall.SIGKILL))
		lab.Check(t, syscall.Kill(survivor, syscall.SIGCONT))
		if err := <-m.result; err == nil {
			t.Fatal("the upgrade reports success")
		}
		r.waitGone(victim)
		if unfinished != nil {
			unfinished.Close()
		}

		open = slices.DeleteFunc(open, func(c *connection) bool {
			err := c.check()
			ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
			// Upgrade or not, a kill gives a clean end to young and quiet connections, and to tagged
			// clients, who see a cut packet for what it is. Those in flight must be reset all the same.
			mayEnd := victim == m.old && inOld[c] && c.server != nil || c.client.path == tagged && (inOld[c] || inNew[c])
			if err != nil && !c.wasReset(err) && (!mayEnd || !ended) {
				t.Fatalf("want the stream whole or reset: %v", err)
			}
			if err == nil {
				delete(own, c)
			}
			return err != nil
		})
		if len(own) > step.inFlight {
			t.Fatalf("the survivor has lost %d of its own connections", len(own))
		}
		r.waitServing(len(open))
	}
	r.install(r.real)
	r.upgrade(len(open))
	for _, c := range open {
		lab.Check(t, c.check())
	}
}

// waitServing checks that the one process left answers commands and takes clients of every kind.
func (r *rig) waitServing(connections int) {
	r.T.Helper()
	r.Await("the admin socket", func() bool {
		conn, err := net.Dial("unix", filepath.Join(r.StateDir, "admin.sock"))
		return err == nil && conn.Close() == nil
	})
	r.waitLinks()
	r.hangUpAll(r.connectAll(plain, direct, rekeyed, tagged))
	r.WaitMetric(float64(connections), "mmgate_connections")
}

// A connection is either a quiet one with both its ends, or a client in a stalled transfer.
type connection struct {
	client, server *stream
	transferEnd    int // 0 if none is under way
}

func (c *connection) check() error {
	if c.server != nil {
		return c.client.sendTo(c.server, unit)
	}
	if end := c.transferEnd; end != 0 {
		c.transferEnd = 0
		return c.client.finish(end)
	}
	return c.client.echo(unit)
}

// wasReset takes the error of check, and reports whether each end has seen a reset.
func (c *connection) wasReset(err error) bool {
	if c.server == nil {
		return errors.Is(err, syscall.ECONNRESET)
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		return false
	}
	// One end has reported it. The other reports it now, and the first reads as ended.
	return errors.Is(errors.Join(c.client.expectEOF(), c.server.expectEOF()), syscall.ECONNRESET)
}

// populate brings the connections up to their full number, with transfers spread over the batches.
func (r *rig) populate(open []*connection) []*connection {
	const every = population / 6
	for i := len(open); i < population; i++ {
		c := new(connection)
		if i%every == 0 {
			c.client = r.connect(paths[i/every%6])
		} else {
			c.client, c.server = r.pair()
		}
		open = append(open, c)
	}
	for _, c := range open {
		if c.server == nil {
			c.transferEnd = c.client.begin(640 << 10)
			lab.Check(r.T, c.client.receiveUntil(c.client.received+32<<10))
		}
	}
	return open
}

// beginMove starts an upgrade whose successor stops before its first instruction.
func (r *rig) beginMove(open []*connection) *move {
	m := &move{rig: r, old: r.Pid(), result: make(chan error, 1), earlierMoves: strings.Count(r.Log(), movingLine)}
	m.findSockets(open)
	// A gateway upgrades to the name under which it was started, so that name has to stay the link's.
	r.installScript(fmt.Sprintf("[ $1 = check ] && exit\nkill -STOP $$\nln -sf %s $0\nexec $0 \"$@\"", r.real))
	go func() {
		_, err := r.tryUpgrade()
		m.result <- err
	}()
	r.Await("the successor to stop itself", func() bool {
		m.successor = r.Pid()
		return m.successor != m.old && stopped(m.successor)
	})
	m.stop(m.old)
	return m
}

func (m *move) findSockets(open []*connection) {
	inodes := map[string]string{}
	for _, table := range []string{"tcp", "tcp6"} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", m.old, table))
		lab.Check(m.T, err)
		for line := range strings.Lines(string(text)) {
			const local, remote, state, inode, established = 1, 2, 3, 9, "01"
			if f := strings.Fields(line); f[state] == established {
				inodes[f[local][len(f[local])-4:]+f[remote][len(f[remote])-4:]] = f[inode]
			}
		}
	}
	m.sockets = map[*connection]string{}
	for _, c := range open {
		ports := fmt.Sprintf("%04X%04X", c.client.path.port, c.client.LocalAddr().(*net.TCPAddr).Port)
		m.sockets[c] = "socket:[" + inodes[ports] + "]"
	}
	if held := len(m.heldBy(m.old)); held != len(open) {
		m.T.Fatalf("the gateway holds %d of %d connections", held, len(open))
	}
}

// heldBy returns the connections whose client's socket a process has open.
func (m *move) heldBy(pid int) map[*connection]bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, err := os.ReadDir(dir)
	lab.Check(m.T, err)
	targets := map[string]bool{}
	for _, entry := range entries {
		target, _ := os.Readlink(dir + entry.Name()) // it may just have been closed
		targets[target] = true
	}
	held := map[*connection]bool{}
	for c, socket := range m.sockets {
		if targets[socket] {
			held[c] = true
		}
	}
	return held
}

func (m *move) reachStart() {
	m.turnLength = 10 * shortTurn // a start is much more work than a batch
	m.alternateUntil(func() bool { return strings.Count(m.Log(), movingLine) > m.earlierMoves })
	m.turnLength = shortTurn
}

func (m *move) reachEnd() {
	m.reachStart()
	m.alternateUntil(func() bool { return len(m.heldBy(m.successor)) == population })
	m.turn(m.old)
}

// alternateUntil gives the processes turns, and asks after each whether to go on.
func (m *move) alternateUntil(reached func() bool) {
	m.T.Helper()
	for deadline := time.Now().Add(lab.Patience); time.Now().Before(deadline); {
		for _, pid := range []int{m.successor, m.old} {
			m.turn(pid)
			if reached() {
				return
			}
		}
	}
	m.T.Fatal("the move did not reach this step")
}

func (m *move) turn(pid int) {
	lab.Check(m.T, syscall.Kill(pid, syscall.SIGCONT))
	time.Sleep(m.turnLength)
	m.stop(pid)
}

func (m *move) stop(pid int) {
	lab.Check(m.T, syscall.Kill(pid, syscall.SIGSTOP))
	lab.Eventually(m.T, fmt.Sprint("process ", pid, " to stop"), func() bool { return stopped(pid) })
}

// stopped reports whether every thread of a process has stopped.
func stopped(pid int) bool {
	dir := fmt.Sprintf("/proc/%d/task", pid)
	threads, err := os.ReadDir(dir)
	return err == nil && !slices.ContainsFunc(threads, func(thread os.DirEntry) bool {
		stat, err := os.ReadFile(filepath.Join(dir, thread.Name(), "stat"))
		return err != nil || !strings.Contains(string(stat), ") T ")
	})
}
