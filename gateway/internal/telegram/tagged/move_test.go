package tagged

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/rpc"
)

// A move joins two carriers as an upgrade joins two processes.
type move struct {
	t testing.TB
	*Sender
	*Receiver
}

func (r *rig) startMove(to *rig, clientsPerBatch int) move {
	m := move{r.t, r.NewSender(), to.NewReceiver()}
	m.limit = clientsPerBatch
	return m
}

// step moves one batch, and returns it, or nil.
func (m move) step() *Batch {
	b := m.Next()
	if b == nil {
		return nil
	}
	ack, err := m.Receive(b.State, b.FDs, func(loop *relay.Loop, i int, c *Client) (Owner, relay.BillingMeter) {
		u := b.Owners[i].(*user)
		if u.refused {
			return nil, nil
		}
		u.client, u.home = c, loop
		return u, u.meter
	})
	check(m.t, err)
	check(m.t, m.Done(ack))
	return b
}

// first moves a batch of one client, and returns that client.
func (m move) first() *user { return m.step().Owners[0].(*user) }

func (m move) finish() {
	for m.step() != nil {
	}
	m.Close()
}

func (r *rig) moveTo(to *rig) { r.startMove(to, batchClients).finish() }

// waitRead waits until the gateway has read all that was written to a unix socket.
func (r *rig) waitRead(peer *os.File) {
	r.t.Helper()
	raw, err := peer.SyscallConn()
	check(r.t, err)
	r.eventually("the bytes are read", func() (empty bool) {
		check(r.t, raw.Control(func(fd uintptr) {
			n, err := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			empty = err == nil && n == 0
		}))
		return empty
	})
}

// drip writes b a byte at a time, and moves everything to the other carrier after each.
func drip(rigs *[2]*rig, peer *os.File, b []byte) {
	for i := range b {
		_, err := peer.Write(b[i : i+1])
		check(rigs[0].t, err)
		rigs[0].waitRead(peer)
		rigs[0].moveTo(rigs[1])
		rigs[0], rigs[1] = rigs[1], rigs[0]
	}
}

func (s *server) wantRequest(conn uint64, packet []byte) {
	s.t.Helper()
	if gotConn, got := s.request(); gotConn != conn || !bytes.Equal(got, packet) {
		s.t.Fatalf("got %d bytes from conn %x, want a packet of %d from %x", len(got), gotConn, len(packet), conn)
	}
}

func (s *server) wantClose(conn uint64) {
	s.t.Helper()
	if got := s.recv(); rpc.Type(le.Uint32(got)) != rpc.CloseConn || le.Uint64(got[4:]) != conn {
		s.t.Fatalf("the server got %x, want the close of %x", got, conn)
	}
}

func (u *user) wantEOF() {
	u.t.Helper()
	if n, err := u.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		u.t.Fatalf("read %d bytes and %v, want a clean end", n, err)
	}
}

// greeted returns n users that the server knows, with their conns.
func (r *rig) greeted(s *server, n int) map[*user]uint64 {
	conns := map[*user]uint64{}
	for range n {
		u := r.user()
		conns[u] = u.greet(s)
	}
	return conns
}

func TestAnUploadMovesAtEveryByte(t *testing.T) {
	t.Parallel()
	rigs := [2]*rig{newRigOf(t, 2), newRigOf(t, 1)}
	s, key := rigs[0].server(1), ctr.New([32]byte{1}, [16]byte{2})
	u := rigs[0].user(func(p *Plan) { p.TLS, p.Session.Framing, p.Session.Up = true, mtproto.Padded, key })
	rigs[0].eventually("the client is on the link", func() bool { return u.placed.Load() == 1 })
	u.up = key
	var wire []byte
	for _, padded := range [][]byte{noise(67), noise(13), noise(60)} { // the second is too short, and is dropped
		for record := range slices.Chunk(u.frame(padded), 29) {
			header := make([]byte, mtproto.RecordHeaderLen)
			mtproto.PutRecordHeader(header, len(record))
			wire = slices.Concat(wire, header, record)
		}
	}
	conn := u.client.origin.Conn
	drip(&rigs, u.File, wire)
	s.wantRequest(conn, noise(67)[:64])
	s.wantRequest(conn, noise(60))
	u.Close()
	s.wantClose(conn)
	u.wantDone(reason.None)
}

