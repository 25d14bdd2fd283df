package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/api"
)

var (
	readyLine    = regexp.MustCompile(`(?m)^ready`)
	stateDirLine = regexp.MustCompile(`(?m)^\s*state_dir\s*=\s*"(.*?)"`)
	stunLine     = regexp.MustCompile(`(?m)^\s*stun\s*=`)
)

// A Gateway is mmgate with a directory of its own.
type Gateway struct {
	*Process // of the latest Start

	Dir      string // holds mmgate.toml; commands run here
	StateDir string

	// These may be changed before Start.
	Binary string
	Env    []string // added to the test's environment
	Wrap   []string // put before "mmgate run", such as {"prlimit", "--nofile=64"}

	host *Host
}

// NewGateway prepares a gateway that does not run yet. Tests get theirs from package testbed.
func (h *Host) NewGateway(config string) *Gateway {
	h.t.Helper()
	g := &Gateway{Dir: Dir(h.t), Binary: Binary(h.t), host: h}
	g.Configure(config)
	return g
}

// Configure replaces mmgate.toml, and does not reload. A config without
// state_dir gets one as a new first line. One without stun gets an empty list
// before that, so that only a test's own server is ever asked.
func (g *Gateway) Configure(config string) {
	g.host.t.Helper()
	if !stateDirLine.MatchString(config) {
		config = "state_dir = \"state\"\n" + config
	}
	if !stunLine.MatchString(config) {
		config = "stun = []\n" + config
	}
	g.StateDir = stateDirLine.FindStringSubmatch(config)[1]
	if !filepath.IsAbs(g.StateDir) {
		g.StateDir = filepath.Join(g.Dir, g.StateDir)
	}
	g.Write("mmgate.toml", config)
}

// UseEarlier makes Start run the last released mmgate, on the config as it is now.
func (g *Gateway) UseEarlier() {
	g.host.t.Helper()
	g.Binary = Earlier(g.host.t)
	config, err := os.ReadFile(filepath.Join(g.Dir, "mmgate.toml"))
	Check(g.host.t, err)
	g.Write("mmgate.toml", strings.Replace(string(config), "stun = []\n", "", 1)) // that release has no such key
}

// Write replaces a file beside the config, and returns its path.
func (g *Gateway) Write(name, text string) string {
	g.host.t.Helper()
	return WriteFile(g.host.t, g.Dir, name, text)
}

// Start runs "mmgate run" and waits until it is ready. After Stop or Kill it
// starts again with the same files.
func (g *Gateway) Start() *Gateway {
	g.host.t.Helper()
	g.Launch()
	g.WaitReady()
	return g
}

// Launch is Start without the wait.
func (g *Gateway) Launch() *Process {
	g.host.t.Helper()
	p := g.host.SpawnCmd(g.command(g.Wrap, "run", "-c", filepath.Join(g.Dir, "mmgate.toml")))
	g.host.t.Cleanup(func() { g.failOnLeakedFlows(p) })
	g.Process = p
	return p
}

// WaitReady waits for the last line that "mmgate run" prints at start.
func (p *Process) WaitReady() {
	p.t.Helper()
	p.Await("the ready line", func() bool { return readyLine.MatchString(p.Log()) })
}

// Mmgate starts mmgate in the background with any arguments, such as those of
// go-mmproxy.
func (h *Host) Mmgate(args ...string) *Process {
	h.t.Helper()
	return h.SpawnCmd(exec.Command(Binary(h.t), args...))
}

func (g *Gateway) command(wrap []string, args ...string) *exec.Cmd {
	words := slices.Concat(wrap, []string{g.Binary}, args)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = g.Dir, append(os.Environ(), g.Env...)
	return cmd
}

// Try runs an mmgate command in Dir, where it finds the config by itself.
func (g *Gateway) Try(args ...string) Result {
	g.host.t.Helper()
	return g.host.RunCmd(g.command(nil, args...))
}

// Cmd runs an mmgate command that must succeed, and returns its standard output.
func (g *Gateway) Cmd(args ...string) string {
	g.host.t.Helper()
	result := g.Try(args...)
	if result.Code != 0 {
		g.host.t.Fatalf("mmgate %s: exit %d\n%s", strings.Join(args, " "), result.Code, result.Output())
	}
	return result.Stdout
}

// Admin returns a client of the admin socket.
func (g *Gateway) Admin() *api.Client {
	return api.NewClient(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(g.StateDir, "admin.sock"))
	})
}

// API makes one request on the admin socket, and returns the answer as it was sent.
func (g *Gateway) API(method, path, body string) (status int, answer string) {
	t := g.host.t
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	response, err := g.Admin().Send(ctx, method, path, strings.NewReader(body))
	Check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Check(t, err)
	return response.StatusCode, string(text)
}

// Metrics returns the Prometheus text.
func (g *Gateway) Metrics() string {
	g.host.t.Helper()
	status, text := g.API(http.MethodGet, "/metrics", "")
	if status != http.StatusOK {
		g.host.t.Fatalf("GET /metrics: %d %s", status, text)
	}
	return text
}

// Metric adds up the series of that name that have all the given labels, each
// written like `reason="replay"`. With no such series it is 0.
func (g *Gateway) Metric(name string, labels ...string) (sum float64) {
	g.host.t.Helper()
	for line := range strings.Lines(g.Metrics()) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") {
			continue
		}
		lacks := func(label string) bool {
			return !strings.Contains(line, "{"+label) && !strings.Contains(line, ","+label)
		}
		if !slices.ContainsFunc(labels, lacks) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			Check(g.host.t, err)
			sum += value
		}
	}
	return sum
}

// Refused returns how many clients have been refused, masked or cut for this reason.
func (g *Gateway) Refused(reason string) float64 {
	g.host.t.Helper()
	return g.Metric("mmgate_refused_total", fmt.Sprintf("reason=%q", reason))
}

// WaitRefused waits until Refused is want.
func (g *Gateway) WaitRefused(want int, reason string) {
	g.host.t.Helper()
	EventuallyEqual(g.host.t, "the count of "+reason, float64(want), func() float64 { return g.Refused(reason) })
}

// WaitMetric waits until Metric is want.
func (g *Gateway) WaitMetric(want float64, name string, labels ...string) {
	g.host.t.Helper()
	EventuallyEqual(g.host.t, fmt.Sprint(name, labels), want, func() float64 { return g.Metric(name, labels...) })
}
