package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// A path is a way through the gateway to something that echoes.
type path struct {
	name string
	port int
	user string // "" for one who speaks no MTProto
	mode mt.Mode
}

var (
	plain   = path{name: "plain", port: 2222}
	masked  = path{name: "masked", port: 443}
	direct  = path{"direct", 443, "alice", mt.TLS}
	worker  = path{"worker", 444, "alice", mt.TLS}
	rekeyed = path{"rekeyed", 445, "alice", mt.TLS}
	tagged  = path{"tagged", 443, "tagged", mt.TLS}

	paths = []path{plain, masked, direct, worker, rekeyed, tagged, direct.dd(), worker.dd(), rekeyed.dd(), tagged.dd()}

	paired   = path{name: "paired", port: 2223} // the test itself is the backend: see rig.pair
	slow     = path{name: "slow", port: 2224}
	expiring = path{name: "expiring", port: 2225}
)

func (p path) dd() path { return path{p.name + " dd", p.port, p.user, mt.Secure} }

func (p path) as(user string) path { return path{p.name + " " + user, p.port, user, p.mode} }

const (
	echoAddr   = "127.0.0.1:7"
	pairAddr   = "127.0.0.1:8"
	tdlibDC    = "127.0.0.1:4431" // DC 1, which only TDLib asks for
	slowRate   = 100_000
	idleLimit  = time.Second
	accessFile = "access.log"
)

// config has only keys that the last release knows too. top goes before the first table.
func config(top string) string {
	const logged = `access_log = "` + accessFile + "\"\n"
	const patient = "connect_timeout = \"50s\"\nhealth = \"off\"\n"
	listener := func(p path, protocol, to string) string { return testbed.Listener(p.port, protocol, to) + logged }
	return testbed.Config{
		Top: top, Listen: logged, MTProto: fmt.Sprintf("mask = %q", echoAddr),
		DCs:      fmt.Sprintf("1 = [%q]\n2 = [%q]", tdlibDC, testbed.DCAddr),
		Telegram: "middle_config = \"list.conf\"\nmiddle_secret = \"secret\"\nlinks = 2",
		Users:    testbed.Secrets("alice", "bob"),
		Tables: "[log]\nformat = \"json\"\n" +
			listener(worker, "mtproto", "workers") + listener(rekeyed, "mtproto", "rekeyed") +
			listener(plain, "tcp", "echo") + listener(paired, "tcp", "paired") +
			listener(slow, "tcp", "echo") + fmt.Sprintln("rate_down =", slowRate) +
			listener(expiring, "tcp", "echo") + fmt.Sprintf("idle_timeout = %q\n", idleLimit) +
			testbed.Listener(5353, "udp", "datagrams") +
			testbed.Pool("workers", patient, "127.0.0.1:8080") +
			testbed.Pool("rekeyed", patient+fmt.Sprintf("rekey = %q", mt.Secret("gate")), "127.0.0.1:8090") +
			testbed.Pool("echo", patient, echoAddr) + testbed.Pool("paired", patient, pairAddr) +
			testbed.Pool("datagrams", "", "127.0.0.1:53"),
	}.String()
}

type rig struct {
	*testbed.Bed
	real     string // the binary under test, to which Binary is a link
	middle   *fakemiddle.Server
	pairs    net.Listener
	udpPeers *fake.Record[string]

	mu      sync.Mutex
	streams []*stream // every client so far
}

// newRig prepares a gateway whose binary can be replaced. It does not run yet.
func newRig(t testing.TB, top string) *rig {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	r := &rig{Bed: testbed.New(t)}
	for _, host := range []*lab.Host{r.Client, r.Edge} { // so that little data fills a path
		host.Sysctl("net.ipv4.tcp_rmem", "4096 131072 131072")
		host.Sysctl("net.ipv4.tcp_wmem", "4096 16384 131072")
	}
	r.DC = fake.NewDC(t, r.Edge.Listen(testbed.DCAddr))
	fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8080"), mt.Secret("alice"), mt.Secret("bob"))
	fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8090"), mt.Secret("gate"))
	fake.NewEcho(t, r.Edge.Listen(echoAddr))
	r.pairs = r.Edge.Listen(pairAddr)
	r.udpPeers = fake.NewUDPEcho(t, r.Edge.ListenUDP("127.0.0.1:53"))
	r.middle = fakemiddle.New(t, r.Client.Listen(lab.Client4+":8888"), fakemiddle.Options{})
	r.Write("list.conf", r.middle.List(2))
	r.Write("secret", fakemiddle.Secret)
	r.Configure(config(top))
	r.real, r.Binary = r.Binary, filepath.Join(r.Dir, "mmgate")
	r.install(r.real)
	t.Cleanup(func() {
		for _, s := range r.clients() {
			s.Close()
		}
	})
	return r
}

