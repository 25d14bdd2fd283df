package relay

import (
	"bytes"
	"testing"
	"time"
)

func TestAReleasedFlowsLargeReadsArriveWhole(t *testing.T) {
	for _, framing := range []*Framing{nil, testFraming} {
		r := newRig(t, startLoop(t, Options{}), Plan{Server: Side{Framing: framing}})
		r.loop.Do(func() {
			f := &r.pipe.down
			f.window, f.readLog = released, maxReadLog
			r.loop.released++
			releaseReceiveBuffer(int(f.fd))
			if size := f.readSize(&r.pipe.up); size <= maxRead {
				t.Errorf("it reads %d bytes", size)
			}
		})
		sent := noise(8 << 20)
		go pour(r.server, sent)
		got := readAll(t, r.client)
		if framing != nil {
			got = unframe(t, got)
		}
		if !bytes.Equal(got, sent) {
			t.Errorf("with framing %v, the stream is damaged", framing)
		}
	}
}

func TestOnlyAFastFlowEarnsItsReleaseAndAfter8MiB(t *testing.T) {
	const read, most = 64 << 10, 32 << 20
	for _, mbit := range []time.Duration{60, 125, 140, 200, 250, 1000} {
		var q SendQueue
		q.Init(-1, true, 0) // without a socket, every byte has left at once
		moved := 0
		for now := time.Second; q.batches < batchesUntilRelease && moved < most; now += read * 8 * time.Microsecond / mbit {
			q.Check(nil, 0, now)
			q.Add(nil, read, now)
			moved += read
		}
		want := 8<<20 + read
		if mbit < 130 {
			want = most
		}
		if moved != want {
			t.Errorf("at %d Mbit/s it took %d bytes, want %d", mbit, moved, want)
		}
	}
}