func TestADownloadMovesAtEveryByte(t *testing.T) {
	t.Parallel()
	rigs := [2]*rig{newRigOf(t, 1), newRigOf(t, 3)}
	s, key := rigs[0].server(2), ctr.New([32]byte{3}, [16]byte{4})
	u := rigs[0].user(func(p *Plan) { p.Session.Framing, p.Session.Down = mtproto.Padded, key })
	u.down = key
	conn, sizes := u.greet(s), []int{4, 100, 56, 60, 64, 68}
	var wire []byte
	for _, size := range sizes {
		wire = s.writer.Append(wire, answer(conn, noise(size)))
	}
	wire = s.writer.AppendControl(wire, rpc.Ping, 7)
	s.crypto.Send.Encrypt(wire)
	drip(&rigs, s.File, wire)

	read := func(n int) []byte {
		b := make([]byte, n)
		_, err := io.ReadFull(u.File, b)
		check(t, err)
		u.down.XOR(b, b)
		return b
	}
	for _, size := range sizes {
		if padded := int(le.Uint32(read(4))); padded&^rpc.MaxPadding != size || !bytes.Equal(read(padded)[:size], noise(size)) {
			t.Fatalf("a packet of %d bytes came changed, as %d", size, padded)
		}
	}
	if got := s.recv(); rpc.Type(le.Uint32(got)) != rpc.Pong {
		t.Errorf("the server got %x, want a pong", got)
	}
}

func TestQueuedBytesMoveBothWaysAndAreBilledOnce(t *testing.T) {
	old, next := newRig(t), newRig(t)
	before, after := new(dripMeter), new(dripMeter)
	s, u := old.server(0), old.user(func(p *Plan) { p.Meter = freeMeter{before} })
	u.meter = freeMeter{after}
	conn := u.greet(s)
	s.send(answer(conn, noise(part)))
	old.waitRead(s.File)
	u.home.Do(func() { u.client.link.full = true })
	u.send(noise(1000))
	old.waitRead(u.File)
	u.home.Do(func() { // the server has taken part of a block
		l := u.client.link
		l.shard.encrypt(l)
		n, _, _ := l.out.send(l.fd, 5)
		l.encrypted, l.cursor = l.encrypted-n, cursor{}
	})
	m := old.startMove(next, 1)
	held := old.Stats().Held
	m.finish()
	if was, is := old.Stats(), next.Stats(); was != (Stats{}) || is.Clients != 1 || is.Held < held-chunkLen || held == 0 {
		t.Errorf("%d bytes were held; the old carrier now has %+v and the new %+v", held, was, is)
	}
	u.expect(noise(part))
	s.wantRequest(conn, noise(1000))
	u.Close()
	u.wantDone(reason.None)
	if up, down := before.up.Load()+after.up.Load(), before.down.Load()+after.down.Load(); up != 68+1004 || down != part+4 {
		t.Errorf("billed %d up and %d down", up, down)
	}
}

// A freeMeter counts as a dripMeter does, and allows everything.
type freeMeter struct{ *dripMeter }

func (freeMeter) Allow(_ bool, want int) (int, time.Duration) { return want, 0 }

func TestFramesFollowAPartlySentBlock(t *testing.T) {
	old, next := newRig(t), newRig(t)
	s := old.server(0)
	conns := old.greeted(s, 2)
	m := old.startMove(next, 1)
	u := m.first()
	u.send(noise(3 * chunkLen))
	old.waitRead(u.File)
	var last *Batch
	l := m.Sender.link
	l.shard.loop.Do(func() { // in one turn of the loop, so that the rest is not sent
		l.control(rpc.Ping, 1)
		l.shard.encrypt(l)
		n, _, _ := l.out.send(l.fd, 5)
		l.encrypted, l.cursor = l.encrypted-n, cursor{}
		b := draft{limit: 1}
		m.takeFrom(l, &b)
		b.State, last = encode(&b.saved), &b.Batch
	})
	_, err := m.Receive(last.State, last.FDs, func(*relay.Loop, int, *Client) (Owner, relay.BillingMeter) { return last.Owners[0], nil })
	check(t, err)
	s.recv()
	s.wantRequest(conns[u], noise(3*chunkLen))
}

