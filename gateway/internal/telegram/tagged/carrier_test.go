package tagged

import (
	"bytes"
	"errors"
	"io"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/rpc"
)

func TestUploadsSurviveAnyCut(t *testing.T) {
	r := newRig(t)
	s, packet := r.server(0), noise(smallRun+64)
	u := r.user(func(p *Plan) { p.TLS = true })
	for cut := range len(packet) + 14 {
		wire := slices.Concat([]byte("\x17\x03\x03\x00\x02"), u.frame(packet)[:2], []byte("hhhhh"), u.buf[2:])
		mtproto.PutRecordHeader(wire[7:], len(packet)+2)
		var err error
		u.home.Do(func() { err = errors.Join(u.client.decode(wire[:cut]), u.client.decode(wire[cut:])) })
		if _, got := s.request(); err != nil || !bytes.Equal(got, packet) {
			t.Fatalf("cut at %d, the packet changed: %v", cut, err)
		}
	}
}

func TestPacketsOfEverySizeNearAChunksEnd(t *testing.T) {
	r := newRig(t)
	s := r.server(0)
	u := r.user()
	for size := chunkLen - rpc.RequestHead - 32; size <= chunkLen+32; size += 4 {
		u.send(noise(size))
		conn, packet := s.request()
		s.send(answer(conn, packet))
		u.expect(noise(size))
	}
	r.eventually("the idle client holds no memory", func() bool { return r.Stats().Held == 0 })
}

func TestNoPacketIsLeftBelowALowWaterMark(t *testing.T) {
	r := newRig(t)
	r.tcp, r.pingInterval = true, time.Hour // a ping would read the link
	s := r.server(0)
	u := r.user()
	for _, size := range []int{64, 300 << 10, 64, bulkRead, minAwait, 64, rpc.MaxPacket, 64} {
		u.send(noise(size))
		s.send(answer(s.request()))
		u.expect(noise(size))
	}
}

func TestEarlyBytesComeFirstAndNonsenseIsDropped(t *testing.T) {
	r := newRig(t)
	s := r.server(0)
	u := r.user(func(p *Plan) { p.Early = slices.Concat([]byte("\x04\x00\x00\x00runt\x40\x00\x00\x00"), noise(64)) })
	u.send(noise(52))
	u.send(make([]byte, 2*chunkLen)) // in the clear, and no key exchange
	u.send(noise(56))
	for _, size := range []int{64, 56} {
		if _, got := s.request(); !bytes.Equal(got, noise(size)) {
			t.Fatalf("got %x, want the packet of %d bytes", got, size)
		}
	}
}

func TestAWaitingClientGetsALinkOnAnotherLoop(t *testing.T) {
	r := newRig(t)
	r.route.Store(&middle.Route{Wait: true})
	u := r.user()
	u.home.Do(func() { u.client.active += time.Hour }) // patient however slow the machine is
	s := r.server(1)
	conn := u.greet(s)
	u.client.Cut(reason.Quota)
	u.wantDone(reason.Quota)
	if n := u.placed.Load(); n != 1 {
		t.Errorf("the owner heard %d times that the client is placed", n)
	}
	if got := s.recv(); rpc.Type(le.Uint32(got)) != rpc.CloseConn || le.Uint64(got[4:]) != conn {
		t.Errorf("the server got %x, want the client's close", got)
	}
}

func TestACutCannotBeLostBetweenLoops(t *testing.T) {
	r := newRig(t)
	r.server(1)
	for range 200 {
		u := r.user()
		u.client.Cut(reason.Removed)
		u.wantDone(reason.Removed)
	}
}

func TestAWaitingClientGoesDirectFromItsOwnLoop(t *testing.T) {
	r := newRig(t)
	r.route.Store(&middle.Route{DC: 2, Slots: 1 << 1}) // a link that has just died
	u := r.user()
	r.route.Store(new(middle.Route))
	receive(t, u.direct)
	if got := r.Stats(); got != (Stats{Missed: 1}) || u.placed.Load() != 0 {
		t.Errorf("stats %+v, placed %d times", got, u.placed.Load())
	}
}

func TestASilentLinkIsPingedAndThenGivenUp(t *testing.T) {
	r := newRig(t)
	r.pingInterval = 200 * time.Millisecond
	s := r.server(0)
	if err := receive(t, s.ended); err == nil {
		t.Error("the link ended without an error")
	}
	if got := s.recv(); rpc.Type(le.Uint32(got)) != rpc.Ping {
		t.Errorf("the server got %x, want a ping", got)
	}
}

