package relay

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestBytesArriveWholeOnEveryPath(t *testing.T) {
	for name, c := range map[string]struct{ coded, framed, noPipes bool }{
		"spliced": {}, "copied": {noPipes: true}, "recoded": {coded: true},
		"framed":             {framed: true},
		"framed and recoded": {coded: true, framed: true},
	} {
		t.Run(name, func(t *testing.T) {
			l := startLoop(t, Options{})
			if c.noPipes {
				l.Do(func() { l.pipes.count = pipesPerLoop })
			}
			up, down := noise(3<<20), noise(12<<20+1)
			want, meter := bytes.Clone(down), &allowance{left: 1 << 40}
			plan := Plan{Meter: meter}
			plan.Client.Backlog = plan.Client.Backlog.Append([]byte("first"))
			if c.coded {
				plan.Server.Codec = &counting{}
				new(counting).Recode(want)
			}
			if c.framed {
				plan.Server.Framing = testFraming
			}
			r := newRig(t, l, plan)
			go pour(r.client, up)
			go pour(r.server, down)
			if got := readAll(t, r.server); !bytes.Equal(got, append([]byte("first"), up...)) {
				t.Errorf("the upload differs: %d bytes", len(got))
			}
			got := readAll(t, r.client)
			r.wantEnd(t, Finished)
			if meter.up != len(up) || meter.down != len(got) {
				t.Errorf("metered %d up and %d down; the client moved %d and %d", meter.up, meter.down, len(up), len(got))
			}
			if c.framed {
				got = unframe(t, got)
			}
			if !bytes.Equal(got, want) {
				t.Errorf("the download differs: %d bytes of %d", len(got), len(want))
			}
		})
	}
}

func TestReplyFollowsAHalfClose(t *testing.T) {
	r := newRig(t, startLoop(t, Options{}), Plan{})
	pour(r.client, []byte("question"))
	pour(r.server, append(readAll(t, r.server), " answered"...))
	if got := readAll(t, r.client); string(got) != "question answered" {
		t.Errorf("got %q", got)
	}
	r.wantEnd(t, Finished)
}

func TestResetTravelsBehindTheBytesBeforeIt(t *testing.T) {
	r := newRig(t, startLoop(t, Options{}), Plan{})
	r.loop.Do(func() { // the loop sees the bytes and the reset together
		must(r.server.Write([]byte("last words")))
		_ = r.server.SetLinger(0)
		r.server.Close()
	})
	if got, err := io.ReadAll(r.client); string(got) != "last words" || !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("got %q and %v", got, err)
	}
	r.wantEnd(t, Broken)
}

func TestAStalledReceiverHoldsTheSenderBack(t *testing.T) {
	r := newRig(t, startLoop(t, Options{}), Plan{Server: Side{Codec: &counting{}}})
	_ = r.client.SetReadBuffer(64 << 10)
	go pour(r.server, noise(32<<20))
	await(t, r.loop, "the flow blocks", func() bool { return r.pipe.down.blocked })
	r.loop.Do(func() {
		if n := len(r.pipe.down.held.Bytes()); n > maxRead {
			t.Errorf("holding %d bytes", n)
		}
	})
	if n := len(readAll(t, r.client)); n != 32<<20 {
		t.Errorf("got %d bytes", n)
	}
	await(t, r.loop, "nothing is held", func() bool { return !r.pipe.down.holding() })
}

func TestTheMeterStopsAndResumesAFlow(t *testing.T) {
	meter := &allowance{left: 1000}
	r := newRig(t, startLoop(t, Options{}), Plan{Meter: meter})
	pour(r.server, noise(5000))
	await(t, r.loop, "the flow waits", func() bool { return r.pipe.down.throttled })
	r.loop.Do(func() {
		if meter.down != 1000 {
			t.Errorf("%d bytes moved under an allowance of 1000", meter.down)
		}
		meter.left = 1 << 20
	})
	if got := readAll(t, r.client); !bytes.Equal(got, noise(5000)) {
		t.Errorf("got %d bytes", len(got))
	}
}

func TestIdleCountsFromTheLastByteEitherWay(t *testing.T) {
	r := newRig(t, startLoop(t, Options{}), Plan{Idle: time.Hour})
	age := func() {
		r.loop.Do(func() {
			r.pipe.active -= 40 * time.Minute
			r.pipe.Expire()
		})
	}
	for range 3 {
		age()
		must(r.server.Write([]byte{1}))
		if _, err := r.client.Read(make([]byte, 1)); err != nil {
			t.Fatalf("a download with no upload was closed: %v", err)
		}
	}
	age()
	age()
	r.wantEnd(t, TimedOut)
}

func TestACodecCanRefuse(t *testing.T) {
	refuse := codecFunc(func([]byte) ([]byte, bool) { return nil, false })
	r := newRig(t, startLoop(t, Options{}), Plan{Client: Side{Codec: refuse}})
	must(r.client.Write([]byte("junk")))
	r.wantEnd(t, Garbled)
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	panics := make(chan any, 1)
	l := startLoop(t, Options{OnPanic: func(v any, _ []byte) { panics <- v }})
	bad := newRig(t, l, Plan{Client: Side{Codec: codecFunc(func([]byte) ([]byte, bool) { panic("bug") })}})
	good := newRig(t, l, Plan{})
	must(bad.client.Write([]byte("x")))
	bad.wantEnd(t, Aborted)
	if v := <-panics; v != "bug" {
		t.Errorf("reported %v", v)
	}
	pour(good.client, []byte("fine"))
	if got := readAll(t, good.server); string(got) != "fine" {
		t.Errorf("the other connection got %q", got)
	}
}

func TestRelayingAllocatesNothing(t *testing.T) {
	for _, size := range []int{200, 48 << 10} {
		r := newRig(t, startLoop(t, Options{}), Plan{Meter: &allowance{left: 1 << 40}, Server: Side{Framing: testFraming}})
		chunk, sink := noise(size), make([]byte, 2*size)
		r.loop.Do(func() { r.pipe.up.readLog, r.pipe.down.readLog = maxReadLog, maxReadLog })
		allocs := testing.AllocsPerRun(200, func() {
			must(r.client.Write(chunk))
			must(io.ReadFull(r.server, sink[:size]))
			must(r.server.Write(chunk))
			must(io.ReadAtLeast(r.client, sink, size/2))
		})
		if allocs != 0 {
			t.Errorf("relaying %d bytes each way allocates %v times", size, allocs)
		}
	}
}