func TestAPendingUploadMovesWithItsLink(t *testing.T) {
	p := newPair(t, time.Hour)
	p.waitPending()
	p.moveTo(newRig(t))
	p.want(1, p.part)
}

func TestAClientIsServedBeforeItsLinkHasMoved(t *testing.T) {
	old, next := newRig(t), newRig(t)
	s := old.server(0)
	conns := old.greeted(s, 5)
	m := old.startMove(next, 1)
	u := m.first()

	u.send(noise(100))
	old.waitRead(u.File)
	m.step()
	s.wantRequest(conns[u], noise(100))

	s.send(answer(conns[u], noise(200)))
	old.waitRead(s.File)
	m.step()
	u.expect(noise(200))

	u.Close()
	u.wantDone(reason.None)
	m.step()
	s.wantClose(conns[u])
	if len(s.ended) > 0 || old.Stats().Clients != 1 {
		t.Fatalf("the link has moved too soon: %+v", old.Stats())
	}
	m.finish()
	check(t, receive(t, s.ended))
	next.user().greet(s)
}

func TestBusyClientsMoveBackAndForth(t *testing.T) {
	const users, packets, inFlight = 8, 60, 3
	rigs := [2]*rig{newRig(t), newRigOf(t, 1)}
	rigs[0].tcp = true
	s := rigs[0].server(1)
	var busy sync.WaitGroup
	var seed uint64
	for u := range rigs[0].greeted(s, users) {
		seed++
		random, sizes := rand.New(rand.NewPCG(seed, 0)), make([]int, packets)
		for i := range sizes {
			sizes[i] = 64 + 4*random.IntN(1<<random.IntN(16))
		}
		busy.Go(func() {
			for group := range slices.Chunk(sizes, inFlight) {
				for _, size := range group {
					u.send(noise(size))
				}
				for _, size := range group {
					u.expect(noise(size))
				}
			}
		})
	}
	busy.Go(func() {
		for range users * packets {
			s.send(answer(s.request()))
		}
	})
	done := make(chan struct{})
	go func() {
		busy.Wait()
		close(done)
	}()
	for i := 0; ; i++ {
		rigs[i%2].startMove(rigs[1-i%2], 2).finish()
		select {
		case <-done:
			return
		case <-time.After(time.Millisecond):
		}
	}
}

func TestWhenAMoveFailsEachSideKeepsWhatWorks(t *testing.T) {
	old, next := newRig(t), newRig(t)
	s := old.server(0)
	conns := old.greeted(s, 2)
	m := old.startMove(next, 1)
	moved := m.first()
	m.Fail()
	m.Close()
	moved.wantDone(reason.LinkLost)
	s.wantClose(conns[moved])
	delete(conns, moved)
	for stayed, conn := range conns {
		stayed.send(noise(100))
		s.wantRequest(conn, noise(100))
		s.send(answer(conn, noise(100)))
		stayed.expect(noise(100))
	}
}

func TestALinkMayDieWhileItsClientsMove(t *testing.T) {
	old, next := newRig(t), newRig(t)
	s := old.server(0)
	conns := old.greeted(s, 3)
	m := old.startMove(next, 1)
	m.step()
	for _, conn := range conns {
		s.send(answer(conn, noise(part))) // more than a socket takes
	}
	s.Close()
	if receive(t, s.ended) == nil {
		t.Error("the link ended without an error")
	}
	m.finish()
	if was := old.Stats(); was != (Stats{}) {
		t.Errorf("the old carrier still has %+v", was)
	}
	for u := range conns {
		u.expect(noise(part))
		u.wantDone(reason.LinkLost)
	}
}

