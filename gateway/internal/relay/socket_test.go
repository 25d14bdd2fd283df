package relay

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// sendUrgent writes b with an urgent byte in its middle.
func sendUrgent(c *net.TCPConn, b []byte) {
	must(c.Write(b[:len(b)/2]))
	_ = must(c.SyscallConn()).Control(func(fd uintptr) { must(0, unix.Send(int(fd), []byte{'!'}, unix.MSG_OOB)) })
	must(c.Write(b[len(b)/2:]))
}

func TestEveryKindOfReadPassesAnUrgentByte(t *testing.T) {
	same := codecFunc(func(b []byte) ([]byte, bool) { return b, true })
	for name, side := range map[string]Side{"splice": {}, "recv": {Codec: same}, "readv": {Framing: testFraming}} {
		for _, c := range []struct{ closed, unannounced bool }{{}, {closed: true}, {closed: true, unannounced: true}} {
			r := newRig(t, startLoop(t, Options{}), Plan{Server: side})
			data := noise(10_000)
			r.loop.Do(func() { // the loop finds everything queued
				r.pipe.down.readLog = maxReadLog
				sendUrgent(r.server, data)
				if c.closed {
					_ = r.server.CloseWrite()
				}
				if c.unannounced { // the urgent byte came after the event that is being served
					r.pipe.Ready(int(r.pipe.down.fd), unix.EPOLLIN)
				}
			})
			got := make([]byte, len(data))
			if side.Framing != nil {
				got = make([]byte, len(data)+2*frameHeaderLen)
			}
			if n, err := io.ReadFull(r.client, got); err != nil {
				t.Fatalf("%s %+v: after %d bytes: %v", name, c, n, err)
			}
			if side.Framing != nil {
				got = unframe(t, got)
			}
			if !bytes.Equal(got, data) {
				t.Errorf("%s %+v: the bytes differ", name, c)
			}
		}
	}
}

func TestEAGAINAtAnUrgentByteIsNotBelieved(t *testing.T) {
	peer, fd := tcpPair(t)
	defer closeFD(fd)
	sendUrgent(peer, []byte("ab"))
	await(t, startLoop(t, Options{}), "the urgent byte arrives", func() bool { return Poll(fd).urgent() })
	seen, b := Poll(fd), make([]byte, 10)
	if !seen.AfterRead(fd, 0, len(b), unix.EAGAIN).Readable() {
		t.Error("a socket with bytes in it counts as empty")
	}
}

func TestAClientsResetDoesNotWaitForAFrozenServer(t *testing.T) {
	r := newRig(t, startLoop(t, Options{}), Plan{})
	go pour(r.client, noise(32<<20))
	await(t, r.loop, "the upload stalls", func() bool { return r.pipe.up.blocked && r.loop.now-r.pipe.active > clientLinger })
	r.loop.Do(func() {
		_ = r.client.SetLinger(0)
		r.client.Close()
		r.pipe.Ready(r.pipe.ClientFD(), unix.EPOLLERR)
		if r.pipe.Running() && r.pipe.extra.giveUp > r.loop.now+clientLinger {
			t.Errorf("the pipe lingers for %v", r.pipe.extra.giveUp-r.loop.now)
		}
	})
	r.wantEnd(t, Broken)
	if _, err := io.ReadAll(r.server); !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("the server's stream ended with %v", err)
	}
}

func TestOnlySoManyFastFlowsGetALargeWindow(t *testing.T) {
	l := startLoop(t, Options{})
	l.Do(func() { l.released = releasedPerLoop - 1 })
	hurry := func(want windowState) *rig {
		r := newRig(t, l, Plan{})
		l.Do(func() { r.pipe.down.window, r.pipe.down.out.batches = fixed, batchesUntilRelease })
		go pour(r.server, noise(100_000))
		readAll(t, r.client)
		l.Do(func() {
			if got := r.pipe.down.window; got != want {
				t.Errorf("the window's state is %d, want %d", got, want)
			}
		})
		return r
	}
	first := hurry(released)
	hurry(fixed)
	l.Do(first.pipe.Abort)
	hurry(released)
}

func TestASilentPeerIsLostWithinTwoMinutes(t *testing.T) {
	const start, never = time.Hour, time.Duration(0)
	ago := func(d time.Duration) uint32 { return uint32(d.Milliseconds()) }
	for name, c := range map[string]struct {
		info func(elapsed time.Duration) unix.TCPInfo
		lost time.Duration
	}{
		"vanished": {func(e time.Duration) unix.TCPInfo {
			return unix.TCPInfo{Retransmits: 1, Last_ack_recv: ago(e)}
		}, 90 * time.Second},
		"vanished after a long idle time": {func(e time.Duration) unix.TCPInfo {
			return unix.TCPInfo{Retransmits: 1, Last_ack_recv: ago(e + 30*time.Minute)}
		}, 90 * time.Second},
		"vanished behind a closed window": {func(e time.Duration) unix.TCPInfo {
			return unix.TCPInfo{Probes: uint8(1 + e/(15*time.Second)), Last_ack_recv: ago(e)}
		}, 90 * time.Second},
		"lossy, but answering each minute": {func(e time.Duration) unix.TCPInfo {
			return unix.TCPInfo{Retransmits: 3, Last_ack_recv: ago(e % time.Minute)}
		}, never},
		"not reading, and probed every two minutes": {func(e time.Duration) unix.TCPInfo {
			return unix.TCPInfo{Last_ack_recv: ago(e % (2 * time.Minute))}
		}, never},
		"not reading, and every other probe is lost": {func(e time.Duration) unix.TCPInfo {
			e %= 4 * time.Minute
			return unix.TCPInfo{Probes: uint8(e / (2 * time.Minute)), Last_ack_recv: ago(e)}
		}, never},
	} {
		var q SendQueue
		q.Init(-1, false, time.Minute)
		lost := never
		for elapsed := time.Duration(0); elapsed < 20*time.Minute && lost == never; elapsed += recheck {
			if info := c.info(elapsed); q.peerLost(&info, start+elapsed) {
				lost = elapsed
			}
		}
		if lost != c.lost {
			t.Errorf("%s: lost after %v, want %v", name, lost, c.lost)
		}
	}
}

func TestOnlyAPathThatFillsTheSendBufferIsRetried(t *testing.T) {
	_, fd := tcpPair(t)
	defer closeFD(fd)
	must(0, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 200<<10)) // which the kernel doubles
	var q SendQueue
	q.Init(fd, false, 0)
	for want, infos := range map[uint8][]unix.TCPInfo{
		26: {{Unacked: 300, Snd_mss: 1000, Min_rtt: 80_000}},
		0:  {{}, {Unacked: 10, Snd_mss: 1000, Min_rtt: 80_000}, {Unacked: 300, Snd_mss: 1000, Min_rtt: 80_000, Retransmits: 1}},
	} {
		for _, info := range infos {
			if got := q.retryMillis(&info); got != want {
				t.Errorf("%d segments in flight, %d retransmissions: retry after %d ms, want %d", info.Unacked, info.Retransmits, got, want)
			}
		}
	}
}
