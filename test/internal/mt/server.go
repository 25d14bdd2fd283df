package mt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"slices"
)

// ErrStranger means that no secret fits a client's handshake.
var ErrStranger = errors.New("no secret fits the handshake")

// Accept takes a client's handshake as a proxy with these secrets would, or
// with none as a DC would. Like mtprotoproxy it wants a hello in one record.
//
// The Conn is never nil. If a hello was answered before the error, its Secret
// is set.
func Accept(conn net.Conn, secrets ...string) (*Conn, error) {
	c := &Conn{Conn: conn, Mode: Classic, recordSize: maxRecord}
	if err := c.fill(len(clientHelloRecord)); err != nil {
		return c, err
	}
	if len(secrets) == 0 {
		return c, c.acceptHeader([]string{""})
	}
	if !bytes.HasPrefix(c.unread, []byte(clientHelloRecord)) {
		return c, c.acceptHeader(secrets)
	}
	if err := c.acceptHello(secrets); err != nil {
		return c, err
	}
	return c, c.acceptHeader([]string{c.Secret})
}

func (c *Conn) acceptHello(secrets []string) error {
	hello, err := c.takeRecord(clientHelloRecord)
	if err != nil {
		return err
	}
	c.Mode, c.Hello = TLS, slices.Clone(hello)
	signed := slices.IndexFunc(secrets, func(secret string) bool {
		return len(hello) >= sessionEnd && bytes.HasPrefix(sign(decodeSecret(secret), nil, hello), hello[randomAt:timeAt])
	})
	if signed < 0 {
		return ErrStranger
	}
	c.Secret = secrets[signed]
	if err := c.writeWire(serverHello(decodeSecret(c.Secret), hello)); err != nil {
		return err
	}
	_, err = c.takeRecord(cipherSpecRecord)
	return err
}

func (c *Conn) acceptHeader(secrets []string) error {
	var header []byte
	for len(header) < headerSize {
		part, err := c.takeStream(headerSize - len(header))
		if err != nil {
			return err
		}
		header = append(header, part...)
	}
	for _, secret := range secrets {
		up, down, plain := streams(header, decodeSecret(secret))
		framing := Framing(plain[tagAt])
		if !slices.Contains(Framings, framing) || bytes.Count(plain[tagAt:dcAt], []byte{byte(framing)}) != 4 {
			continue
		}
		c.Secret, c.Framing, c.DC = secret, framing, int(int16(binary.LittleEndian.Uint16(plain[dcAt:])))
		c.decrypt, c.encrypt = up, down
		if c.Mode == Classic && framing == Padded {
			c.Mode = Secure
		}
		return nil
	}
	return ErrStranger
}
