package tagged

import (
	"bytes"
	"testing"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/telegram/rpc"
)

// A pair is two links of one loop that have both had an upload. Each has one
// client so far, and the second link's first part of a file is pending.
type pair struct {
	*rig
	servers [2]*server
	users   [2]*user
	part    []byte
}

func newPair(t *testing.T, wait time.Duration) *pair {
	p := &pair{rig: newRig(t), part: noise(128 << 10)}
	p.shards[0].loop.Do(func() { p.shards[0].batcher.wait, p.shards[0].batcher.timeout = wait, time.Hour })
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

func (p *pair) waitPending() {
	p.eventually("the packet is pending", func() (pending bool) {
		p.shards[0].loop.Do(func() { pending = p.users[1].client.link.pendingChunks > 0 })
		return pending
	})
}

func TestAPendingUploadLeavesInTime(t *testing.T) {
	p := newPair(t, batchWait)
	p.want(1, p.part)
}

func TestOnlyOtherClientsPassAPendingUpload(t *testing.T) {
	p := newPair(t, time.Hour)
	p.waitPending()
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

func TestABatchIsSentWhenEveryLinkHasEnough(t *testing.T) {
	p := newPair(t, time.Hour)
	parts := enoughChunks / (len(p.part)/chunkLen + 1)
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

func TestALinkMayDieWithPendingUploads(t *testing.T) {
	p := newPair(t, time.Hour)
	p.waitPending()
	p.servers[1].Close()
	p.users[1].wantDone(reason.LinkLost)
	p.users[0].send(p.part)
	p.want(0, p.part)
}
