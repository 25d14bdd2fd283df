package mt

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
)

// A test packet starts with one of these where a real one has its key id. All
// but these are echoed, which is also the answer that real clients' pings need.
const (
	download = "download" // then a size: send that much Pattern
	upload   = "upload.." // then Pattern: check it and say nothing

	chunk = 128 << 10 // the size in which the apps move files
)

var pattern = sync.OnceValue(func() []byte {
	b := make([]byte, maxPacket)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
})

// Pattern returns the same n random-looking bytes every time, up to 4 MiB. The
// caller must not change them.
func Pattern(n int) []byte { return pattern()[:n:n] }

// Answer plays the DC's part for one packet.
func Answer(packet []byte, send func([]byte) error) error {
	switch {
	case bytes.HasPrefix(packet, []byte(download)) && len(packet) >= len(download)+8:
		for left := int(le.Uint64(packet[len(download):])); left > 0; left -= chunk {
			if err := send(Pattern(max(16, min(left, chunk)))); err != nil {
				return err
			}
		}
		return nil
	case bytes.HasPrefix(packet, []byte(upload)):
		return checkPattern(packet[len(upload):], len(packet)-len(upload))
	}
	return send(packet)
}

func checkPattern(got []byte, size int) error {
	if !bytes.Equal(got, Pattern(size)) {
		return fmt.Errorf("got %d bytes starting with %x, want %d of the pattern", len(got), got[:min(len(got), 16)], size)
	}
	return nil
}

// whole rounds a size up to that of a packet that any proxy forwards.
func whole(size int) int { return max(56, (size+3)&^3) }

// Echo sends a packet of about this size to a fake, and checks the answer.
func (c *Conn) Echo(size int) error {
	if err := c.Send(Pattern(whole(size))); err != nil {
		return err
	}
	return c.Expect(whole(size))
}

// Expect reads a packet, and checks that it is size bytes of Pattern.
func (c *Conn) Expect(size int) error {
	packet, err := c.Recv()
	if err != nil {
		return err
	}
	if c.LongPadding && len(packet) > size && len(packet) < size+16 {
		packet = packet[:size]
	}
	return checkPattern(packet, size)
}

// AskDownload makes a fake send about size bytes, and does not read them.
func (c *Conn) AskDownload(size int) error {
	return c.Send(append(le.AppendUint64([]byte(download), uint64(whole(size))), Pattern(40)...))
}

// ReadDownload reads and checks what AskDownload asked for.
func (c *Conn) ReadDownload(size int) error {
	for left := whole(size); left > 0; left -= chunk {
		if err := c.Expect(max(16, min(left, chunk))); err != nil {
			return fmt.Errorf("after %d bytes of the download: %w", whole(size)-left, err)
		}
	}
	return nil
}

// Download fetches about size bytes from a fake, and checks them.
func (c *Conn) Download(size int) error {
	if err := c.AskDownload(size); err != nil {
		return err
	}
	return c.ReadDownload(size)
}

// Upload sends about size bytes to a fake, and waits until it has checked them.
func (c *Conn) Upload(size int) error {
	packet := append([]byte(upload), Pattern(whole(min(size, chunk)))...)
	for left := size; left > 0; left -= chunk {
		if err := c.Send(packet[:len(upload)+whole(min(left, chunk))]); err != nil {
			return fmt.Errorf("after %d bytes of the upload: %w", size-left, err)
		}
	}
	return c.Echo(0)
}
