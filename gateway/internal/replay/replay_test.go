package replay

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const window = 10 * time.Minute

var start = time.Now()

func entry(user, n int, until time.Time) Entry {
	return Entry{User: uint64(user), ID: uint64(user)<<32 | uint64(n), Until: uint32(until.Unix())}
}

// addAll adds one user's handshakes from..to-1, and counts the verdicts.
func addAll(c *Cache, user, from, to int, until, now time.Time) map[Verdict]int {
	counts := map[Verdict]int{}
	for n := from; n < to; n++ {
		counts[c.Add(entry(user, n, until), now)]++
	}
	return counts
}

func TestEntryDependsOnNonceAlone(t *testing.T) {
	c := New(0)
	for i, step := range []struct {
		nonce string
		want  Verdict
	}{{"one", Fresh}, {"two", Fresh}, {"one", Replay}} {
		e := NewEntry([16]byte{1}, []byte(step.nonce), start.Add(time.Duration(i)*time.Minute))
		if got := c.Add(e, start); got != step.want {
			t.Errorf("step %d: %v, want %v", i, got, step.want)
		}
	}
}

func TestOneOfManyRacersGetsIn(t *testing.T) {
	c := New(0)
	var fresh atomic.Int64
	var racers sync.WaitGroup
	for range 4 {
		racers.Go(func() { fresh.Add(int64(addAll(c, 1, 0, 5000, start, start)[Fresh])) })
	}
	racers.Go(func() { _, _ = c.WriteTo(io.Discard) })
	racers.Wait()
	if fresh.Load() != 5000 {
		t.Errorf("%d of 5000 handshakes got in", fresh.Load())
	}
}

func TestFloodCostsOnlyItsOwnUser(t *testing.T) {
	c := New(4000)
	addAll(c, 1, 0, 200, start, start)
	flood := addAll(c, 2, 0, 10000, start.Add(window), start)
	if flood[Fresh] != 1900 || flood[Full] != 8100 {
		t.Errorf("the flood got %v, want half of the free room and then refusals", flood)
	}
	if got := addAll(c, 2, 0, 1900, start.Add(window), start.Add(window-time.Second)); got[Replay] != 1900 {
		t.Errorf("the flood's own replays at the window's end: %v", got)
	}
	if got := addAll(c, 1, 0, 200, start, start); got[Replay] != 200 {
		t.Errorf("another user's replays: %v", got)
	}
	if got := addAll(c, 3, 0, 900, start.Add(window), start); got[Fresh] != 900 {
		t.Errorf("a newcomer: %v", got)
	}
	later := start.Add(window)
	if got := addAll(c, 2, 20000, 21000, later.Add(window), later); got[Fresh] != 1000 {
		t.Errorf("the flooder, once the window has passed: %v", got)
	}
}

func TestHandshakesWithoutAClockKeepTheLatest(t *testing.T) {
	c := New(4000)
	if got := addAll(c, 1, 0, 5000, start, start); got[Fresh] != 5000 || c.Len() != 1000 {
		t.Errorf("%v, with %d kept; want all fresh and a quarter of the capacity kept", got, c.Len())
	}
	if got := addAll(c, 1, 4000, 5000, start, start); got[Replay] != 1000 {
		t.Errorf("the latest: %v", got)
	}
}

func TestQuietUsersGiveRoomBack(t *testing.T) {
	c := New(4000)
	addAll(c, 1, 0, 2000, start.Add(window), start)
	tick := func(from time.Time) {
		c.Add(entry(2, 0, from.Add(6*24*time.Hour)), from.Add(-time.Second))
		for i := range shardCount {
			c.Add(entry(2, 0, from), from.Add(time.Duration(i)*time.Second))
		}
	}
	if tick(start.Add(window)); c.Len() != 500+1 {
		t.Errorf("%d entries after the window, want the user's share of 500 and one more", c.Len())
	}
	if tick(start.Add(8 * 24 * time.Hour)); c.Len() != 1 || c.users.Load() != 1 {
		t.Errorf("%d entries of %d users after a week, want 1 of 1", c.Len(), c.users.Load())
	}
}

func TestClockSetBackLocksNobodyOut(t *testing.T) {
	c := New(100)
	future := start.AddDate(1, 0, 0)
	addAll(c, 1, 0, 500, future.Add(window), future)
	if got := c.Add(entry(1, 999, start.Add(window)), start); got != Fresh {
		t.Error(got)
	}
}

