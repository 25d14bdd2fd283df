package relay

import (
	"bytes"
	"slices"
	"testing"
	"time"
)

type expireFunc func()

func (f expireFunc) Expire() { f() }

func TestTimersFireInOrderUnlessCancelled(t *testing.T) {
	l := startLoop(t, Options{})
	var timers [4]Timer
	var fired []int
	l.Do(func() {
		for i, after := range []time.Duration{3 * time.Millisecond, time.Millisecond, 2 * time.Millisecond, time.Hour} {
			l.Schedule(&timers[i], after, expireFunc(func() { fired = append(fired, i) }))
		}
		l.Cancel(&timers[2])
		l.Schedule(&timers[3], 2*time.Millisecond, timers[3].target)
	})
	await(t, l, "all have fired", func() bool { return len(l.timers) == 0 })
	if want := []int{1, 3, 0}; !slices.Equal(fired, want) {
		t.Errorf("fired %v, want %v", fired, want)
	}
}

func TestStopAbortsWhatTheLoopOwns(t *testing.T) {
	l := startLoop(t, Options{})
	r := newRig(t, l, Plan{})
	l.Stop()
	r.wantEnd(t, Aborted)
	l.Do(func() { t.Error("a stopped loop ran a task") })
}

func TestBufferKeepsOrderAcrossGrowth(t *testing.T) {
	var b *Buffer
	var want []byte
	for size := 1; size < 2<<20; size *= 3 {
		b, want = b.Append(noise(size)), append(want, noise(size)...)
		b, want = b.Consume(size/2), want[size/2:]
		if !bytes.Equal(b.Bytes(), want) {
			t.Fatalf("differs after adding %d bytes", size)
		}
	}
	if b.Consume(len(want)) != nil {
		t.Error("an emptied buffer is kept")
	}
}
