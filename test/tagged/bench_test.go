package tagged

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	clientCount = 1000
	transfers   = 8
	perRound    = 1 << 30 // bytes, over all transfers
	rounds      = 5

	mostLinks = 16
	mostRatio = 0.25
)

// pythonConfig is a config.py. It is run inside the proxy, and so can point it
// at the fake and turn off all its requests to the internet.
const pythonConfig = `import sys
PORT = 444
USERS = {"alice": %q}
AD_TAG = %q
TLS_DOMAIN = %q
MASK = False
proxy = sys.modules["__main__"]
proxy.init_ip_info = lambda: None
proxy.create_utilitary_tasks = lambda loop: []
proxy.my_ip_info["ipv4"] = %q
proxy.PROXY_SECRET = bytes.fromhex("%x")
proxy.TG_MIDDLE_PROXIES_V4 = {2: [(%[4]q, 8888)]}
`

// A contender is a proxy, and the clients that move bytes through it.
type contender struct {
	name string
	addr string
	*lab.Process
	busy []client
}

// BenchmarkTagged counts the links of many tagged clients, and then
// compares the CPU per gigabyte with that of the mtprotoproxy.py that
// MTPROTOPROXY names, if it is set. The proxies take turns on one core, and the
// clients and the fake middle proxy have another. It ignores b.N.
func BenchmarkTagged(b *testing.B) {
	edge := lab.NewHost(b) // all on loopback, as in test/bench
	edge.Own(lab.Edge4, lab.Client4)
	w := populate(b, edge, edge, fakemiddle.Options{})
	w.Binary, w.Wrap = lab.Release(b), splitCores(b, edge)
	w.Write("list.conf", w.middle.List(2))
	w.loops = 1
	w.start(tagged + files).WaitLog("the ad tag is on")
	all := []*contender{{name: "mmgate", addr: edge4, Process: w.Process}}

	w.countLinks(b)
	if path := os.Getenv("MTPROTOPROXY"); path != "" {
		config := w.Write("config.py", fmt.Sprintf(pythonConfig, alice, tag, mt.Domain, lab.Client4, fakemiddle.Secret))
		python := edge.Serve(444, w.Wrap[0], slices.Concat(w.Wrap[1:], []string{lab.Python, path, config})...)
		all = append(all, &contender{name: "mtprotoproxy", addr: lab.Edge4 + ":444", Process: python})
	}
	for _, c := range all {
		for range transfers {
			c.busy = append(c.busy, w.connectOver(edge.Dial(c.addr), mt.Options{LongRecords: true}))
		}
	}
	compare(b, all, "down", client.downloadInParts)
	compare(b, all, "up", client.Upload)
	if w.DC.Visits.Len() > 0 {
		b.Error("some clients went direct")
	}
	b.ReportMetric(0, "ns/op")
}

// downloadInParts keeps two requests in flight, as an app does. A link has no flow
// control, so asking for everything at once could get a client cut as slow.
func (c client) downloadInParts(size int) error {
	const part = 1 << 20
	err := c.AskDownload(part)
	for left := size - part; left > 0 && err == nil; left -= part {
		err = errors.Join(c.AskDownload(part), c.ReadDownload(part))
	}
	if err != nil {
		return err
	}
	return c.ReadDownload(part)
}

// splitCores pins this process to one core, and returns the words that run a
// command on another.
func splitCores(b *testing.B, h *lab.Host) []string {
	var allowed unix.CPUSet
	lab.Check(b, unix.SchedGetaffinity(0, &allowed))
	var cores []string
	for i := 0; len(cores) < allowed.Count(); i++ {
		if allowed.IsSet(i) {
			cores = append(cores, strconv.Itoa(i))
		}
	}
	taskset := lab.Need(b, "taskset")
	h.Sh(fmt.Sprintf("%s -acp %s %d", taskset, cores[len(cores)-1], os.Getpid()))
	runtime.GOMAXPROCS(1)
	return []string{taskset, "-c", cores[0]}
}

// countLinks leaves the clients connected.
func (w *rig) countLinks(b *testing.B) {
	for range clientCount {
		w.viaMiddle(mt.Options{})
	}
	if w.middle.Clients() != clientCount || w.middle.PeakLinks() > mostLinks {
		b.Errorf("%d clients on %d links, want %d on at most %d", w.middle.Clients(), w.middle.PeakLinks(), clientCount, mostLinks)
	}
	b.ReportMetric(float64(w.middle.PeakLinks()), fmt.Sprintf("links/%d-clients", clientCount))
}

// compare reports each contender's median, and the ratio of the first two.
func compare(b *testing.B, all []*contender, direction string, move func(client, int) error) {
	costs := make([][]float64, len(all))
	for range rounds {
		for i, c := range all {
			costs[i] = append(costs[i], c.cost(b, move))
		}
	}
	for i, c := range all {
		slices.Sort(costs[i])
		b.Logf("%s %s, ms of CPU per GB: %.0f", c.name, direction, costs[i])
		b.ReportMetric(costs[i][rounds/2], c.name+"-"+direction+"-ms/GB")
	}
	if len(all) > 1 {
		ratio := costs[0][rounds/2] / costs[1][rounds/2]
		b.ReportMetric(ratio, direction+"-ratio")
		b.Logf("%s: ratio %.3f, to be at most %.2f", direction, ratio, mostRatio)
	}
}

// cost returns milliseconds of CPU per gigabyte, every byte of which is checked.
func (c *contender) cost(b *testing.B, move func(client, int) error) float64 {
	before, errs := c.CPU(), make([]error, len(c.busy))
	var running sync.WaitGroup
	for i, conn := range c.busy {
		conn.SetDeadline(time.Now().Add(lab.Patience))
		running.Go(func() { errs[i] = move(conn, perRound/transfers) })
	}
	running.Wait()
	lab.Check(b, errors.Join(errs...))
	return (c.CPU() - before).Seconds() * 1e3 / (perRound / 1e9)
}