// start runs the gateway, with a middle proxy link for the user who has an ad tag.
func start(t *testing.T, top string) *rig {
	r := newRig(t, top)
	r.Start()
	r.addTaggedUser()
	return r
}

func (r *rig) addTaggedUser() {
	r.AddUser(tagged.user, `"user_ad_tag": "000102030405060708090a0b0c0d0e0f"`)
	r.waitLinks()
}

// waitLinks sends the first tagged client, who makes a process open its links.
func (r *rig) waitLinks() {
	r.T.Helper()
	s := r.silent(tagged)
	lab.Check(r.T, s.open())
	lab.Check(r.T, s.hangUp())
	r.WaitMetric(1, "mmgate_ad_tag_on")
}

// install puts a program in the gateway's place on disk.
func (r *rig) install(program string) {
	lab.Check(r.T, os.Symlink(program, r.Binary+".new"))
	lab.Check(r.T, os.Rename(r.Binary+".new", r.Binary))
}

// installScript puts a shell script there.
func (r *rig) installScript(body string) {
	script := r.Write("script", "#!/bin/bash\n"+body+"\n")
	lab.Check(r.T, os.Chmod(script, 0o755))
	r.install(script)
}

// installEarlier puts the last release there, with a config that it can read.
func (r *rig) installEarlier() {
	link := r.Binary
	r.UseEarlier()
	earlier := r.Binary
	r.Binary = link
	r.install(earlier)
}

// counts is the answer to an upgrade.
type counts struct {
	Moved  int `json:"moved_connections"`
	Closed int `json:"closed_connections"`
	Kept   int `json:"kept_connections"`
}

// tryUpgrade never fails the test, so any goroutine may call it.
func (r *rig) tryUpgrade() (counts, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*lab.Patience)
	defer cancel()
	response, err := r.Admin().Send(ctx, http.MethodPost, "/v1/upgrade", http.NoBody)
	if err != nil {
		return counts{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return counts{}, errors.Join(fmt.Errorf("upgrade: status %d: %s", response.StatusCode, text), err)
	}
	var answer struct{ Data counts }
	err = json.Unmarshal(text, &answer)
	return answer.Data, err
}

// tryUpgradeWhile is tryUpgrade that calls duringMove once the connections have begun to move.
func (r *rig) tryUpgradeWhile(duringMove func()) (counts, error) {
	r.T.Helper()
	done := make(chan struct{})
	var got counts
	var err error
	go func() {
		defer close(done)
		got, err = r.tryUpgrade()
	}()
	r.WaitLog(movingLine)
	duringMove()
	<-done
	return got, err
}

// upgrade checks that exactly so many connections move, and that the old process then ends.
func (r *rig) upgrade(connections int) {
	r.T.Helper()
	old := r.Pid()
	got, err := r.tryUpgrade()
	lab.Check(r.T, err)
	if want := (counts{Moved: connections}); got != want {
		r.T.Errorf("the upgrade reports %+v, want %+v", got, want)
	}
	r.waitGone(old)
}

// waitGone waits until a process has ended, and only one is left.
func (r *rig) waitGone(pid int) {
	r.T.Helper()
	r.Await(fmt.Sprint("process ", pid, " to end"), func() bool {
		pids := r.Pids()
		return len(pids) == 1 && pids[0] != pid
	})
}

