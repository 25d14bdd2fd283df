package upstream

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
)

var secret, otherSecret = mtproto.Secret{1}, mtproto.Secret{2}

// patient never times out on a busy machine.
var patient = Check{Kind: Hello, Interval: 10 * time.Millisecond, Timeout: time.Minute}

// worker answers hellos signed with secret, and others as its mask site would.
type worker struct {
	net.Listener
	header string        // what must come first
	delay  time.Duration // in the middle of each answer
	frozen atomic.Bool
	visits atomic.Int64
}

func (w *worker) start(t *testing.T, network, address string) *worker {
	var err error
	if w.Listener, err = net.Listen(network, address); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Close() })
	go func() {
		for conn, err := w.Accept(); err == nil; conn, err = w.Accept() {
			go w.serve(conn)
		}
	}()
	return w
}

func startWorker(t *testing.T) *worker { return new(worker).start(t, "tcp", "127.0.0.1:0") }

func (w *worker) serve(conn net.Conn) {
	defer conn.Close()
	w.visits.Add(1)
	b := make([]byte, len(w.header)+len(mtproto.NewHello(secret, "", time.Now())))
	if _, err := io.ReadFull(conn, b); err != nil || !strings.HasPrefix(string(b), w.header) {
		return
	}
	hello, _, err := mtproto.JoinHello(nil, b[len(w.header):])
	if err != nil {
		return
	}
	reply := []byte("\x15\x03\x03\x00\x02\x02\x28")
	if _, ok := hello.Verify(secret); ok {
		shape := mtproto.Shape{Suite: mtproto.AES128, Group: mtproto.X25519, Flight: 5000}
		reply = mtproto.AppendReply(nil, hello, secret, shape, make([]byte, mtproto.X25519ShareLen))
	}
	if !w.frozen.Load() {
		_, _ = conn.Write(reply[:1])
		time.Sleep(w.delay)
		_, _ = conn.Write(reply[1:])
	}
	_, _ = io.Copy(io.Discard, conn)
}

func (w *worker) target() balancer.Target {
	if addr, ok := w.Addr().(*net.TCPAddr); ok {
		return balancer.Target{Addr: addr.AddrPort()}
	}
	return balancer.Target{Path: w.Addr().String()}
}

func (w *worker) spec(check Check) Spec {
	return Spec{Name: "p", Check: check, Backends: []Entry{{Endpoint: Endpoint{Addr: w.target().Addr, Unix: w.target().Path}}}}
}

func waitFor(t *testing.T, s *Set, what string, ok func(Status) bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(s.Snapshot()[0]); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never %s: %+v", what, s.Snapshot())
		}
	}
}

func isUp(s Status) bool   { return s.State == StateUp }
func isDown(s Status) bool { return s.State == StateDown }

func TestProbe(t *testing.T) {
	t.Parallel()
	for form, header := range map[proxyhdr.Form]string{
		proxyhdr.None: "", proxyhdr.V1: "PROXY UNKNOWN\r\n", proxyhdr.V2: "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00",
	} {
		w := (&worker{header: header, delay: 300 * time.Millisecond}).start(t, "tcp", "127.0.0.1:0")
		check := Check{Header: form, Timeout: time.Minute}
		if err := Probe(t.Context(), w.target(), check, &secret); err != nil {
			t.Errorf("header %q: %v", header, err)
		}
		if err := Probe(t.Context(), w.target(), check, &otherSecret); !errors.Is(err, ErrSecret) {
			t.Errorf("header %q, wrong secret: %v", header, err)
		}
	}
	w := startWorker(t)
	if err := Probe(t.Context(), w.target(), Check{Header: proxyhdr.V1, Timeout: time.Minute}, &secret); err == nil || !strings.Contains(err.Error(), "hung up") {
		t.Errorf("an unwanted header: %v", err)
	}
	w.frozen.Store(true)
	if err := Probe(t.Context(), w.target(), patient, nil); err != nil {
		t.Errorf("a frozen worker still accepts: %v", err)
	}
	if err := Probe(t.Context(), w.target(), Check{Timeout: 50 * time.Millisecond}, &secret); !errors.Is(err, context.DeadlineExceeded) && !os.IsTimeout(err) {
		t.Errorf("a frozen worker: %v", err)
	}
}

func TestFrozenWorkerIsOutUntilItAnswers(t *testing.T) {
	t.Parallel()
	w := startWorker(t)
	w.frozen.Store(true)
	spec := w.spec(Check{Kind: Hello, Interval: 10 * time.Millisecond, Timeout: 300 * time.Millisecond})
	s := newSet(t, Options{Secret: func(string, balancer.Target) (mtproto.Secret, bool) { return secret, true }}, spec)
	waitFor(t, s, "down amid reloads", func(now Status) bool {
		apply(t, s, spec)
		return isDown(now)
	})
	p := s.Pool("p")
	p.Succeeded(p.PickAnyway(&balancer.Request{}))
	if p.Pick(&balancer.Request{}) != nil {
		t.Error("a client's dial undid the probe's verdict")
	}
	w.frozen.Store(false)
	waitFor(t, s, "up", isUp)
}

func TestWrongSecretIsFatalOnlyWithRekey(t *testing.T) {
	t.Parallel()
	w := startWorker(t)
	s := newSet(t, Options{Secret: func(string, balancer.Target) (mtproto.Secret, bool) { return otherSecret, true }}, w.spec(patient))
	waitFor(t, s, "up with a remark", func(now Status) bool { return isUp(now) && now.Error == ErrSecret.Error() })
	check := patient
	check.Rekey = &otherSecret
	apply(t, s, w.spec(check))
	waitFor(t, s, "down", isDown)
	check.Rekey = &secret
	apply(t, s, w.spec(check))
	waitFor(t, s, "up", func(now Status) bool { return isUp(now) && now.Error == "" })
}

func TestConnectCheck(t *testing.T) {
	t.Parallel()
	for _, kind := range []Kind{TCP, Hello} { // with no secret to sign a hello
		check, path := patient, filepath.Join(t.TempDir(), "s")
		check.Kind = kind
		w := new(worker).start(t, "unix", path)
		s := newSet(t, Options{}, w.spec(check))
		waitFor(t, s, "probed", func(now Status) bool { return w.visits.Load() > 1 && isUp(now) })
		w.Close()
		waitFor(t, s, "down", isDown)
		apply(t, s, w.spec(Check{}))
		wantStates(t, s, "unix:"+path+" up")
	}
}

func TestOurOwnLackIsNoVerdict(t *testing.T) {
	dialError := func(errno syscall.Errno) error {
		return &net.OpError{Op: "dial", Err: os.NewSyscallError("socket", errno)}
	}
	if !(Failure{Err: dialError(syscall.EMFILE)}).Local() || (Failure{Err: dialError(syscall.ECONNREFUSED)}).Local() {
		t.Error("running out of descriptors is our fault, and a refusal is not")
	}
}
