package events

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/users/store"
	"mmgate/gateway/internal/webhook"
)

// The users' events are apart, since they may be many and change less often.
const (
	queuesFile = "webhooks.json"
	seenFile   = "events.bin"
)

// saved is the content of queuesFile. Fields are only ever added.
type saved struct {
	Failing []string        `json:"failing"`
	Queues  []webhook.Queue `json:"queues"`
}

// files keeps the state in state_dir. An event is saved as queued before it is saved
// as reported, so a crash may repeat one, but loses none that is still true.
type files struct {
	dir    string
	log    *slog.Logger
	sender *webhook.Sender
	faults *faults
	users  *userEvents

	saveAt  time.Time
	failing bool
}

// lockDir waits until no other process works on the files. A lock on the folder needs no room on the disk.
func lockDir(ctx context.Context, dir string) (unlock func(), _ error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() { f.Close() }, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || ctx.Err() != nil {
			f.Close()
			return nil, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func removeFiles(dir string) {
	for _, name := range []string{queuesFile, seenFile} {
		_ = os.Remove(filepath.Join(dir, name)) // there is seldom one
	}
}

func (f *files) load() {
	var state saved
	if ok := f.read(queuesFile, func(b []byte) error { return json.Unmarshal(b, &state) }); ok {
		f.faults.restore(state.Failing)
		f.sender.Restore(state.Queues)
	}
	seen := map[uint64]store.Day{}
	if ok := f.read(seenFile, func(b []byte) error { return gob.NewDecoder(bytes.NewReader(b)).Decode(&seen) }); ok {
		f.users.seen = seen
	}
}

func (f *files) read(name string, decode func([]byte) error) bool {
	path := filepath.Join(f.dir, name)
	content, err := os.ReadFile(path)
	if err == nil {
		err = decode(content)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.log.Warn("the webhooks' state cannot be read, so some events may be lost or repeated", "file", path, "error", err)
	}
	return err == nil
}

func (f *files) saveIfDue(now time.Time) {
	if now.Before(f.saveAt) {
		return
	}
	queued := f.save()
	f.saveAt = now.Add(time.Duration(queued) * time.Second / 1000) // long queues are written less often
}

// save writes what has changed, and returns the number of messages that wait.
func (f *files) save() (queued int) {
	failing, faultsChanged := f.faults.snapshot()
	queues, queuesChanged := f.sender.Snapshot()
	var err error
	if faultsChanged || queuesChanged || f.failing {
		err = f.saveQueues(saved{failing, queues})
	}
	if err == nil && f.users.unsaved {
		err = f.saveSeen()
		f.users.unsaved = err != nil
	}
	if err != nil && !f.failing {
		f.log.Warn("the webhooks' state cannot be saved; events are sent, but a restart would lose those that wait", "error", err)
	}
	f.failing = err != nil
	for _, queue := range queues {
		queued += len(queue.Messages)
	}
	return queued
}

func (f *files) saveQueues(state saved) error {
	content, err := json.Marshal(state)
	if err != nil {
		return err
	}
	return f.write(queuesFile, content)
}

func (f *files) saveSeen() error {
	if f.users.seen == nil {
		return os.RemoveAll(filepath.Join(f.dir, seenFile))
	}
	var content bytes.Buffer
	if err := gob.NewEncoder(&content).Encode(f.users.seen); err != nil {
		return err
	}
	return f.write(seenFile, content.Bytes())
}

func (f *files) write(name string, content []byte) error {
	return renameio.WriteFile(filepath.Join(f.dir, name), content, 0o600, renameio.WithTempDir(f.dir))
}
