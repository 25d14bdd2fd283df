package fakemiddle

import (
	"bytes"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"net"
	"net/netip"
	"os"
	"time"

	"mmgate/test/internal/mt"
)

const (
	typeRequest   = 0x36cef1ee
	typeAnswer    = 0x4403da0d
	typeAck       = 0x3bac409b
	typeCloseConn = 0x1fcf425d
	typeCloseExt  = 0x5eb634a2
	typePing      = 0x5730a2df
	typePong      = 0x8430eaa7

	flagUnencrypted  = 0x2
	flagsRequired    = 0x21008 // two that every proxy sets, and the tag's
	flagPadded       = 0x08000000
	flagIntermediate = 0x20000000
	flagAbridged     = 0x40000000
	flagQuickAck     = 0x80000000

	packetAt = 84

	// AckToken is the token of every quick ack. Its bytes differ, so a wrong order shows.
	AckToken = 0x81020304
)

var pingID = []byte("ping id.")

func (s *Server) serve(conn net.Conn) {
	l := &link{conn: conn, table: crc32.IEEETable, inSeq: -2, outSeq: -2, clients: map[uint64]*Visit{}}
	opts := locked(s, func() Options { return s.opts })
	if !l.open(opts) {
		return
	}
	s.update(func() { s.links[l], s.peak, s.opened = true, max(s.peak, len(s.links)+1), s.opened+1 })
	defer s.update(func() {
		delete(s.links, l)
		s.present -= len(l.clients)
	})
	for hadClients := true; ; {
		if has := len(l.clients) > 0; opts.CloseIdle > 0 && has != hadClients {
			hadClients = has
			_ = conn.SetReadDeadline(map[bool]time.Time{false: time.Now().Add(opts.CloseIdle)}[has]) // a failure shows in recv
		}
		message, err := l.recv()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.update(func() { s.closedIdle++ })
		}
		if thawed := locked(s, func() chan struct{} { return s.thawed }); thawed != nil {
			<-thawed
		}
		if err == nil {
			err = s.handle(l, message)
		}
		if errors.Is(err, errWrong) {
			s.t.Errorf("middle proxy, link from %v: %v", conn.RemoteAddr(), err)
		}
		if err != nil {
			return
		}
	}
}

func (s *Server) handle(l *link, m []byte) error {
	kind, rest := le.Uint32(m), m[4:]
	switch {
	case kind == typeRequest:
		return s.request(l, m)
	case len(rest) != 8:
	case kind == typePing:
		return l.send(words(typePong), rest)
	case kind == typePong && bytes.Equal(rest, pingID):
		s.update(func() { s.pongs++ })
		return nil
	case kind == typeCloseConn:
		if conn := le.Uint64(rest); l.clients[conn] != nil {
			delete(l.clients, conn)
			s.update(func() { s.present-- })
		}
		return nil
	}
	return wrong("unexpected message %x", m[:min(len(m), 32)])
}

func (s *Server) request(l *link, m []byte) error {
	v, err := parseRequest(m)
	if err != nil {
		return err
	}
	v.link, v.CRC32C = l, l.table != crc32.IEEETable
	if first := l.clients[v.conn]; first == nil {
		l.clients[v.conn] = &v
		s.update(func() { s.visits, s.present = append(s.visits, &v), s.present+1 })
	} else if v.Unencrypted = first.Unencrypted; v != *first {
		return wrong("client %+v turned into %+v", *first, v)
	}
	if le.Uint32(m[4:])&flagQuickAck != 0 {
		if err := l.send(words(typeAck), m[8:16], words(AckToken)); err != nil {
			return err
		}
	}
	if answer := locked(s, func() Options { return s.opts }).Answer; answer != nil {
		return answer(l.conn, m[packetAt:], func(packet []byte) error { return l.answer(v.conn, packet) })
	}
	var sendErr error
	err = mt.Answer(m[packetAt:], func(packet []byte) error {
		sendErr = l.answer(v.conn, packet)
		return sendErr
	})
	if err != nil && sendErr == nil {
		return wrong("from %v: %v", v.Client, err)
	}
	return err
}

func parseRequest(m []byte) (v Visit, err error) {
	if len(m) < packetAt+28 {
		return v, wrong("a request of %d bytes", len(m))
	}
	flags := le.Uint32(m[4:])
	v = Visit{
		conn: le.Uint64(m[8:]), Client: address(m[16:]), Proxy: address(m[36:]), Tag: hex.EncodeToString(m[65:81]),
		Abridged: flags&flagAbridged != 0, Unencrypted: flags&flagUnencrypted != 0,
	}
	switch framing := flags &^ (flagUnencrypted | flagQuickAck); {
	case framing != flagsRequired|flagAbridged && framing&^flagPadded != flagsRequired|flagIntermediate:
		err = wrong("flags %#x", flags)
	case v.Unencrypted != (le.Uint64(m[packetAt:]) == 0):
		err = wrong("flags %#x for a packet with the key id %x", flags, m[packetAt:][:8])
	case v.conn == 0 || le.Uint32(m[32:]) > 0xffff || v.Proxy.Port() == 0: // MTProxy too sends port 0 for a forwarded client without one
		err = wrong("client %d from %v to %v", v.conn, v.Client, v.Proxy)
	case string(m[56:65]) != "\x18\x00\x00\x00\xae\x26\x1e\xdb\x10" || string(m[81:84]) != "\x00\x00\x00":
		err = wrong("tag field %x", m[56:84])
	}
	return v, err
}

// address reads 16 bytes and a 32-bit port. A port out of range comes back as 0.
func address(b []byte) netip.AddrPort {
	port := le.Uint32(b[16:])
	if port > 0xffff {
		port = 0
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b)).Unmap(), uint16(port))
}

func answerHead(conn uint64) []byte { return le.AppendUint64(words(typeAnswer, 0), conn) }

func (l *link) answer(conn uint64, packet []byte) error { return l.send(answerHead(conn), packet) }
