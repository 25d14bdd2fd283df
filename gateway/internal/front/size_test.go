package front

import (
	"testing"
	"unsafe"
)

// An idle connection is a conn and its codecs. The allocator would round a larger conn up to 480 bytes.
// State that only some connections need belongs in setup, behind a pointer, or in the loop.
func TestAConnFitsItsSizeClass(t *testing.T) {
	const most = 448
	if size := unsafe.Sizeof(conn{}); size > most {
		t.Errorf("a conn takes %d bytes, want at most %d", size, most)
	}
}
