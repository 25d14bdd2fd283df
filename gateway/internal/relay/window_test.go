package relay

import (
	"bytes"
	"testing"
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
