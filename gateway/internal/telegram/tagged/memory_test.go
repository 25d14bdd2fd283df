package tagged

import (
	"testing"
	"time"

	"mmgate/gateway/internal/reason"
)

// part is the size of an answer, as for a piece of a file.
const part = 512 << 10

// serve sends count answers to each conn in the background, since the link may not be read for a while.
func (s *server) serve(count int, conns ...uint64) {
	go func() {
		for range count {
			for _, conn := range conns {
				out := s.writer.Append(nil, answer(conn, noise(part)))
				s.crypto.Send.Encrypt(out)
				if _, err := s.Write(out); err != nil {
					return // the clients miss their answers
				}
			}
		}
	}()
}

func (r *rig) memory(read func(*memory) bool) (ok bool) {
	r.shards[0].loop.Do(func() { ok = read(&r.shards[0].memory) })
	return ok
}

func TestClientsThatReadAreNotCutWhenMemoryIsFull(t *testing.T) {
	const bound, clients, parts = 4 << 20, 8, 4
	r := newRig(t)
	r.pauseLimit = time.Hour // however slow the machine is
	r.SetMemory(bound, 1)
	s := r.server(0)
	var users []*user
	var conns []uint64
	for range clients {
		u := r.user()
		users, conns = append(users, u), append(conns, u.greet(s))
	}
	s.serve(parts, conns...)
	r.eventually("the link is paused", func() bool { return r.memory(func(m *memory) bool { return m.paused }) })
	for range parts {
		for _, u := range users {
			if held := r.Stats().Held; held > bound+clients*chunkLen {
				t.Fatalf("%d bytes are held", held)
			}
			u.expect(noise(part))
		}
	}
	r.eventually("all memory is free", func() bool { return r.Stats() == Stats{Clients: clients} })
}

func TestAClientThatDoesNotReadIsCutWhenMemoryIsFull(t *testing.T) {
	r := newRig(t)
	r.pauseLimit = 50 * time.Millisecond
	r.SetMemory(0, 1)
	s := r.server(0)
	stuck, other := r.user(), r.user()
	conn, otherConn := stuck.greet(s), other.greet(s)
	for range 8 {
		s.send(answer(conn, noise(part)))
	}
	stuck.wantDone(reason.Memory)
	s.send(answer(otherConn, noise(64)))
	other.expect(noise(64))
}

func TestAStuckClientDoesNotSlowTheOthersForGood(t *testing.T) {
	r := newRig(t)
	r.SetMemory(16<<20, 1)
	s := r.server(0)
	stuck, other := r.user(), r.user()
	conn := stuck.greet(s)
	for range 20 {
		s.send(answer(conn, noise(part)))
	}
	r.eventually("the others are slowed", func() bool { return r.memory(func(m *memory) bool { return m.answers > m.share()*9/16 }) })
	stuck.home.Do(func() { stuck.client.progressed, stuck.client.shard.memory.nextCheck = -stuckAfter, 0 })
	other.send(noise(64))
	stuck.wantDone(reason.Memory)
}

func TestRequestsAreSlowedWhileMemoryIsShort(t *testing.T) {
	const requests = 4
	r := newRig(t)
	r.pauseLimit = time.Hour
	r.SetMemory(16<<20, 1)
	s := r.server(0)
	hog, u := r.user(), r.user()
	hogConn, conn := hog.greet(s), u.greet(s)
	for range 10 {
		s.send(answer(hogConn, noise(part)))
	}
	s.send(answer(conn, noise(part)))
	r.eventually("memory is short", func() bool {
		return r.memory(func(m *memory) bool { return m.short() && u.client.out.len > 0 })
	})

	var burst []byte
	for range requests {
		burst = append(burst, u.frame(noise(200))...)
	}
	began := time.Now()
	u.write(burst)
	for range requests {
		s.request()
	}
	if took := time.Since(began); took < (requests-2)*requestGap {
		t.Errorf("%d requests passed within %v", requests, took)
	}
}

func TestALinkWithoutClientsAsksToBeReplaced(t *testing.T) {
	r := newRig(t)
	s := r.server(0)
	u := r.user()
	asked := make(chan struct{}, 1)
	u.home.Do(func() { s.link.MaxIdle, s.link.Idle = time.Millisecond, func() { asked <- struct{}{} } })
	u.Close()
	receive(t, asked)
}
