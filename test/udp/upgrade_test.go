package udp_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
)

func TestUpgradeCarriesFlowsOn(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"transparent", "gateway"} {
		t.Run(source, func(t *testing.T) {
			s := newRig(t)
			backends := []socket{s.backend, s.socket(s.Edge, "127.0.0.1:9001")}
			text := config(trusted+"\nidle_timeout = \"1h\"", twoBackends+fmt.Sprintf("source = %q", source))
			s.Configure(text)
			if source == "gateway" {
				s.Wrap = []string{lab.Need(t, "setpriv"), "--bounding-set", "-all", "--inh-caps", "-all"}
			}
			s.Start()

			// Only the last sender repeats its header. The third flow has had to leave its client's port.
			headers := []string{v1(alice), v2(bob), v2To(alice, "192.0.2.2:53"), spectrum("203.0.113.9:4000")}
			senders, peers := make([]socket, len(headers)), make([]string, len(headers))
			for i, header := range headers {
				senders[i] = s.sender()
				peers[i] = senders[i].through(public4, header, "first", backends[i%2])
			}
			clear(headers[:3])
			round := func(payload string) {
				for i, sender := range senders {
					if peer := sender.through(public4, headers[i], payload, backends[i%2]); peer != peers[i] {
						t.Fatalf("the backend saw %s, and now sees %s", peers[i], peer)
					}
				}
			}

			for _, loops := range []string{"loops = 3", "loops = 1"} {
				s.Configure(strings.Replace(text, "loops = 2", loops, 1))
				command := exec.Command(s.Binary, "upgrade")
				command.Dir = s.Dir
				upgrade := s.Edge.SpawnCmd(command)
				for n := 0; upgrade.Running(); n++ { // not one datagram may be lost meanwhile
					round(fmt.Sprint(n))
				}
				if code := upgrade.Wait(); code != 0 {
					t.Fatalf("upgrade: exit %d", code)
				}
				lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(s.Pids()) })
				s.backend.send(peers[0], "unasked")
				senders[0].wantFrom(public4, "unasked")
				round("after")
				s.WaitMetric(2, "mmgate_backend_connections", `backend="127.0.0.1:9001"`)
			}
		})
	}
}

func TestFailedUpgradeKeepsFlows(t *testing.T) {
	s := newRig(t)
	s.start(trusted, oneEach)
	sender := s.sender()
	sender.as(alice, v1(alice), "before", s.backend)
	s.Configure(config(trusted, oneEach) + "[[listen]]\naddr = \":9000\"\nprotocol = \"udp\"\nto = \"q\"\n[pool.q]\nbackends = [\"127.0.0.1:9\"]")
	result := s.Try("upgrade")
	if result.Code != 1 || !strings.Contains(result.Stderr, "address already in use") {
		t.Fatalf("upgrade: exit %d\n%s", result.Code, result.Output())
	}
	sender.as(alice, "", "after", s.backend)
}
