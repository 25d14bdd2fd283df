package fleet

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"time"

	"mmgate/gateway/internal/users"
)

const (
	checkpointNote = "fleet checkpoint"
	saveEvery      = 30 * time.Second

	maxCheckpoints = 1500 // five minutes; after a longer loss everything is exchanged again
)

// checkpoint is how far the exchange had come after one round.
//
// Each round writes its beat to Redis in the same step as it reads and writes
// rows. A replica or a snapshot holds a prefix of Redis's history, so one that has
// the beat also has all that this edge had sent or read by then.
type checkpoint struct {
	Line   string // names a run of rounds with no loss among them
	Beat   int64  // counts the rounds of that run
	Cursor int64  // in Redis's log
	Outbox int64  // the store's revision
}

// progress is guarded by Fleet.turn.
type progress struct {
	line   string
	beat   int64
	passed []checkpoint // the oldest first

	// relaying sends other edges' totals too, since Redis may have lost them and their edge may be gone.
	relaying bool

	unsaved   *checkpoint // the rows since this one are in memory, but the store failed to take some
	rereading bool        // they are being read again

	purged int64 // as the last round gave it

	saved   checkpoint
	savedAt time.Time
}

func (p *progress) load(dir *users.Directory) {
	p.line, p.relaying, p.savedAt = rand.Text(), true, time.Now()
	note, err := dir.Store().Note(checkpointNote)
	if err == nil {
		err = json.Unmarshal([]byte(note), &p.saved)
	}
	if err == nil { // without a checkpoint, everything is exchanged again
		p.passed = []checkpoint{p.saved}
	}
}

func (p *progress) last() checkpoint {
	if len(p.passed) == 0 {
		return checkpoint{}
	}
	return p.passed[len(p.passed)-1]
}

func (p *progress) fill(req *request) {
	p.beat++
	last := p.last()
	req.Witness, req.Seen, req.Cursor, req.Line, req.Beat = last.Line, last.Beat, last.Cursor, p.line, p.beat
}

func (p *progress) advance(req *request, cursor, outbox int64, saved, behind bool) {
	if last := p.last(); !saved && p.unsaved == nil {
		p.unsaved = &last
	}
	p.rereading = p.rereading && behind
	if len(p.passed) == maxCheckpoints {
		p.passed = slices.Delete(p.passed, 0, maxCheckpoints/10)
	}
	p.passed = append(p.passed, checkpoint{req.Line, req.Beat, cursor, outbox})
}

// rewind goes back to the last beat that Redis has. The line ends there, so that
// a checkpoint in the store from beyond it can never seem good again.
func (p *progress) rewind(beat int64) {
	line := p.last().Line
	p.passed = slices.DeleteFunc(p.passed, func(c checkpoint) bool { return c.Line == line && c.Beat > beat })
	p.line, p.relaying, p.purged = rand.Text(), true, 0
}

// notePurge follows advance. If Redis has dropped a tombstone that this edge had yet to read, the
// edge sends all its rows again; see repeatRemovals.
func (p *progress) notePurge(req *request, purged int64) {
	if purged != p.purged && req.Seen > 0 && req.Cursor < purged {
		p.passed[len(p.passed)-1].Outbox = 0
	}
	p.purged = purged
}

// rereadUnsaved goes back for the rows that the store failed to take, once it works again.
func (p *progress) rereadUnsaved(dir *users.Directory) {
	if p.unsaved != nil && dir.StoreError() == nil {
		p.passed, p.unsaved, p.rereading = []checkpoint{*p.unsaved}, nil, true
	}
}

func (p *progress) saveIfDue(dir *users.Directory) {
	if time.Since(p.savedAt) >= saveEvery {
		p.save(dir)
	}
}

// save lets the next process on this store go on from here.
func (p *progress) save(dir *users.Directory) {
	p.savedAt = time.Now()
	last := p.last()
	moved := last.Cursor != p.saved.Cursor || last.Outbox != p.saved.Outbox || last.Line != p.saved.Line
	if !moved || p.unsaved != nil {
		return
	}
	err := dir.Replica().SetNote(checkpointNote, string(marshal(last)))
	if err == nil { // a failure has been reported, and the next save tries again
		p.saved = last
	}
}
