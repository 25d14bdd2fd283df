package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The reserve is a file beside the store that holds room on the disk. When the disk
// is full it is given up a step at a time, since whatever filled the disk would take all
// of it at once. SQLite then writes its log over again, so a step lasts long.
const (
	minReserve   = 2 << 20 // and as much again as the store takes, in whole multiples of this
	maxReserve   = 32 << 20
	diskShare    = 8 // the reserve is at most this fraction of the disk
	reserveSteps = 16
)

// Urgency is how many steps of the reserve a write must leave for more urgent ones.
type Urgency int64

// The urgencies.
const (
	Serving  Urgency = reserveSteps / 2
	Handover Urgency = reserveSteps / 8 // a start, an upgrade or a stop
	opening  Urgency = 0
)

func (s *Store) reservePath() string { return s.path + ".reserve" }

// room returns the size of a step of the reserve, and the bytes that are free on the disk.
func (s *Store) room() (step, free int64, err error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(filepath.Dir(s.path), &disk); err != nil {
		return 0, 0, err
	}
	blocks := disk.Bavail
	if os.Geteuid() == 0 {
		blocks = disk.Bfree
	}
	reserve := int64(minReserve)
	if file, err := os.Stat(s.path); err == nil {
		reserve = min(minReserve*(1+file.Size()/minReserve), maxReserve)
	}
	size := int64(disk.Blocks) * disk.Bsize
	if size == 0 { // a file system with no bound
		return reserve / reserveSteps, math.MaxInt64 / 2, nil
	}
	return min(size/diskShare, reserve) / reserveSteps, int64(blocks) * disk.Bsize, nil
}

func (s *Store) reserved() int64 {
	info, err := os.Lstat(s.reservePath())
	if err != nil {
		return 0
	}
	return info.Size()
}

func (s *Store) openReserve() (*os.File, error) {
	f, err := os.OpenFile(s.reservePath(), os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err == nil {
		adoptOwner(f)
	}
	return f, err
}

// Reserve makes the reserve whole if that leaves a step free, and so ends Full.
func (s *Store) Reserve() error {
	s.keepsReserve.Store(true)
	step, free, err := s.room()
	if err != nil {
		return s.explain(err)
	}
	missing := max(reserveSteps*step-s.reserved(), 0)
	if free < missing+step {
		return nil
	}
	if missing > 0 {
		err = s.explain(s.growReserve(reserveSteps * step))
	}
	if !errors.Is(err, ErrFull) { // a disk quota shows only here
		s.full.Store(false)
	}
	return err
}

func (s *Store) growReserve(size int64) error {
	f, err := s.openReserve()
	if err != nil {
		return err
	}
	err = unix.Fallocate(int(f.Fd()), 0, 0, size)
	if err != nil {
		err = &fs.PathError{Op: "reserve room in", Path: f.Name(), Err: err}
	}
	return errors.Join(err, f.Close())
}

// reclaimLog puts into the reserve the room that closing the store has freed, which the next start needs.
func (s *Store) reclaimLog() {
	step, free, err := s.room()
	if have := s.reserved(); err == nil && have < reserveSteps*step {
		_ = s.growReserve(min(have+free, reserveSteps*step)) // the start then has what is left of it
	}
}

// releaseStep frees a step of the reserve, and reports whether there was one to spare.
func (s *Store) releaseStep(urgency Urgency) bool {
	step, _, err := s.room()
	have, keep := s.reserved(), int64(urgency)*step
	if err != nil || have <= keep {
		return false
	}
	f, err := s.openReserve()
	if err != nil {
		return false
	}
	return errors.Join(f.Truncate(max(have-step, keep)), f.Close()) == nil
}

// WriteUsingReserve is Write for what cannot be refused, such as usage. On a full
// disk it makes room and runs fn again.
func (s *Store) WriteUsingReserve(urgency Urgency, fn func(*Tx) error) (rev int64, err error) {
	rev, err = s.Write(fn)
	for first := true; errors.Is(err, ErrFull); first = false {
		s.full.Store(true)
		if !first && !s.releaseStep(urgency) {
			break
		}
		// After a whole checkpoint the log is written from its start, in room that it has already.
		_, _ = s.writer.ExecContext(context.Background(), "PRAGMA wal_checkpoint(PASSIVE)") // if it fails, so does the write
		rev, err = s.Write(fn)
	}
	return rev, err
}

// Full returns an error from when a write finds the disk full until Reserve finds room.
func (s *Store) Full() error {
	if !s.full.Load() {
		return nil
	}
	return fmt.Errorf("store %s: %w", s.path, ErrFull)
}
