package relay

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestStreamDetector(t *testing.T) {
	const arrival, pace = 4 * 1448, 1850 * time.Microsecond // 25 Mbit/s
	for _, c := range []struct {
		name            string
		read            int
		gap, pause      time.Duration // between reads, and between replies
		reply, requests int
		least, most     int // percent of the reads after which it is a stream
	}{
		{"media", arrival, pace, 0, 1 << 30, 1, 98, 100},
		{"parts, with acknowledgements", arrival, pace, 0, 128 << 10, 2, 90, 100},
		{"a phone's upload", 1200, 2 * time.Millisecond, 0, 512 << 10, 1, 95, 100},
		{"a download at full speed", 64 << 10, 100 * time.Microsecond, 0, 1 << 30, 1, 0, 0},
		{"a gigabit in single packets", 1448, 12 * time.Microsecond, 0, 1 << 30, 1, 0, 0},
		{"large replies at full speed", 16 << 10, 50 * time.Microsecond, 0, 256 << 10, 1, 0, 0},
		{"replies of 40 KB", arrival, pace, 0, 40 << 10, 1, 0, 0},
		{"unasked messages of 24 KB", arrival, pace, 30 * time.Millisecond, 24 << 10, 0, 0, 0},
		{"busy chat", 200, 100 * time.Microsecond, 0, 1 << 30, 0, 0, 0},
		{"a trickle", 1448, 10 * time.Millisecond, 0, 1 << 30, 0, 0, 0},
	} {
		const reads = 10_000
		var d StreamDetector
		now, left, streaming := 1000*time.Hour, 0, 0
		for range reads {
			if left <= 0 {
				now, left = now+c.pause, c.reply
				for range c.requests {
					d.Request()
				}
			}
			now, left = now+c.gap, left-c.read
			d.Read(c.read, now)
			if d.Streaming() {
				streaming++
			}
		}
		if streaming < c.least*reads/100 || streaming > c.most*reads/100 {
			t.Errorf("%s: a stream after %d of %d reads, want %d to %d%%", c.name, streaming, reads, c.least, c.most)
		}
	}
}

// holdRounds puts the loop's next round off for longer than a test waits. It runs on the loop.
func holdRounds(l *Loop) { l.Schedule(&l.gatherer.timer, 2*patience, &l.gatherer) }

// streamUntilGathered paces a download until the pipe gathers it, and then holds the rounds.
func (r *rig) streamUntilGathered(t *testing.T) {
	t.Helper()
	sent, got := noise(8<<10), make([]byte, 8<<10)
	for start, gathering := time.Now(), false; !gathering; time.Sleep(time.Millisecond) {
		must(r.server.Write(sent))
		must(io.ReadFull(r.client, got))
		if !bytes.Equal(got, sent) || time.Since(start) > patience {
			t.Fatal("the stream is damaged, or was never gathered")
		}
		r.loop.Do(func() {
			if gathering = r.loop.Gathering(int(r.pipe.down.fd)); gathering {
				holdRounds(r.loop)
			}
		})
	}
	r.loop.Do(func() {}) // the turn that reports the change of events
}

func cross(t *testing.T, from, to net.Conn, message string) {
	t.Helper()
	must(from.Write([]byte(message)))
	expect(t, to, message)
}

func expect(t *testing.T, c net.Conn, message string) {
	t.Helper()
	got := make([]byte, len(message))
	if _, err := io.ReadFull(c, got); err != nil || string(got) != message {
		t.Fatalf("got %q (%v), want %q", got, err, message)
	}
}

func TestGathering(t *testing.T) {
	for name, test := range map[string]func(*testing.T, *rig){
		"bytes wait for the round, and a pause ends it": func(t *testing.T, r *rig) {
			fd := int(r.pipe.down.fd)
			must(r.server.Write([]byte("tail")))
			time.Sleep(20 * time.Millisecond)
			r.loop.Do(func() {
				if queued := must(unix.IoctlGetInt(fd, unix.SIOCINQ)); queued != len("tail") {
					t.Errorf("%d bytes wait", queued)
				}
				r.loop.Schedule(&r.loop.gatherer.timer, 0, &r.loop.gatherer)
			})
			expect(t, r.client, "tail")
			await(t, r.loop, "the timer has stopped", func() bool { return !r.loop.gatherer.timer.Scheduled() })
			cross(t, r.server, r.client, "chat")
		},
		"a conversation ends it": func(t *testing.T, r *rig) {
			for range 3 {
				cross(t, r.client, r.server, "request")
			}
			cross(t, r.server, r.client, "reply")
		},
		"an end does not wait": func(t *testing.T, r *rig) {
			must(r.server.Write([]byte("tail")))
			r.server.Close()
			if got := readAll(t, r.client); string(got) != "tail" {
				t.Errorf("got %q", got)
			}
		},
		"a reset does not wait": func(t *testing.T, r *rig) {
			_ = r.server.SetLinger(0)
			r.server.Close()
			r.wantEnd(t, Broken)
		},
		"an urgent byte loses nothing around it": func(t *testing.T, r *rig) {
			_ = must(r.server.SyscallConn()).Control(func(fd uintptr) { _ = unix.Send(int(fd), []byte("before!"), unix.MSG_OOB) })
			must(r.server.Write([]byte(" after")))
			r.loop.Do(func() {
				r.pipe.down.readLog = maxReadLog // so that it splices
				r.loop.Schedule(&r.loop.gatherer.timer, 0, &r.loop.gatherer)
			})
			expect(t, r.client, "before after")
		},
		"a socket that is taken back reports every byte again": func(t *testing.T, r *rig) {
			r.loop.Do(func() {
				fd := int(r.pipe.down.fd)
				r.loop.Unwatch(fd)
				if err := r.loop.Watch(fd, &r.pipe); err != nil {
					t.Error(err)
				}
			})
			cross(t, r.server, r.client, "chat")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, startLoop(t, Options{}), Plan{Gather: true})
			r.streamUntilGathered(t)
			test(t, r)
		})
	}
}

func TestBytesForAFullReceiverDoNotWakeTheLoop(t *testing.T) {
	r := newRig(t, startLoop(t, Options{}), Plan{})
	_ = r.client.SetReadBuffer(64 << 10)
	muted := func() bool { return r.loop.slots[r.pipe.down.fd].muted }
	piece, sent := noise(4<<10), 0
	for done := false; !done; sent++ {
		must(r.server.Write(piece))
		r.loop.Do(func() { done = muted() })
	}
	got := make([]byte, sent*len(piece))
	must(io.ReadFull(r.client, got))
	if !bytes.Equal(got, bytes.Repeat(piece, sent)) {
		t.Fatal("the stream is damaged")
	}
	cross(t, r.server, r.client, "chat")
	cross(t, r.server, r.client, "more chat")
}
