package relay

import (
	"bytes"
	"encoding/gob"
	"io"
	"testing"
	"time"
)

// move takes r's pipe apart, passes its state through gob, and resumes it on another loop.
// It returns the state, or nil if the pipe has ended.
func (r *rig) move(t *testing.T, to *Loop) *SavedPipe {
	var wire bytes.Buffer
	var plan Plan
	r.loop.Do(func() {
		if !r.pipe.Running() {
			return
		}
		var saved SavedPipe
		saved, plan = r.pipe.Detach()
		if err := gob.NewEncoder(&wire).Encode(saved); err != nil {
			t.Error(err)
		}
	})
	var saved SavedPipe
	if gob.NewDecoder(&wire).Decode(&saved) != nil {
		return nil
	}
	r.loop, plan.Owner = to, r
	to.Do(func() {
		if err := r.pipe.Resume(to, &saved, &plan); err != nil {
			t.Error(err)
		}
	})
	return &saved
}

func TestAPipeMovesInMidTransfer(t *testing.T) {
	for name, c := range map[string]struct{ coded, framed bool }{
		"spliced": {}, "recoded": {coded: true}, "framed and recoded": {coded: true, framed: true},
	} {
		t.Run(name, func(t *testing.T) {
			loops := []*Loop{startLoop(t, Options{}), startLoop(t, Options{})}
			up, down := noise(1<<20), noise(12<<20+1)
			want, meter := bytes.Clone(down), &allowance{left: 1 << 40}
			plan := Plan{Meter: meter}
			if c.coded {
				plan.Server.Codec = &counting{}
				new(counting).Recode(want)
			}
			if c.framed {
				plan.Server.Framing = testFraming
			}
			r := newRig(t, loops[0], plan)
			go pour(r.client, up)
			go pour(r.server, down)
			if got := readAll(t, r.server); !bytes.Equal(got, up) {
				t.Errorf("the upload differs: %d bytes", len(got))
			}
			await(t, r.loop, "the download is stuck", func() bool { return r.pipe.down.holding() })

			var got bytes.Buffer
			withBytes := 0
			for i, err := 1, error(nil); err == nil; i++ {
				if saved := r.move(t, loops[i%2]); saved != nil && len(saved.Down.Held) > 0 {
					withBytes++
				}
				if _, err = io.CopyN(&got, r.client, 100_000); err != nil && err != io.EOF { //nolint:errorlint // never wrapped
					t.Fatalf("after %d bytes: %v", got.Len(), err)
				}
			}
			r.wantEnd(t, Finished)
			if withBytes == 0 {
				t.Error("no move had bytes to carry")
			}
			if meter.up != len(up) || meter.down != got.Len() {
				t.Errorf("billed %d up and %d down; the client moved %d and %d", meter.up, meter.down, len(up), got.Len())
			}
			body := got.Bytes()
			if c.framed {
				body = unframe(t, body)
			}
			if !bytes.Equal(body, want) {
				t.Errorf("the download differs: %d bytes of %d", len(body), len(want))
			}
		})
	}
}

func TestAMoveDoesNotRestartTheIdleTimer(t *testing.T) {
	l := startLoop(t, Options{})
	r := newRig(t, l, Plan{Idle: time.Hour})
	l.Do(func() { r.pipe.active -= time.Hour })
	r.move(t, startLoop(t, Options{}))
	r.wantEnd(t, TimedOut)
}

func TestEndDownloadSendsWhatIsHeldAndThenAFIN(t *testing.T) {
	r := newRig(t, startLoop(t, Options{}), Plan{})
	down := noise(32 << 20)
	go pour(r.server, down)
	await(t, r.loop, "the download is stuck", func() bool { return r.pipe.down.holding() })
	r.loop.Do(r.pipe.EndDownload)
	if got := readAll(t, r.client); len(got) == len(down) || !bytes.HasPrefix(down, got) {
		t.Errorf("the client got %d bytes, which are not a part of the download", len(got))
	}
	r.client.Close()
	r.wantEnd(t, Finished)
}
