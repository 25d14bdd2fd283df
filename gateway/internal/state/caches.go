package state

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
)

const (
	// snapshotEvery bounds what a crash makes the hints forget, and how long replay.bin only grows.
	snapshotEvery = 2 * time.Minute
	// appendEvery bounds what a crash makes the replay cache forget.
	appendEvery = time.Second
)

// The names of an upgrade's streams. The first two, with ".bin", also name the snapshot files.
const (
	hintsStream      = "hints"      // a snapshot
	replayStream     = "replay"     // a snapshot
	handshakesStream = "handshakes" // both ways, while both processes live: what each adds to its replay cache
)

// Streams names the streams that SendCaches and ReceiveCaches use.
func Streams() []string { return []string{hintsStream, replayStream, handshakesStream} }

// A cache can be saved, and merged back in, while it serves.
type cache interface {
	io.WriterTo
	io.ReaderFrom
}

func (s *State) caches() map[string]cache {
	return map[string]cache{replayStream: s.Replay, hintsStream: s.Resolver}
}

// SendCaches starts to send the caches to a successor.
func (s *State) SendCaches(streams map[string]*os.File) {
	// Sharing comes before the snapshot, so that no handshake falls between them. It also ends the
	// sharing with our own predecessor, which by now has few handshakes left to wait for.
	s.shareHandshakes(streams[handshakesStream])
	for name, cache := range s.caches() {
		go func() {
			defer streams[name].Close()
			_, _ = cache.WriteTo(streams[name]) // the successor logs a snapshot that is cut short
		}()
	}
}

// ReceiveCaches fills the caches from a predecessor, whose caches are newer than the files.
func (s *State) ReceiveCaches(streams map[string]*os.File) {
	s.shareHandshakes(streams[handshakesStream])
	for name, cache := range s.caches() {
		if _, err := cache.ReadFrom(streams[name]); err != nil {
			s.log.Warn("a cache could not be taken over, and will fill again by itself", "cache", name, "error", err)
		}
		streams[name].Close()
	}
}

// shareHandshakes keeps our replay cache and another process's in step, until either process ends.
func (s *State) shareHandshakes(stream *os.File) {
	stop := s.Replay.Follow(stream)
	go func() {
		_, _ = s.Replay.ReadFrom(stream) // it returns, with or without an error, when the other process ends
		stream.Close()
		_ = stop() // entries that were not sent no longer matter
	}()
}

// LoadCaches fills the caches from their files.
func (s *State) LoadCaches() {
	for name, cache := range s.caches() {
		if err := loadSnapshot(filepath.Join(s.dir, name+".bin"), cache); err != nil {
			s.log.Warn("a cache could not be restored, and will fill again by itself", "file", name+".bin", "error", err)
		}
	}
}

// KeepSaving saves the caches at intervals, and once more in stop. After replaced is closed it saves
// nothing, since the files are then the successor's.
func (s *State) KeepSaving(replaced <-chan struct{}) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		snapshots, appends := time.NewTicker(snapshotEvery), time.NewTicker(appendEvery)
		defer snapshots.Stop()
		defer appends.Stop()
		repaired := false // since the last snapshot, so that a full disk is not tried every second
		for {
			select {
			case <-snapshots.C:
				s.saveCaches(replaced)
				repaired = false
			case <-appends.C:
				err := s.appendHandshakes(replaced)
				if err != nil && !repaired { // the file may be missing or damaged
					s.saveCaches(replaced)
					repaired = true
				}
			case <-quit:
				_ = s.appendHandshakes(replaced) // a full disk may have room for these, and none for a snapshot
				s.saveCaches(replaced)
				return
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (s *State) appendHandshakes(replaced <-chan struct{}) error {
	if isClosed(replaced) {
		return nil
	}
	return s.Replay.AppendTo(filepath.Join(s.dir, replayStream+".bin"))
}

func (s *State) saveCaches(replaced <-chan struct{}) {
	if isClosed(replaced) {
		return
	}
	for name, cache := range s.caches() {
		if err := saveSnapshot(filepath.Join(s.dir, name+".bin"), cache); err != nil {
			s.log.Warn("a cache could not be saved; free some space in state_dir", "file", name+".bin", "error", err)
		}
	}
}

func saveSnapshot(path string, cache io.WriterTo) error {
	f, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer f.Cleanup() //nolint:errcheck // only a temporary file is at stake
	if _, err := cache.WriteTo(f); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
}

func loadSnapshot(path string, cache io.ReaderFrom) error {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	_, err = cache.ReadFrom(bufio.NewReader(f))
	return err
}
