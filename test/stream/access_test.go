package stream

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

func TestTheMostSpecificAccessRuleWins(t *testing.T) {
	r := newRig(t)
	file := lab.WriteFile(t, lab.Dir(t), "subnets", "\ufeff# office\r\n\r\n203.0.113.70\r\n2001:db8:7:1::/64 # and its IPv6\r\n")
	r.startBanner(`allow = ["203.0.113.0/25"]
deny = ["203.0.113.64/26"]
allow_file = "` + file + `"`)
	for from, served := range map[string]bool{"203.0.113.1": true, "203.0.113.65": false, "203.0.113.70": true, "203.0.113.200": false} {
		want(t, from+" is served", r.served(from, front4), served)
	}
	want(t, "the listed /64 is served", r.served("2001:db8:7:1::9", front6), true)
	want(t, "another /64 is served", r.served("2001:db8:7:2::9", front6), false)
	r.WaitRefused(3, "denied")
	r.WaitMetric(3, "mmgate_backend_accepted_total")
}

func TestABadSubnetsFileStopsTheStart(t *testing.T) {
	r := newRig(t)
	dir := lab.Dir(t)
	for path, where := range map[string]string{
		filepath.Join(dir, "missing"):                                "missing",
		lab.WriteFile(t, dir, "empty", "# nobody\n"):                 "empty",
		lab.WriteFile(t, dir, "typo", "10.0.0.0/8\n10.0.0.300/32\n"): "typo:2",
		dir: dir,
	} {
		gw := r.Another(r.Edge, tcpConfig(`allow_file = "`+path+`"`, onePort))
		want(t, "exit status", gw.Launch().Wait(), 1)
		want(t, where+" is named in "+gw.Log(), strings.Contains(gw.Log(), where), true)
	}
}

func TestConnectionsAreLimitedByAddress(t *testing.T) {
	r := newRig(t)
	r.startBanner("max_conns_per_ip = 2")
	_, first := r.hold("203.0.113.1")
	r.hold("203.0.113.1")
	want(t, "a third connection is served", r.served("203.0.113.1", front4), false)
	want(t, "a neighbour is served", r.served("203.0.113.2", front4), true)
	r.hold("2001:db8:7:1::1")
	r.hold("2001:db8:7:1::2")
	want(t, "a third address of one /64 is served", r.served("2001:db8:7:1::3", front6), false)
	r.WaitRefused(2, "address_connections")
	first.Close()
	lab.Eventually(t, "the freed place", func() bool { return r.served("203.0.113.1", front4) })
}

func TestNewConnectionsAreLimitedByAddress(t *testing.T) {
	const rate = 2
	r := newRig(t)
	r.startBanner("max_rate_per_ip = 2")
	served, began := 0, time.Now()
	lab.Eventually(t, "a refusal", func() bool {
		for range 10 {
			if !r.served("203.0.113.1", front4) {
				return true
			}
			served++
		}
		return false
	})
	if most := rate + rate*time.Since(began).Seconds(); served < rate || float64(served) > most {
		t.Errorf("%d were served before the first refusal, want %d to %.1f", served, rate, most)
	}
	r.WaitRefused(1, "address_rate")
	want(t, "a neighbour is served", r.served("203.0.113.2", front4), true)
	lab.Eventually(t, "a new allowance", func() bool { return r.served("203.0.113.1", front4) })
}

func TestBytesAreLimitedInEachDirection(t *testing.T) {
	for _, key := range []string{"rate_up", "rate_down"} {
		t.Run(key, func(t *testing.T) {
			r := newRig(t)
			r.startBanner(key + " = 400_000")
			_, conn := r.hold("")
			began := time.Now()
			lab.Check(t, fake.RoundTrip(conn, make([]byte, 500_000))) // a quarter of a second's worth is saved up
			if took := time.Since(began); took < 900*time.Millisecond {
				t.Errorf("took %v, want a second", took)
			}
		})
	}
}

type accessLine struct {
	Listener, Client, To, Backend, SNI, Outcome string

	Up   int `json:"bytes_up"`
	Down int `json:"bytes_down"`
}

// waitAccess returns line n of an access log, from 1.
func waitAccess(t *testing.T, path string, n int) (line accessLine) {
	t.Helper()
	var lines []string
	lab.Eventually(t, "a line in the access log", func() bool {
		text, _ := os.ReadFile(path) // it may not be there yet
		lines = strings.Split(string(text), "\n")
		return len(lines) > n
	})
	lab.Check(t, json.Unmarshal([]byte(lines[n-1]), &line))
	return line
}

func TestTheAccessLogHasALineForEachConnectionAndFollowsARotation(t *testing.T) {
	r := newRig(t)
	fake.NewEcho(t, r.Edge.Listen("127.0.0.1:8000"))
	r.start(`access_log = "access.log"
deny = ["203.0.113.66"]
sni = { "*" = "main" }`, "backends = [\"127.0.0.1:8000\"]\n[log]\nformat = \"json\"")
	path := filepath.Join(r.Dir, "access.log")

	const name = "a\"\n\x1b[2j.example"
	conn, hello := r.Client.DialFrom("203.0.113.5:5000", front4), helloFor(t, name)
	lab.Check(t, fake.RoundTrip(conn, hello))
	lab.Check(t, fake.RoundTrip(conn, make([]byte, 1<<20)))
	lab.Check(t, conn.CloseWrite())
	_, err := io.ReadAll(conn)
	lab.Check(t, err)
	size := len(hello) + 1<<20
	want(t, "line", waitAccess(t, path, 1), accessLine{":443", "203.0.113.5:5000", "main", "127.0.0.1:8000", name, "ok", size, size})

	lab.Check(t, os.Rename(path, path+".1"))
	r.Signal(syscall.SIGHUP)
	r.WaitMetric(1, "mmgate_reloads_total", `result="ok"`)
	r.served("203.0.113.66:5001", front4)
	want(t, "line", waitAccess(t, path, 1), accessLine{Listener: ":443", Client: "203.0.113.66:5001", Outcome: "denied"})
}
