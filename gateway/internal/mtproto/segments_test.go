package mtproto

import (
	"slices"
	"testing"
	"time"
)

func TestNoSegmentEndsWhereAndroidFails(t *testing.T) {
	var secret Secret
	hello := NewHello(secret, "example.org", time.Now())
	for group, helloEnd := range map[Group]int{X25519: 127, MLKEM: 1215} {
		reply := AppendReply(nil, hello, secret, Shape{Suite: AES128, Group: group, Flight: 3000}, make([]byte, group.ShareLen()))
		unsafe := func(mss int, writes ...[]byte) bool {
			sent := 0
			for _, write := range writes {
				for segment := range slices.Chunk(write, mss) {
					if sent += len(segment); sent >= helloEnd && sent <= helloEnd+11 {
						return true
					}
				}
			}
			return false
		}
		for mss := 16; mss <= 1500; mss++ {
			head := ReplyHead(reply, mss)
			if unsafe(mss, reply[:head], reply[head:]) || head > 0 && !unsafe(mss, reply) {
				t.Errorf("group %v, MSS %d: a head of %d bytes is unsafe or needless", group, mss, head)
			}
		}
		for n := range len(reply) {
			if got := ReplyNeedsMore(reply[:n]); got != (n <= helloEnd+11) {
				t.Fatalf("group %v: after %d bytes ReplyNeedsMore is %v", group, n, got)
			}
		}
	}
	if ReplyNeedsMore([]byte("HTTP/1.1 400")) {
		t.Error("what is no ServerHello is held back")
	}
}
