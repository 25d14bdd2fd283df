package tagged

import (
	"bytes"
	"testing"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/telegram/rpc"
)

// A pair is two links of one loop that have both had an upload. Each has one
// client so far, and the second link's first part of a file is parked.
type pair struct {
	*rig
	servers [2]*server
	users   [2]*user
	part    []byte
}

func newPair(t *testing.T, wait time.Duration) *pair {
	p := &pair{rig: newRig(t), part: noise(128 << 10)}
	p.hosts[0].loop.Do(func() { p.hosts[0].convoy.wait, p.hosts[0].convoy.memory = wait, time.Hour })
	for i := range p.users {
		p.servers[i] = p.server(2 * i)
		p.users[i] = p.user()
	}
	p.users[0].send(p.part)
	p.want(0, p.part) // alone, it waits for nobody
	p.users[1].send(p.part)
	return p
}

func (p *pair) want(i int, packet []byte) {
	p.t.Helper()
	if _, got := p.servers[i].request(); !bytes.Equal(got, packet) {
		p.t.Fatalf("link %d carried %d bytes, want the packet of %d", i, len(got), len(packet))
	}
}

func (p *pair) waitParked() {
	p.eventually("the packet is parked", func() (parked bool) {
		p.hosts[0].loop.Do(func() { parked = p.users[1].client.link.parkedChunks > 0 })
		return parked
	})
}

func TestAParkedUploadLeavesInTime(t *testing.T) {
	p := newPair(t, convoyWait)
	p.want(1, p.part)
}

func TestOnlyOtherClientsPassAParkedUpload(t *testing.T) {
	p := newPair(t, time.Hour)
	p.waitParked()
	for range p.servers { // a new client for each link
		p.user().send(noise(64))
	}
	p.want(1, noise(64))
	p.users[1].send(noise(68))
	p.want(1, p.part)
	p.want(1, noise(68))
}

func TestAClientsLastUploadComesBeforeItsClose(t *testing.T) {
	p := newPair(t, time.Hour)
	p.users[1].Close()
	p.want(1, p.part)
	if got := p.servers[1].recv(); rpc.Type(le.Uint32(got)) != rpc.CloseConn {
		t.Errorf("the server got %x, want a close", got)
	}
}

func TestTheConvoyLeavesWhenEveryLinkIsRipe(t *testing.T) {
	p := newPair(t, time.Hour)
	parts := ripeChunks / (len(p.part)/chunkLen + 1)
	for i, u := range p.users {
		for range parts + 1 - i {
			u.send(p.part)
		}
	}
	for range parts + 1 {
		p.want(0, p.part)
		p.want(1, p.part)
	}
}

func TestALinkMayDieWithParkedUploads(t *testing.T) {
	p := newPair(t, time.Hour)
	p.waitParked()
	p.servers[1].Close()
	p.users[1].wantDone(reason.LinkLost)
	p.users[0].send(p.part)
	p.want(0, p.part)
}
