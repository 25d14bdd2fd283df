package mt

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
)

const (
	maxPacket    = 4 << 20
	quickAckBit  = 1 << 31
	longAbridged = 0x7f
)

var le = binary.LittleEndian

// Send sends one packet, whose length must be a multiple of 4.
func (c *Conn) Send(packet []byte) error { return c.send(packet, false) }

// SendQuick is Send with a request for a quick ack.
func (c *Conn) SendQuick(packet []byte) error { return c.send(packet, true) }

func (c *Conn) send(packet []byte, quick bool) error {
	if len(packet)%4 != 0 {
		return fmt.Errorf("a packet of %d bytes cannot be framed", len(packet))
	}
	frame, padding, flagAt := c.frame[:0], 0, 0
	switch words := len(packet) / 4; {
	case c.Framing == Abridged && words < longAbridged:
		frame = append(frame, byte(words))
	case c.Framing == Abridged:
		frame = le.AppendUint32(frame, uint32(words<<8|longAbridged))
	default:
		if c.Framing == Padded {
			padding = rand.IntN(4) // any more, and the receiver could not tell it from the packet
		}
		frame, flagAt = le.AppendUint32(frame, uint32(len(packet)+padding)), 3
	}
	if quick {
		frame[flagAt] |= 0x80
	}
	c.frame = append(append(frame, packet...), "pad"[:padding]...)
	_, err := c.Write(c.frame)
	return err
}

// Recv returns the next packet, which is good until the next call.
func (c *Conn) Recv() ([]byte, error) {
	for {
		size, err := c.readLength()
		if err != nil {
			return nil, err
		}
		if size&quickAckBit != 0 {
			c.Acks = append(c.Acks, size)
			continue
		}
		if size > maxPacket || size%4 != 0 && c.Framing != Padded {
			return nil, fmt.Errorf("a frame of %d bytes: the stream is garbled", size)
		}
		c.packet = slices.Grow(c.packet[:0], int(size))[:size]
		if _, err := io.ReadFull(c, c.packet); err != nil {
			return nil, err
		}
		packet := c.packet[:size&^3]
		control := c.client && len(packet) >= 4 && len(packet) < 16
		switch {
		case control && le.Uint32(packet) == 0: // a no-op
		case control && int32(le.Uint32(packet)) == -1 && len(packet) >= 8:
			c.Acks = append(c.Acks, le.Uint32(packet[4:]))
		default:
			return packet, nil
		}
	}
}

// readLength returns the size of the next frame, or a server's quick ack.
func (c *Conn) readLength() (uint32, error) {
	c.packet = slices.Grow(c.packet[:0], 4)
	word := c.packet[:4]
	if c.Framing != Abridged {
		_, err := io.ReadFull(c, word)
		if c.client {
			return le.Uint32(word), err
		}
		return le.Uint32(word) &^ quickAckBit, err
	}
	if _, err := io.ReadFull(c, word[:1]); err != nil {
		return 0, err
	}
	ack := c.client && word[0] >= 0x80
	if words := word[0] &^ 0x80; !ack && words != longAbridged {
		return 4 * uint32(words), nil
	}
	_, err := io.ReadFull(c, word[1:])
	if ack {
		return binary.BigEndian.Uint32(word), err
	}
	return 4 * (le.Uint32(word) >> 8), err
}
