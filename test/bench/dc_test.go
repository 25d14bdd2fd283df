package bench

import (
	"bytes"
	"encoding/binary"
	"net"

	"mmgate/test/internal/mt"
)

// The requests that the benchmark adds to those of mt.Answer. An id follows each.
const (
	partRequest    = "part...."
	endlessRequest = "endless."
)

// serveTelegram is a DC or, with a secret, a worker.
func serveTelegram(secrets ...string) func(net.Conn) {
	return func(conn net.Conn) {
		c, err := mt.Accept(conn, secrets...)
		for err == nil {
			var packet []byte
			if packet, err = c.Recv(); err == nil {
				err = answerPacket(conn, packet, c.Send)
			}
		}
	}
}

func answerPacket(conn net.Conn, packet []byte, send func([]byte) error) error {
	switch {
	case bytes.HasPrefix(packet, []byte(partRequest)):
		answerPart(conn, binary.BigEndian.Uint32(packet[len(partRequest):]), send)
		return nil
	case bytes.HasPrefix(packet, []byte(endlessRequest)):
		// On the way from a DC, a proxy cannot tell these bytes from encrypted packets.
		return writeEndless(conn)
	}
	return mt.Answer(packet, send)
}

type telegramClient struct{ *mt.Conn }

// ask sends a request as long as an app's for a part of a file.
func (c telegramClient) ask(request string, id uint32) error {
	return c.Send(append(binary.BigEndian.AppendUint32([]byte(request), id), mt.Pattern(140)...))
}

func (c telegramClient) askPart(download uint32) error { return c.ask(partRequest, download) }
func (c telegramClient) askEndless() (net.Conn, error) { return c.Conn.Conn, c.ask(endlessRequest, 0) }
func (c telegramClient) readPart(size int) error       { return c.Expect(size) }
