package rpc

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
)

func payload(t Type, parts ...string) []byte {
	b := le.AppendUint32(nil, uint32(t))
	for _, p := range parts {
		b = append(b, p...)
	}
	return b
}

const conn7 = "\x07\x00\x00\x00\x00\x00\x00\x00"

func sampleStream(c Checksum) (stream []byte, want []string) {
	w, long := Writer{Checksum: c}, string(bytes.Repeat([]byte("data"), 40))
	for _, p := range [][]byte{
		payload(Answer, "flag", conn7, "-404"), payload(0xbad), payload(Ack, conn7, "\x01\x00\x00\x80"),
		payload(0xbad, long), payload(Answer, "flag", conn7, long), payload(Ping, conn7, "long"),
		payload(Answer, "flag", conn7, "eight..."), payload(Ping, conn7), payload(CloseExt, conn7),
	} {
		stream = w.Append(stream, p)
	}
	return stream, []string{
		"4403da0d 7 0 -404", "3bac409b 7 80000001 ", "4403da0d 7 0 " + long, "4403da0d 7 0 eight...", "5730a2df 7 0 ", "5eb634a2 7 0 ",
	}
}

// readAll feeds a reader the pieces, and describes each whole message.
func readAll(t *testing.T, c Checksum, pieces ...[]byte) (got []string, err error) {
	t.Helper()
	r := Reader{Checksum: c}
	var unread, packet []byte
	for _, piece := range pieces {
		for unread = append(unread, piece...); ; {
			m, n, err := r.Next(unread)
			if err != nil {
				return got, err
			} else if n == 0 {
				break
			}
			if m.First {
				packet = nil
			}
			packet, unread = append(packet, m.Data...), unread[n:]
			if m.Type == Answer && m.Size > 0 && m.Last != (len(packet) == m.Size) {
				t.Fatalf("%d of %d bytes were released, and Last is %v", len(packet), m.Size, m.Last)
			}
			if m.Last && m.Type != 0 {
				got = append(got, fmt.Sprintf("%x %d %x %s", uint32(m.Type), m.ID, m.Token, packet))
			}
		}
		if len(unread) > MaxUnread {
			t.Fatalf("%d bytes are left unread", len(unread))
		}
	}
	return got, nil
}

func TestReaderTakesAStreamCutAnywhere(t *testing.T) {
	for _, c := range []Checksum{CRC32, CRC32C} {
		stream, want := sampleStream(c)
		for size := 1; size <= len(stream); size++ {
			if got, err := readAll(t, c, slices.Collect(slices.Chunk(stream, size))...); err != nil || !slices.Equal(got, want) {
				t.Fatalf("pieces of %d: got %q, %v", size, got, err)
			}
		}
	}
}

func TestReaderNeverReleasesADamagedMessage(t *testing.T) {
	stream, want := sampleStream(CRC32C)
	for at := range stream {
		damaged := slices.Clone(stream)
		damaged[at] ^= 0x10
		got, _ := readAll(t, CRC32C, slices.Collect(slices.Chunk(damaged, blockLen))...)
		if !slices.Equal(got, want[:len(got)]) {
			t.Fatalf("with byte %d damaged: got %q", at, got)
		}
	}
}

func TestReaderErrors(t *testing.T) {
	stream, _ := sampleStream(CRC32)
	for want, b := range map[error][]byte{ErrChecksum: stream, ErrSequence: stream[32:], ErrLength: []byte("HTTP/1.1 400")} {
		if _, err := readAll(t, CRC32C, b); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	stream, _ := sampleStream(CRC32)
	f.Add(stream, uint8(15))
	f.Add([]byte("\x04\x00\x00\x00\x00\x00\x00\x04\x00\x00\x00\x00"), uint8(0))
	f.Fuzz(func(t *testing.T, b []byte, size uint8) {
		whole, wholeErr := readAll(t, CRC32, b)
		cut, cutErr := readAll(t, CRC32, slices.Collect(slices.Chunk(b, int(size)+1))...)
		if !slices.Equal(whole, cut) || (wholeErr == nil) != (cutErr == nil) {
			t.Errorf("whole: %q, %v; in pieces: %q, %v", whole, wholeErr, cut, cutErr)
		}
	})
}

func TestJoinedChecksums(t *testing.T) {
	b := make([]byte, MaxPacket)
	for i := range b {
		b[i] = byte(i * i >> 3)
	}
	for _, c := range []Checksum{CRC32, CRC32C} {
		for _, cut := range []int{0, 1, NumberEnd, 1000, len(b) - 1, len(b)} {
			if got, want := c.Join(c.Update(0, b[:cut]), c.Update(0, b[cut:]), len(b)-cut), c.Update(0, b); got != want {
				t.Errorf("checksum %d, cut at %d: %08x, want %08x", c, cut, got, want)
			}
		}
	}
}