func TestTheServerMayCloseAClientThatHasMovedAhead(t *testing.T) {
	old := newRig(t)
	s := old.server(0)
	conns := old.greeted(s, 2)
	m := old.startMove(newRig(t), 1)
	u := m.first()
	s.send(answer(conns[u], noise(64)))
	s.send(le.AppendUint64(le.AppendUint32(nil, uint32(rpc.CloseExt)), conns[u]))
	old.waitRead(s.File)
	m.finish()
	u.expect(noise(64))
	u.wantEOF()
}

func TestWhatWaitsForTheNextBatchIsBounded(t *testing.T) {
	const parts = 8
	old, next := newRig(t), newRig(t)
	s := old.server(0)
	conns := old.greeted(s, 2)
	m := old.startMove(next, 1)
	u := m.first()
	go func() {
		for range parts {
			u.send(noise(part))
		}
	}()
	s.serve(parts, conns[u])
	var up, down int
	old.eventually("both directions are held back", func() (held bool) {
		from, to := m.Sender.link, m.Receiver.link
		from.shard.loop.Do(func() { held, down = from.paused(), from.outgoing.size })
		to.shard.loop.Do(func() { held, up = held && len(to.stalled) > 0, to.incoming.size })
		return held
	})
	if up > 2*batchBytes || down > batchBytes+linkRead {
		t.Errorf("%d bytes wait to go up and %d down", up, down)
	}
	m.finish()
	reader := &user{File: u.File, t: t} // with a buffer of its own
	for range parts {
		reader.expect(noise(part))
	}
	for range parts {
		s.wantRequest(conns[u], noise(part))
	}
}

func TestAClientThatCannotMoveIsClosedCleanly(t *testing.T) {
	old := newRig(t)
	s := old.server(0)
	finished, refused := old.user(), old.user()
	conns := [...]uint64{finished.greet(s), refused.greet(s)}

	s.send(answer(conns[0], noise(part)))
	old.waitRead(s.File)
	finished.client.Finish()
	s.wantClose(conns[0])
	finished.expect(noise(part))
	finished.wantEOF()
	finished.wantDone(reason.None)

	refused.refused = true
	old.moveTo(newRig(t))
	s.wantClose(conns[1])
	refused.wantEOF()
}

func TestARetiredLinkStaysRetired(t *testing.T) {
	old, next := newRig(t), newRig(t)
	s, u := old.server(0), old.user()
	conn := u.greet(s)
	old.Retire(s.link)
	old.moveTo(next)
	if route := next.Find(2); route.Slots != 0 {
		t.Errorf("it takes new clients: %+v", route)
	}
	u.Close()
	s.wantClose(conn)
	if _, err := s.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the link ended with %v", err)
	}
}

func TestTimersGoOnFromWhereTheyWere(t *testing.T) {
	const long = time.Hour
	old, next := newRig(t), newRig(t)
	old.pingInterval, next.pingInterval = long, long
	s, u := old.server(0), old.user(func(p *Plan) { p.Idle = long })
	conn := u.greet(s)
	u.home.Do(func() {
		u.client.active -= long
		u.client.link.heard -= long
	})
	old.moveTo(next)
	u.wantDone(reason.Idle)
	got := []rpc.Type{rpc.Type(le.Uint32(s.recv())), rpc.Type(le.Uint32(s.recv()))}
	if !slices.Contains(got, rpc.Ping) || !slices.Contains(got, rpc.CloseConn) {
		t.Errorf("the server got %x, want a ping and the close of %x", got, conn)
	}
}

func TestABatchThatCannotBeReadIsClosed(t *testing.T) {
	old := newRig(t)
	s, u := old.server(0), old.user()
	u.greet(s)
	b := old.NewSender().Next()
	if _, err := newRig(t).NewReceiver().Receive(b.State[:len(b.State)-1], b.FDs, nil); err == nil {
		t.Error("a batch that is cut short was taken")
	}
	for _, peer := range []*os.File{s.File, u.File} {
		if _, err := peer.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("a socket ended with %v", err)
		}
	}
}
