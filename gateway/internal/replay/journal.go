package replay

import (
	"errors"
	"io"
	"os"
	"sync"
)

// maxUnsaved bounds the handshakes that wait for AppendTo. More wait for the next snapshot.
const maxUnsaved = 1 << 16

// unsaved is the handshakes that Add has accepted since the last AppendTo, as a snapshot holds them.
type unsaved struct {
	mu      sync.Mutex
	entries []byte
}

func (u *unsaved) add(e Entry) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.entries) < maxUnsaved*entryLen {
		u.entries = e.appendTo(u.entries)
	}
}

func (u *unsaved) take() []byte {
	u.mu.Lock()
	defer u.mu.Unlock()
	entries := u.entries
	u.entries = make([]byte, 0, len(entries)+len(entries)/4) // growing to the same size again would leave several times as much garbage
	return entries
}

// AppendTo adds the latest handshakes to the snapshot at path, so that a crash
// does not let them be replayed. After an error, only a new snapshot has them.
func (c *Cache) AppendTo(path string) error {
	entries := c.unsaved.take()
	if len(entries) == 0 {
		return nil
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(appendEntries(f, entries), f.Close())
}

func appendEntries(f *os.File, entries []byte) error {
	var start [len(header)]byte
	if _, err := io.ReadFull(f, start[:]); err != nil || string(start[:]) != header {
		return errors.New("append to the replay snapshot: it is some other file")
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	torn := (size - int64(len(header))) % entryLen // what a crash or a full disk left of an entry
	if _, err := f.WriteAt(entries, size-torn); err != nil {
		return err
	}
	return f.Sync()
}
