package tagged

import (
	"bytes"
	"slices"
	"testing"

	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/rpc"
)

// uploaded gives a client's stream to decode in pieces, and returns what that
// queues on its link. The link is full, so its loop need not run.
func uploaded(t *testing.T, framing mtproto.Framing, plain []byte, piece int) (frames []byte, err error) {
	loop := new(relay.Loop)
	sh := &shard{loop: loop, batcher: batcher{loop: loop, batch: 1}}
	sh.memory.shard = sh
	l := &link{Link: new(middle.Link), shard: sh, socket: socket{full: true}}
	c := &Client{shard: sh, link: l, origin: rpc.Origin{Framing: framing}}
	wire := make([]byte, len(plain))
	new(ctr.Stream).XOR(wire, plain)
	for part := range slices.Chunk(wire, piece) {
		if err = c.decode(part); err != nil {
			break
		}
	}
	if int(c.packet.len) > rpc.RequestHead+len(plain) {
		t.Errorf("%d bytes make us hold %d", len(plain), c.packet.len)
	}
	for len(frames) < int(l.out.len) {
		frames = append(frames, l.cursor.seek(&l.out, len(frames))...)
	}
	return frames, err
}

// Whatever a client sends, and however it is cut, its link gets the same whole frames.
func FuzzUpload(f *testing.F) {
	framings := []mtproto.Framing{mtproto.Abridged, mtproto.Intermediate, mtproto.Padded}
	f.Add(uint8(0), uint16(0), slices.Concat([]byte{0x90}, noise(64), []byte("\x7f\x00\x02\x00"), noise(2048)))
	f.Add(uint8(1), uint16(6), slices.Concat([]byte("\x40\x00\x00\x80"), noise(64), []byte("\xfc\xff\xff\x7f")))
	f.Add(uint8(2), uint16(1500), slices.Concat([]byte("\x03\x10\x00\x00"), noise(4099), []byte("\x00\x00\x0f\x00")))
	f.Fuzz(func(t *testing.T, kind uint8, piece uint16, plain []byte) {
		framing := framings[int(kind)%len(framings)]
		whole, wholeErr := uploaded(t, framing, plain, len(plain)+1)
		cut, cutErr := uploaded(t, framing, plain, int(piece)+1)
		if !bytes.Equal(whole, cut) || (wholeErr == nil) != (cutErr == nil) {
			t.Fatalf("whole: %d bytes, %v; in pieces: %d bytes, %v", len(whole), wholeErr, len(cut), cutErr)
		}
		for r := new(rpc.Reader); len(whole) > 0; {
			_, n, err := r.Next(whole)
			if n == 0 {
				t.Fatalf("the link got a broken frame: %v", err)
			}
			whole = whole[n:]
		}
	})
}
