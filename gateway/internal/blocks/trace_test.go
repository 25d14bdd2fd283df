package blocks

import (
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/mtproto"
)

func TestATraceJudgesItsReadings(t *testing.T) {
	moving, unacked, frozen := Reading{Sent: 9000, Acked: 5000}, Reading{Sent: 2000, Timeouts: 3}, Reading{Sent: 30000, Acked: 16000, Timeouts: 3}
	for name, c := range map[string]struct {
		readings      []Reading // the last one repeats
		closed        bool      // after the last one
		reply, freeze uint64
	}{
		"healthy, or a closed window":   {readings: []Reading{moving}},
		"a silent server":               {readings: []Reading{{}}},
		"one timeout at every reading":  {readings: []Reading{{Sent: 9000, Acked: 5000, Timeouts: 1}}},
		"loss that passes":              {readings: []Reading{frozen, frozen, frozen, moving}, closed: true},
		"lost late in a large download": {readings: []Reading{{Sent: 2 << 20, Acked: 1 << 20, Timeouts: 5}}},
		"no reply":                      {readings: []Reading{unacked}, reply: 1},
		"a freeze":                      {readings: []Reading{moving, moving, frozen}, freeze: 1},
		"a freeze that the app ends":    {readings: []Reading{frozen, {Reset: true}}, closed: true, freeze: 1},
	} {
		s := newSim(t)
		who, _ := s.Admitted(addr(1, 1), "alice", mtproto.TLS)
		trace := Trace{Detector: s.Detector, Customer: who}
		for i, age := 0, FirstReading; age != 0; i, age = i+1, trace.Next(age) {
			if c.closed && i == len(c.readings) {
				trace.Closed(age)
			}
			trace.Observe(c.readings[min(i, len(c.readings)-1)], age, false)
		}
		if got := s.stalls[modeOf(mtproto.TLS)]; got[Reply] != c.reply || got[Freeze] != c.freeze {
			t.Errorf("%s: the stalls are %v", name, got)
		}
	}
}

func BenchmarkRead(b *testing.B) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		b.Fatal(err)
	}
	defer unix.Close(fd)
	b.ReportAllocs()
	for b.Loop() {
		Read(fd)
	}
}
