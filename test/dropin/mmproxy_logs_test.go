package dropin

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

type logLine map[string]any

// logLines returns the whole lines so far, which must all be JSON in go-mmproxy's shape.
func (r *rig) logLines() (lines []logLine) {
	r.T.Helper()
	log := r.proxy.Log()
	for text := range strings.Lines(log[:strings.LastIndexByte(log, '\n')+1]) {
		var line logLine
		err := json.Unmarshal([]byte(text), &line)
		if _, timed := line["ts"].(float64); err != nil || !timed || line["level"] == nil || line["msg"] == nil {
			r.T.Fatalf("not a line with level, ts and msg: %s", text)
		}
		lines = append(lines, line)
	}
	return lines
}

// notOurs matches the messages of go-mmproxy that we leave out.
var notOurs = regexp.MustCompile(`^(allowed subnet|successfully set NoDelay .*)$`)

// covers reports whether l says all that other does. An error's words, and which
// socket took a client, are each program's own.
func (l logLine) covers(other logLine) bool {
	for field, value := range other {
		switch field {
		case "stacktrace":
		case "ts", "caller", "error", "listenerNum":
			if l[field] == nil {
				return false
			}
		default:
			if fmt.Sprint(l[field]) != fmt.Sprint(value) {
				return false
			}
		}
	}
	return true
}

// logTraffic connects one client for each possible outcome, from fixed ports.
var logTraffic = map[string]func(*rig){
	"tcp": func(r *rig) {
		r.backend("four", "127.0.0.1:9004")
		r.want(r.ask("203.0.113.65:5001", edge4, v1(visitor4, edge4)), "four "+visitor4)
		r.want(r.ask("203.0.113.65:5002", edge4, "this is no PROXY header\r\n"), closed)
		r.want(r.ask("203.0.113.65:5003", edge4, v1(visitor6, edge6)), closed)
		r.want(r.ask("203.0.113.1:5004", edge4, v1(visitor4, edge4)), closed)
	},
	"udp": func(r *rig) {
		fake.NewUDPEcho(r.T, r.Edge.ListenUDP("127.0.0.1:9004"))
		good := header(2, "udp", visitor4, edge4) + "hello"
		for from, datagram := range map[string]string{"203.0.113.1:5004": good, "203.0.113.65:5002": "this is no PROXY header"} {
			_, err := r.Client.ListenUDP(from).WriteToUDPAddrPort([]byte(datagram), netip.MustParseAddrPort(edge4))
			lab.Check(r.T, err)
		}
		conn, err := r.Client.TryDial("udp", "203.0.113.65:5001", edge4)
		lab.Check(r.T, err)
		defer conn.Close()
		r.want(r.exchange(conn, good), "hello")
	},
}

func TestLogsSayWhatGoMMProxySays(t *testing.T) {
	t.Parallel()
	subnets := lab.WriteFile(t, lab.Dir(t), "subnets.txt", "203.0.113.64/26\n")
	const (
		stranger  = "connection origin not in allowed subnets"
		badHeader = "failed to parse PROXY header"
		noTarget  = "failed to establish upstream connection"
	)
	for _, c := range []struct {
		protocol, verbosity string
		messages            []string
	}{
		{"tcp", "0", []string{"listening"}},
		{"tcp", "1", []string{stranger, badHeader, noTarget}},
		{"tcp", "2", []string{stranger, badHeader, noTarget, "new connection", "successfully parsed PROXY header",
			"successfully established upstream connection", "connection closing"}},
		{"udp", "2", []string{"packet origin not in allowed subnets", badHeader, "new connection"}},
	} {
		t.Run(c.protocol+c.verbosity, func(t *testing.T) {
			t.Parallel()
			run := func(program string) *rig {
				r := newRig(t)
				r.Edge.Sh(classicRouting)
				r.startMMProxy(program, slices.Concat(targets, []string{"-p", c.protocol, "-v", c.verbosity, "-allowed-subnets", subnets})...)
				logTraffic[c.protocol](r)
				for _, message := range c.messages {
					r.proxy.WaitLog(`"msg":"` + message + `"`)
				}
				return r
			}
			theirs, ours := run(lab.Need(t, "go-mmproxy")), run(lab.Binary(t))
			ours.want(fmt.Sprint(ours.proxy.Stop()), "0")
			said := ours.logLines()
			for _, line := range theirs.logLines() {
				if !notOurs.MatchString(fmt.Sprint(line["msg"])) && !slices.ContainsFunc(said, func(l logLine) bool { return l.covers(line) }) {
					t.Errorf("only go-mmproxy logs %v", line)
				}
			}
			if c.verbosity != "2" && strings.Contains(ours.proxy.Log(), ":5001") || c.verbosity == "0" && strings.Contains(ours.proxy.Log(), ":5002") {
				t.Error("-v " + c.verbosity + " logs more of a connection than go-mmproxy does")
			}
		})
	}
}