// dial connects and sends nothing. Any goroutine may call it.
func (r *rig) dial(p path) (*stream, error) {
	conn, err := r.Client.TryDial("tcp", "", lab.Addr(lab.Edge4, p.port))
	if err != nil {
		return nil, fmt.Errorf("a %s client: %w", p.name, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	offset := len(r.streams) * 1009 * unit
	s := &stream{socket: &socket{TCPConn: conn.(*net.TCPConn)}, path: p, sent: offset, received: offset}
	r.streams = append(r.streams, s)
	return s, nil
}

// open makes the handshake, in pieces of the given sizes, and one echo.
func (s *stream) open(pieces ...int) (err error) {
	if s.path.user != "" {
		s.telegram, err = mt.Handshake(s.socket, mt.Options{Secret: mt.Secret(s.path.user), Mode: s.path.mode, Pieces: pieces})
		if err != nil {
			return fmt.Errorf("%v: %w", s, err)
		}
	}
	return s.echo(2 * unit)
}

func (r *rig) silent(p path) *stream {
	r.T.Helper()
	s, err := r.dial(p)
	lab.Check(r.T, err)
	return s
}

func (r *rig) connect(p path) *stream {
	r.T.Helper()
	s := r.silent(p)
	lab.Check(r.T, s.open())
	if s.path.user == tagged.user && r.middle.Find(s.LocalAddr()) == nil {
		r.T.Fatalf("%v did not pass the middle proxy", s)
	}
	return s
}

func (r *rig) connectAll(paths ...path) (all []*stream) {
	r.T.Helper()
	for _, p := range paths {
		all = append(all, r.connect(p))
	}
	return all
}

func (r *rig) echoAll(all []*stream) {
	r.T.Helper()
	for _, s := range all {
		lab.Check(r.T, s.echo(16*unit))
	}
}

// pair returns both ends of a plain connection.
func (r *rig) pair() (client, server *stream) {
	r.T.Helper()
	client = r.silent(paired)
	lab.Check(r.T, r.pairs.(*net.TCPListener).SetDeadline(time.Now().Add(lab.Patience)))
	conn, err := r.pairs.Accept()
	lab.Check(r.T, err)
	r.T.Cleanup(func() { conn.Close() })
	server = &stream{
		socket: &socket{TCPConn: conn.(*net.TCPConn)}, path: path{name: "the backend of a paired"}, sent: client.sent, received: client.sent,
	}
	lab.Check(r.T, client.sendTo(server, unit))
	return client, server
}

func (r *rig) clients() []*stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.streams)
}

// wantReset checks that the next thing on a stream is a reset.
func (r *rig) wantReset(s *stream) {
	r.T.Helper()
	s.SetDeadline(time.Now().Add(lab.Patience))
	if n, err := s.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		r.T.Fatalf("%v read %d bytes and %v, want a reset", s, n, err)
	}
}

// wantBilled waits until each user's usage equals their clients' own count.
func (r *rig) wantBilled() {
	r.T.Helper()
	type usage struct{ up, down, used, connections int64 }
	counted := map[string]usage{}
	for _, s := range r.clients() {
		if u := counted[s.path.user]; s.path.user != "" {
			up, down := s.up.Load(), s.down.Load()
			counted[s.path.user] = usage{u.up + up, u.down + down, u.used + up + down, u.connections + 1}
		}
	}
	for name, want := range counted {
		lab.EventuallyEqual(r.T, name+"'s bytes up, down and used, and connections", want, func() usage {
			u := r.User(name)
			return usage{u.Up, u.Down, u.Used, u.Connects}
		})
	}
}

type accessLine struct {
	Listener, Client, User, To, Backend, Outcome string

	Up      int64 `json:"bytes_up"`
	Down    int64 `json:"bytes_down"`
	Seconds float64
}

// wantLogged checks that the access log has one line for each client, with all of its bytes, and
// so many others.
func (r *rig) wantLogged(others int) map[*stream]accessLine {
	r.T.Helper()
	clients, text := r.clients(), ""
	lab.EventuallyEqual(r.T, "the number of lines in the access log", len(clients)+others, func() int {
		content, err := os.ReadFile(filepath.Join(r.Dir, accessFile))
		lab.Check(r.T, err)
		text = string(content)
		return strings.Count(text, "\n")
	})
	byAddress := map[string][]accessLine{} // a client's port may be used again
	for raw := range strings.Lines(text) {
		var line accessLine
		lab.Check(r.T, json.Unmarshal([]byte(raw), &line))
		byAddress[line.Client] = append(byAddress[line.Client], line)
	}
	lines := map[*stream]accessLine{}
	for _, s := range clients {
		candidates := byAddress[s.LocalAddr().String()]
		at := slices.IndexFunc(candidates, func(l accessLine) bool {
			return l.Listener == fmt.Sprint(":", s.path.port) && l.User == s.path.user && l.Up == s.up.Load() && l.Down == s.down.Load()
		})
		if at < 0 {
			r.T.Fatalf("%v sent %d bytes and got %d, but is logged as %+v", s, s.up.Load(), s.down.Load(), candidates)
		}
		lines[s] = candidates[at]
	}
	return lines
}