func TestNoReplayInsideItsWindowAndSizeIsBounded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const users = 4
		capacity := rapid.IntRange(1, 3000).Draw(t, "capacity")
		c, now := New(capacity), start
		var accepted []Entry
		for burst := range 12 {
			now = now.Add(time.Duration(rapid.IntRange(0, 400).Draw(t, "pause")) * time.Second)
			user := rapid.IntRange(1, users).Draw(t, "user")
			until := now.Add(time.Duration(rapid.IntRange(0, 2).Draw(t, "windows")) * window)
			for n := range rapid.IntRange(1, 400).Draw(t, "size") {
				if e := entry(user, burst<<16|n, until); c.Add(e, now) == Fresh {
					accepted = append(accepted, e)
				}
			}
			if c.Len() > capacity+users*MinKept {
				t.Fatalf("%d entries", c.Len())
			}
		}
		for _, e := range accepted {
			if int64(e.Until) > now.Unix() && c.Add(e, now) != Replay {
				t.Fatalf("%+v was forgotten inside its window", e)
			}
		}
	})
}

func snapshot(t testing.TB, c *Cache) []byte {
	t.Helper()
	var b bytes.Buffer
	if n, err := c.WriteTo(&b); err != nil || n != int64(b.Len()) {
		t.Fatalf("wrote %d of %d bytes: %v", n, b.Len(), err)
	}
	return b.Bytes()
}

func TestSnapshotMerges(t *testing.T) {
	old, successor := New(0), New(0)
	addAll(old, 1, 0, 5000, start.Add(window), start)
	addAll(old, 2, 0, 10, start, start)
	addAll(successor, 1, 4000, 6000, start.Add(window), start)
	if _, err := successor.ReadFrom(bytes.NewReader(snapshot(t, old))); err != nil {
		t.Fatal(err)
	}
	if successor.Len() != 6010 || addAll(successor, 1, 0, 6000, start, start)[Replay] != 6000 {
		t.Errorf("%d entries, want the union of 6010", successor.Len())
	}
}

func TestBadSnapshots(t *testing.T) {
	one := string(entry(1, 1, start).appendTo([]byte(header)))
	for _, tc := range []struct {
		data, want string
		kept       int
	}{
		{"", "EOF", 0},
		{"SQLite format 3\x00 and so on", "some other file", 0},
		{magic + "\x02" + one, "version 2", 0},
		{one + "cut", "unexpected EOF", 1},
	} {
		c := New(0)
		if _, err := c.ReadFrom(strings.NewReader(tc.data)); err == nil || !strings.Contains(err.Error(), tc.want) || c.Len() != tc.kept {
			t.Errorf("%q: %v, with %d kept; want %q and %d", tc.data, err, c.Len(), tc.want, tc.kept)
		}
	}
}

func TestFollowPassesOnNewEntries(t *testing.T) {
	old, successor := New(0), New(0)
	r, w := io.Pipe()
	stop := old.Follow(w)
	addAll(old, 1, 0, 1000, start, start) // nobody reads yet
	go func() { w.CloseWithError(stop()) }()
	if _, err := successor.ReadFrom(r); err != nil || successor.Len() != 1000 {
		t.Errorf("%d of 1000 entries: %v", successor.Len(), err)
	}
}

func TestSlowFollowerHoldsNobodyUp(t *testing.T) {
	c := New(0)
	r, w := io.Pipe()
	stop := c.Follow(w)
	addAll(c, 1, 0, 2*followBacklog+1, start, start)
	go func() { _, _ = io.Copy(io.Discard, r) }()
	defer w.Close()
	if err := stop(); err == nil || !strings.Contains(err.Error(), "too slow") {
		t.Errorf("stop: %v", err)
	}
}

func FuzzReadFrom(f *testing.F) {
	f.Add(entry(1, 1, start).appendTo([]byte(header)))
	f.Add([]byte(header))
	f.Fuzz(func(t *testing.T, data []byte) {
		c := New(10)
		_, _ = c.ReadFrom(bytes.NewReader(data))
		if got := len(snapshot(t, c)); got != len(header)+c.Len()*entryLen {
			t.Errorf("%d bytes for %d entries", got, c.Len())
		}
	})
}

func BenchmarkAdd(b *testing.B) {
	c := New(0)
	var nonce [48]byte
	for n := 0; b.Loop(); n++ {
		nonce[0], nonce[1], nonce[2], nonce[3] = byte(n), byte(n>>8), byte(n>>16), byte(n>>24)
		c.Add(NewEntry([16]byte{byte(n % 2500), byte(n % 2500 >> 8)}, nonce[:], start), start)
	}
}
