package replay

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

// A snapshot is the magic, a version byte, and then entries until the end:
// user, id and until, little-endian. A follower's stream has the same form.
const (
	magic    = "mmgate replay\n"
	version  = 1
	header   = magic + string(rune(version))
	entryLen = 8 + 8 + 4

	// followBacklog bounds the entries that wait for a follower's reader.
	followBacklog = 1 << 16
)

func (e Entry) appendTo(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, e.User)
	b = binary.LittleEndian.AppendUint64(b, e.ID)
	return binary.LittleEndian.AppendUint32(b, e.Until)
}

// WriteTo writes a snapshot while the cache goes on serving.
func (c *Cache) WriteTo(w io.Writer) (int64, error) {
	const chunk = 64 << 10
	var total int64
	buf := []byte(header)
	flush := func() error {
		n, err := w.Write(buf)
		total, buf = total+int64(n), buf[:0]
		if err != nil {
			return fmt.Errorf("write replay snapshot: %w", err)
		}
		return nil
	}
	for i := range c.shards {
		for user, items := range c.shards[i].contents() {
			for _, it := range items {
				if len(buf) >= chunk {
					if err := flush(); err != nil {
						return total, err
					}
				}
				buf = Entry{User: user, ID: it.key(), Until: it.until}.appendTo(buf)
			}
		}
	}
	err := flush()
	return total, err
}

// contents needs no copy of the items: a queue never writes to a place twice.
func (s *shard) contents() map[uint64][]item {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make(map[uint64][]item, len(s.queues))
	for user, q := range s.queues {
		all[user] = q.items
	}
	return all
}

// ReadFrom merges a snapshot or a follower's stream into the cache, each entry as
// it arrives, until r ends. What was read before an error stays.
func (c *Cache) ReadFrom(r io.Reader) (int64, error) {
	in := bufio.NewReaderSize(r, 64<<10)
	var buf [max(entryLen, len(header))]byte
	n, err := io.ReadFull(in, buf[:len(header)])
	total := int64(n)
	switch {
	case err != nil:
		return total, fmt.Errorf("read replay snapshot: %w", err)
	case string(buf[:len(magic)]) != magic:
		return total, errors.New("read replay snapshot: it is some other file")
	case buf[len(magic)] != version:
		return total, fmt.Errorf("read replay snapshot: it has version %d, and this release reads %d", buf[len(magic)], version)
	}
	for {
		n, err := io.ReadFull(in, buf[:entryLen])
		total += int64(n)
		if errors.Is(err, io.EOF) {
			return total, nil
		} else if err != nil {
			return total, fmt.Errorf("read replay snapshot: %w", err)
		}
		le := binary.LittleEndian
		c.insert(Entry{User: le.Uint64(buf[:]), ID: le.Uint64(buf[8:]), Until: le.Uint32(buf[16:])}, uint32(time.Now().Unix()))
	}
}

type follower struct {
	entries chan Entry
	missed  atomic.Int64
}

func (f *follower) offer(e Entry) {
	select {
	case f.entries <- e:
	default:
		f.missed.Add(1)
	}
}

// Follow sends every handshake that Add accepts from now on to w, for another
// process's ReadFrom. Call it before WriteTo, and none falls between the two.
// Add never waits for w. A later Follow takes over from this one.
//
// Call stop once. It waits until the rest is written, so close w first if its reader may hang.
func (c *Cache) Follow(w io.Writer) (stop func() error) {
	f := &follower{entries: make(chan Entry, followBacklog)}
	c.follower.Store(f)
	quit, done := make(chan struct{}), make(chan error, 1)
	go func() { done <- f.send(w, quit) }()
	return func() error {
		c.follower.CompareAndSwap(f, nil)
		close(quit)
		if err := <-done; err != nil {
			return fmt.Errorf("pass on handshakes: %w", err)
		}
		if n := f.missed.Load(); n > 0 {
			return fmt.Errorf("pass on handshakes: the reader was too slow for %d of them", n)
		}
		return nil
	}
}

func (f *follower) send(w io.Writer, quit <-chan struct{}) error {
	for buf, last := []byte(header), false; ; buf = buf[:0] {
		for range len(f.entries) {
			buf = (<-f.entries).appendTo(buf)
		}
		if len(buf) == 0 && last {
			return nil
		}
		if len(buf) == 0 {
			select {
			case e := <-f.entries:
				buf = e.appendTo(buf)
			case <-quit:
				last = true
				continue
			}
		}
		if _, err := w.Write(buf); err != nil {
			return err
		}
	}
}
