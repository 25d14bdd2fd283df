package webproxy

import (
	"bytes"
	"slices"
	"testing"
)

func TestParseBatch(t *testing.T) {
	wire := []byte{
		0x01, 0x01, 0x02, 0x03, 0, 0, 0, 0, // OPEN
		0x02, 0x01, 0x02, 0x03, 0, 0, 0, 2, 'h', 'i', // DATA
		0x04, 0x01, 0x02, 0x03, 0, 0, 0, 4, 0xff, 0xff, 0xff, 0xff, // WINDOW
	}
	frames, err := parseBatch(wire)
	if err != nil || len(frames) != 3 || frames[0].stream != 0x010203 || string(frames[1].payload) != "hi" || frames[2].credit() != 1<<32-1 {
		t.Fatal(frames, err)
	}
	for cut := range len(wire) {
		if _, err := parseBatch(wire[:cut]); (err == nil) != slices.Contains([]int{8, 18}, cut) {
			t.Errorf("cut at %d: %v", cut, err)
		}
	}
}

func TestParseBatchRefuses(t *testing.T) {
	for name, batch := range map[string][]byte{
		"OPEN on stream 0":   frame{frameOpen, 0, nil}.append(nil),
		"CLOSE with payload": frame{frameClose, 1, []byte{1}}.append(nil),
		"empty DATA":         frame{frameData, 1, nil}.append(nil),
		"long DATA":          frame{frameData, 1, make([]byte, maxPayload+1)}.append(nil),
		"no credit":          windowFrame(1, 0).append(nil),
		"short WINDOW":       frame{frameWindow, 1, []byte{1}}.append(nil),
		"long PAD":           frame{framePad, 0, make([]byte, maxPadding+1)}.append(nil),
		"a second HELLO":     helloFrame,
		"too many frames":    bytes.Repeat(frame{kind: framePad}.append(nil), maxFrames+1),
	} {
		if _, err := parseBatch(batch); err == nil {
			t.Errorf("%s passes", name)
		}
	}
}

// Whatever parses is written out again byte for byte, and no session holds memory or a stream after it.
func FuzzParseBatch(f *testing.F) {
	f.Add(windowFrame(1, 9).append(frame{frameData, 1, []byte("data")}.append(frame{frameOpen, 1, nil}.append(nil))))
	f.Add(frame{frameClose, 2, nil}.append(frame{framePad, 0, []byte{0}}.append(frame{frameOpen, 2, nil}.append(nil))))
	f.Add([]byte{2, 0, 0, 1, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, batch []byte) {
		frames, err := parseBatch(batch)
		if err != nil {
			return
		}
		var again []byte
		for _, f := range frames {
			again = f.append(again)
		}
		if !bytes.Equal(again, batch) {
			t.Fatalf("%x came back as %x", batch, again)
		}
		s, n := newTestSession()
		_ = n.receive(frames, Visitor{}) // it may break the protocol
		n.close()
		waitEmpty(t, s)
	})
}
