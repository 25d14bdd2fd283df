package bench

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/webapp"
)

// Every contender listens on proxyPort.
const proxyPort = 8443

// A stage is a testing.TB whose cleanups run at clear, so that one benchmark can
// start and end many labs.
type stage struct {
	testing.TB
	*settings
	binary   string // another build of mmgate; empty for the one under test
	cleanups []func()
}

func (s *stage) Cleanup(fn func()) { s.cleanups = append(s.cleanups, fn) }

func (s *stage) clear() {
	for _, fn := range slices.Backward(s.cleanups) {
		fn()
	}
	s.cleanups = nil
}

// tune lets a host open short connections for as long as a run lasts.
func tune(h *lab.Host) *lab.Host {
	h.Sysctl("net.ipv4.ip_local_port_range", "10000 65000")
	h.Sysctl("net.ipv4.tcp_tw_reuse", "1")
	return h
}

// pinnedCommand returns the arguments that put a command on the proxy's core, with all
// the descriptors that it may have.
func (s *stage) pinnedCommand() []string {
	return []string{
		lab.Need(s, "taskset"), "-c", strconv.Itoa(s.proxyCPU),
		lab.Need(s, "prlimit"), fmt.Sprintf("--nofile=%d", descriptorLimit(s)),
	}
}

// serve starts a pinned command, and waits for its port.
func (s *stage) serve(h *lab.Host, protocol string, port int, command ...string) *lab.Process {
	words := slices.Concat(s.pinnedCommand(), command)
	p := h.Spawn(words[0], words[1:]...)
	p.Await(fmt.Sprint("port ", port), func() bool { return h.Listening(protocol, port) })
	return p
}

// A proxy is a running contender, and the way to be its client.
type proxy struct {
	*stage
	process   *lab.Process     // nil for no proxy
	front     *lab.Process     // before it, and counted with it
	workers   []*lab.Process   // behind it, on the same core
	gateway   *lab.Gateway     // if it is mmgate with a config file
	host      *lab.Host        // the clients'
	datagrams *datagramBackend // for UDP
	dial      func(caller) (session, error)
	newApp    func() (*webapp.App, error) // for the WEB proxy

	received   atomic.Int64 // bytes, at the far end of all transfers
	users      int
	shortHello bool // 517 bytes, as older apps send
	ownDomains bool // the users are in the store, each with a domain
	addresses  addressBook
	known      []caller // have connected before, from these addresses
}

// A caller is one client. Contenders use the fields that mean something to them.
type caller struct {
	from string
	user int
	mode mt.Mode
	dc   int

	sessions tls.ClientSessionCache // nil: a full TLS handshake
}

// A session is a client's connection to a backend that checks what it gets.
type session interface {
	Echo(size int) error
	Close() error
}

// A downloader is a session over TCP.
type downloader interface {
	Upload(size int) error
	askPart(download uint32) error
	readPart(size int) error
	// askEndless starts a download without end, and returns the socket that it arrives on.
	askEndless() (net.Conn, error)
}

// dialTCP opens a client's connection, whose reads count as p.received.
func (p *proxy) dialTCP(from, addr string) (net.Conn, error) {
	conn, err := p.host.TryDial("tcp", from, addr)
	return countingConn{conn, &p.received}, err
}

type countingConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countingConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.received.Add(int64(n))
	return n, err
}

// cpu is the proxy's own user and system time.
func (p *proxy) cpu() float64 {
	if p.process == nil {
		return math.NaN()
	}
	if p.front != nil {
		return (p.process.CPU() + p.front.CPU()).Seconds()
	}
	return p.process.CPU().Seconds()
}

func (p *proxy) workersCPU() (seconds float64) {
	for _, worker := range p.workers {
		seconds += worker.CPU().Seconds()
	}
	return seconds
}

// settle waits for the work that closed connections leave behind.
func (p *proxy) settle() { p.awaitIdle(10*time.Millisecond, time.Second) }

// awaitIdle waits for a pause in which the proxy hardly runs.
func (p *proxy) awaitIdle(pause, patience time.Duration) {
	for range patience / pause {
		before := p.cpu() + p.workersCPU()
		time.Sleep(pause)
		if busy := p.cpu()+p.workersCPU()-before > pause.Seconds()/20; !busy {
			return
		}
	}
}

func descriptorLimit(t testing.TB) int {
	var limit unix.Rlimit
	lab.Check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	return int(min(limit.Max, 1<<20))
}

func allowedCPUs(t testing.TB) (cpus []int) {
	var set unix.CPUSet
	lab.Check(t, unix.SchedGetaffinity(0, &set))
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// pinLoad moves this process to one core, and returns another for the proxies.
func pinLoad(t testing.TB) (proxyCPU int) {
	cpus := allowedCPUs(t)
	if len(cpus) < 2 {
		t.Fatal("the benchmark needs two cores: one for the proxy and one for the load")
	}
	pinProcess(t, cpus[0])
	return cpus[1]
}

func pinProcess(t testing.TB, cpu int) {
	var set unix.CPUSet
	set.Set(cpu)
	runtime.GOMAXPROCS(1)
	threads, err := os.ReadDir("/proc/self/task")
	lab.Check(t, err)
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		lab.Check(t, err)
		if err := unix.SchedSetaffinity(id, &set); !errors.Is(err, unix.ESRCH) { // a thread may have ended
			lab.Check(t, err)
		}
	}
}

// describe says where and how the figures were taken.
func (s *settings) describe() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // without it the model stays unknown
	model := "unknown CPU"
	if match := regexp.MustCompile(`(?m)^model name\s*: (.*)`).FindSubmatch(info); match != nil {
		model = string(match[1])
	}
	var system unix.Utsname
	_ = unix.Uname(&system) // it fails only on a bad pointer
	return fmt.Sprintf("%s, Linux %s, %s. Each figure is the median of up to %d rounds.\n",
		model, unix.ByteSliceToString(system.Release[:]), runtime.Version(), s.rounds)
}
