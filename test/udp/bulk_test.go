package udp_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/lab"
)

// burst returns numbered datagrams of one size, and a shorter one.
func burst(round, size int) (datagrams []string) {
	for i := range 12 {
		datagrams = append(datagrams, fmt.Sprintf("%*s", size, fmt.Sprint(round, ".", i)))
	}
	return append(datagrams, "the end")
}

func (s socket) setSegmentSize(size int) {
	raw, err := s.SyscallConn()
	lab.Check(s.T, err)
	lab.Check(s.T, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, size) }))
	lab.Check(s.T, err)
}

// sendBurst puts header before each datagram, and writes them in one call if segmented is set.
func (s socket) sendBurst(to, header string, datagrams []string, segmented bool) {
	if !segmented {
		for _, datagram := range datagrams {
			s.send(to, header+datagram)
		}
		return
	}
	s.setSegmentSize(len(header) + len(datagrams[0]))
	s.send(to, header+strings.Join(datagrams, header))
	s.setSegmentSize(0)
}

func (s socket) wantBurst(header string, datagrams []string) (from string) {
	s.T.Helper()
	for _, datagram := range datagrams {
		from = s.want(header + datagram)
	}
	return from
}

func TestBurstsKeepBoundariesAndOrder(t *testing.T) {
	t.Parallel()
	const narrowPath = `
		ip route add ` + lab.Client4 + ` dev $(ip -o route get ` + lab.Client4 + ` | cut -d' ' -f3) mtu 1280
		ip route add ` + lab.Client6 + ` dev $(ip -o route get ` + lab.Client4 + ` | cut -d' ' -f3) mtu 1280`
	for _, c := range []struct{ name, from, to, up, down, setup string }{
		{name: "PROXY v2", from: lab.Client4 + ":0", to: public4, up: v2(alice)},
		{name: "Spectrum", from: "[" + lab.Client6 + "]:0", to: public6, up: spectrum(carol), down: spectrum(carol)},
		{name: "low MTU", from: lab.Client4 + ":0", to: public4, up: spectrum(alice), down: spectrum(alice), setup: narrowPath},
		{name: "low MTU on IPv6", from: "[" + lab.Client6 + "]:0", to: public6, up: v2(carol), setup: narrowPath},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newRig(t)
			s.Edge.Sh(c.setup)
			s.start(trusted, oneEach)
			sender, total := s.socket(s.Client, c.from), 0
			for round := range 40 {
				datagrams, segmented := burst(round, []int{1350, 1000}[round%2]), round%4 < 2
				sender.sendBurst(c.to, c.up, datagrams, segmented)
				peer := s.backend.wantBurst("", datagrams)
				s.backend.sendBurst(peer, "", datagrams, segmented)
				sender.wantBurst(c.down, datagrams)
				total += len(strings.Join(datagrams, ""))
			}
			s.WaitMetric(float64(total), "mmgate_listener_bytes_total", `direction="up"`)
			s.WaitMetric(float64(total), "mmgate_listener_bytes_total", `direction="down"`)
			s.WaitMetric(0, "mmgate_udp_lost_total")
		})
	}
}

// The last release knows nothing of coalesced datagrams, so none may wait in a socket that it inherits.
func TestBurstsPassToTheLastReleaseAndBack(t *testing.T) {
	s := newRig(t)
	s.Configure(config(trusted, oneEach))
	current, link := s.Binary, filepath.Join(s.Dir, "mmgate")
	s.UseEarlier()
	earlier := s.Binary
	install := func(binary string) {
		lab.Check(t, os.Symlink(binary, link+".new"))
		lab.Check(t, os.Rename(link+".new", link))
	}
	install(current)
	s.Binary = link
	s.Start()

	sender, round := s.sender(), 0
	upload := func() {
		round++
		sender.sendBurst(public4, v2(alice), burst(round, 1200), true)
		s.backend.wantBurst("", burst(round, 1200))
	}
	bothWays := func() {
		for range 3 {
			upload()
			s.backend.sendBurst(alice, "", burst(round, 1200), true)
			sender.wantBurst("", burst(round, 1200))
		}
	}
	bothWays()
	for _, binary := range []string{earlier, current} {
		install(binary)
		command := exec.Command(current, "upgrade")
		command.Dir = s.Dir
		upgrade := s.Edge.SpawnCmd(command)
		for upgrade.Running() {
			upload()
		}
		if code := upgrade.Wait(); code != 0 {
			t.Fatalf("upgrade to %s: exit %d", binary, code)
		}
		lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(s.Pids()) })
		bothWays()
	}
}
