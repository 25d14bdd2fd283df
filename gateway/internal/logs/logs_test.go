package logs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const hostile = "=Юля \"x\"\n\x1b[2J"

// output is a log's destination that can be held up.
type output struct {
	hold chan struct{}
	mu   sync.Mutex
	buf  bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	if o.hold != nil {
		<-o.hold
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// inBubble runs a test on a fake clock, which starts in the year 2000.
func inBubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		test(t)
		time.Sleep(time.Minute) // for the queues' goroutines to end
	})
}

func wantMatch(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(got) {
		t.Errorf("got\n%.2000s\nwant a match for\n%s", got, pattern)
	}
}

func TestFormatsAndLevelsChangeInPlace(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		var out output
		l := New(&out, slog.LevelInfo, Text)
		derived := l.With("user", hostile)
		derived.Debug("hidden")
		derived.Info("one")
		l.Set(slog.LevelDebug, JSON)
		derived.Debug("two", "took", time.Second)
		l.Set(slog.LevelDebug, MMProxy)
		l.Error("three", "error", errors.New("no"))
		l.Close()
		l.Error("too late")
		l.Flush()
		wantMatch(t, out.String(), `^time=\S+ level=INFO msg=one user="=Юля \\"x\\"\\n\\x1b\[2J"\n`+
			`{"time":"[^"]+","level":"DEBUG","msg":"two","user":"=Юля \\"x\\"\\n\\u001b\[2J","took":"1s"}\n`+
			`{"ts":946684800,"level":"error","caller":"logs/logs_test.go:\d+","msg":"three","error":"no"}\n$`)
	})
}

func TestRepeatedLinesAreSampled(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		var out output
		l := New(&out, slog.LevelInfo, Text)
		for i := range 1000 {
			l.With("n", i).Warn("again")
		}
		l.Warn("rare")
		time.Sleep(sampleWindow + time.Second)
		wantMatch(t, out.String(), `^(.* msg=again n=\d+\n){100}.* msg=rare\n.* level=WARN msg="repeated log lines dropped" line=again dropped=900\n$`)

		l.Warn("again")
		for i := range maxKinds + 500 {
			l.Info(fmt.Sprint("kind ", i))
		}
		l.Close()
		wantMatch(t, out.String(), `(?s)dropped=900\n\S+ level=WARN msg=again\n.* line=\(various\) dropped=401\n$`)
	})
}

func TestStuckOutputCostsLinesNotTime(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		out := output{hold: make(chan struct{})}
		l := New(&out, slog.LevelInfo, Text)
		const lines = 100
		for range lines {
			l.Info("big", "filler", strings.Repeat("x", maxQueued/10))
		}
		l.Flush() // gives up
		dropped := l.Dropped()
		close(out.hold)
		time.Sleep(time.Second)
		l.Close()
		if kept := uint64(strings.Count(out.String(), "msg=big")); kept == 0 || kept > 20 || kept+dropped != lines {
			t.Errorf("%d lines kept and %d dropped", kept, dropped)
		}
		wantMatch(t, out.String(), `the output is too slow" dropped=\d+\n`)
	})
}

// disk takes only so many bytes.
type disk struct {
	output
	free atomic.Int64
}

func (d *disk) Write(b []byte) (int, error) {
	n, _ := d.output.Write(b[:min(len(b), int(d.free.Load()))])
	if d.free.Add(-int64(n)); n < len(b) {
		return n, errors.New("no space left")
	}
	return n, nil
}

func TestFullDiskSpoilsOneLineAtMost(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		var d disk
		d.free.Store(5)
		l := New(&d, slog.LevelInfo, Text)
		l.Info("cut")
		l.Flush()
		l.Info("lost")
		l.Flush()
		d.free.Store(1000)
		l.Info("whole")
		l.Close()
		wantMatch(t, d.String(), `^time=\ntime=\S+ level=INFO msg=whole\n$`)
		if l.Dropped() != 2 {
			t.Errorf("%d dropped, want 2", l.Dropped())
		}
	})
}

func commit(t *testing.T, s *AccessSet, format Format, paths ...string) *Access {
	t.Helper()
	plan, err := s.Prepare(paths, format)
	if err != nil {
		t.Fatal(err)
	}
	plan.Commit()
	plan.Abort()
	time.Sleep(time.Second)
	return plan.Log(paths[0])
}

func read(t *testing.T, path string) string {
	t.Helper()
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

func openUnder(t *testing.T, dir string) (n int) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	if len(links) == 0 {
		t.Fatal("cannot list descriptors")
	}
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, dir) {
			n++
		}
	}
	return n
}

func TestAccessLogAcrossReloads(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		dir := t.TempDir()
		path, s := filepath.Join(dir, "access.log"), NewAccessSet(slog.New(slog.DiscardHandler))
		e := &Entry{
			Listener: ":443", Client: netip.MustParseAddrPort("192.0.2.7:5000"), User: hostile,
			Destination: "workers", Backend: "127.0.0.1:8080", Up: 5, Down: 7, Duration: 1500 * time.Millisecond, Outcome: "ok",
		}
		a := commit(t, s, Text, path, "", path)
		a.Write(e)
		time.Sleep(time.Second)
		if err := os.Rename(path, path+".1"); err != nil {
			t.Fatal(err)
		}
		if _, err := s.Prepare([]string{path, filepath.Join(dir, "no/such.log")}, JSON); err == nil || openUnder(t, dir) != 1 {
			t.Fatalf("a bad path: %v, with %d files open", err, openUnder(t, dir))
		}
		commit(t, s, JSON, path)
		a.Write(e)
		commit(t, s, JSON, "").Write(e)
		a.Write(e)
		if n := openUnder(t, dir); n != 0 {
			t.Errorf("%d files are still open", n)
		}
		s.Close()

		wantMatch(t, read(t, path+".1"), `^time=\S+ listener=:443 client=192.0.2.7:5000 user="=Юля \\"x\\"\\n\\x1b\[2J" sni="" `+
			`to=workers backend=127.0.0.1:8080 bytes_up=5 bytes_down=7 seconds=1.5 outcome=ok\n$`)
		var line map[string]any
		if err := json.Unmarshal([]byte(read(t, path)), &line); err != nil || line["user"] != hostile || line["bytes_down"] != 7.0 || len(line) != 11 {
			t.Errorf("%v, %v", line, err)
		}
	})
}

func TestReopeningLosesNoLine(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		path, s := filepath.Join(t.TempDir(), "access.log"), NewAccessSet(slog.New(slog.DiscardHandler))
		a := commit(t, s, Text, path)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 500 {
					a.Write(&Entry{Outcome: "ok"})
					time.Sleep(10 * time.Millisecond)
				}
			})
		}
		for range 4 {
			commit(t, s, Text, path)
		}
		wg.Wait()
		s.Close()
		if n := strings.Count(read(t, path), "outcome=ok\n"); n != 2000 || s.Dropped() != 0 {
			t.Errorf("%d lines, %d dropped", n, s.Dropped())
		}
	})
}

func TestAccessLogOnAFullDiskIsReported(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		var out output
		s := NewAccessSet(slog.New(slog.NewTextHandler(&out, nil)))
		commit(t, s, Text, "/dev/full").Write(&Entry{})
		s.Close()
		wantMatch(t, out.String(), `cannot write the access log" path=/dev/full dropped=1 .*no space left`)
	})
}