func TestARetiredLinkServesUntilItsLastClientLeaves(t *testing.T) {
	r := newRig(t)
	s := r.server(0)
	u := r.user()
	r.Retire(s.link)
	s.send(answer(u.greet(s), noise(64)))
	u.expect(noise(64))
	u.Close()
	u.wantDone(reason.None)
	check(t, receive(t, s.ended))
}

func TestAnswersForStrangersAreRefused(t *testing.T) {
	s := newRig(t).server(0)
	s.send(answer(99, noise(64)))
	if got := s.recv(); rpc.Type(le.Uint32(got)) != rpc.CloseConn || le.Uint64(got[4:]) != 99 {
		t.Errorf("the server got %x, want a close", got)
	}
}

func TestAnIdleClientIsCut(t *testing.T) {
	r := newRig(t)
	r.server(0)
	r.user(func(p *Plan) { p.Idle = 10 * time.Millisecond }).wantDone(reason.Idle)
}

func TestAFullLinkHoldsItsClientsBack(t *testing.T) {
	const packets = 64
	r := newRig(t)
	s, packet := r.server(0), noise(256<<10)
	u := r.user()
	go func() {
		for range packets {
			if _, err := u.Write(u.frame(packet)); err != nil {
				return
			}
		}
	}()
	var chunks int32
	r.eventually("the client is held back", func() (stalled bool) {
		u.home.Do(func() { stalled, chunks = u.client.stalled && u.client.link.full, u.client.link.out.chunks })
		return stalled
	})
	if most := int32(congestedChunks + 2*len(packet)/chunkLen + 2); chunks > most {
		t.Errorf("the link holds %d chunks, over %d", chunks, most)
	}
	for range packets {
		if _, got := s.request(); !bytes.Equal(got, packet) {
			t.Fatal("a packet changed")
		}
	}
}

func TestWhenMemoryRunsOutTheOldestHolderGoes(t *testing.T) {
	r := newRig(t)
	r.SetMemory(0, 1)
	s, packet := r.server(0), noise(900<<10)
	hoard := func(held int64) *user {
		u := r.user()
		u.write(u.frame(packet)[:len(packet)])
		r.eventually("the packet is held", func() bool { return r.Stats().Held >= held })
		return u
	}
	oldest, younger := hoard(int64(len(packet))), hoard(2*int64(len(packet)))
	r.user().send(packet)
	oldest.wantDone(reason.Memory)
	if _, got := s.request(); !bytes.Equal(got, packet) {
		t.Error("the honest client's packet changed")
	}
	younger.write(younger.buf[len(packet):])
	if _, got := s.request(); !bytes.Equal(got, packet) {
		t.Error("the younger client's packet changed")
	}
}

// A dripMeter allows a few bytes at a time, and makes every other call wait.
type dripMeter struct {
	calls    int
	up, down atomic.Int64
}

func (m *dripMeter) Allow(_ bool, want int) (int, time.Duration) {
	m.calls++
	return min(want, 1000) * (m.calls % 2), time.Millisecond
}

func (m *dripMeter) Spend(up bool, n int) {
	map[bool]*atomic.Int64{true: &m.up, false: &m.down}[up].Add(int64(n))
}

func (m *dripMeter) Hold(bool, int)      {}
func (m *dripMeter) Bill(up bool, n int) { m.Spend(up, n) }

func TestTheMeterRationsAndSeesEveryByte(t *testing.T) {
	r, m := newRig(t), new(dripMeter)
	s := r.server(0)
	u := r.user(func(p *Plan) { p.Meter = m })
	u.send(noise(20000))
	conn, _ := s.request()
	s.send(answer(conn, noise(30000)))
	s.Close()
	u.expect(noise(30000)) // although the link has died since
	u.wantDone(reason.LinkLost)
	if _, err := u.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the connection ended with %v", err)
	}
	if m.up.Load() != 20004 || m.down.Load() != 30004 || m.calls < 100 {
		t.Errorf("billed %d up and %d down in %d calls", m.up.Load(), m.down.Load(), m.calls)
	}
}

func TestRelayingDoesNotAllocate(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes sync.Pool drop buffers")
	}
	r := newRig(t)
	s, packet := r.server(0), noise(40<<10)
	u := r.user()
	reply := answer(u.greet(s), packet)
	if n := testing.AllocsPerRun(200, func() {
		u.send(packet)
		s.request()
		s.send(reply)
		u.expect(packet)
	}); n != 0 {
		t.Errorf("a round trip allocates %v times", n)
	}
}

func TestAnIdleClientIsSmall(t *testing.T) {
	if size := unsafe.Sizeof(Client{}); size > 576 {
		t.Errorf("a Client takes %d bytes", size)
	}
}
