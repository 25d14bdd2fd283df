package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/upstream"
)

// The first step of making a key, which a DC answers for anyone:
// https://core.telegram.org/mtproto/auth_key#dh-exchange-initiation
const (
	reqPQMulti, resPQ = 0xbe7e8ef1, 0x05162463

	messageIDAt   = 8 // behind a key ID of zero
	constructorAt = messageIDAt + 8 + 4
	nonceAt       = constructorAt + 4
	nonceEnd      = nonceAt + 16

	maxAnswer = 1024 // a resPQ takes about 100 bytes
)

var (
	errGarbage = errors.New("the answer is not Telegram's")
	errHungUp  = errors.New("the connection was closed without an answer")
	errSilence = errors.New("no answer came in time")

	le = binary.LittleEndian
)

// A dcClient asks a DC for a resPQ, as a client of one mode does.
type dcClient struct {
	dc       int16
	mode     mtproto.Mode
	secret   *mtproto.Secret // nil when the other end is the DC itself
	domain   string
	preamble []byte // a PROXY header
}

// call closes conn. It records the time in the answer under the name who.
func (e *exam) call(ctx context.Context, conn net.Conn, c dcClient, who string) error {
	ctx, cancel := e.step(ctx)
	defer cancel()
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	asked := time.Now()
	answer, err := c.ask(conn)
	switch {
	case err == nil:
	case errors.Is(err, errGarbage), errors.Is(err, upstream.ErrSecret), errors.Is(err, mtproto.ErrRecord):
		return errGarbage
	case ctx.Err() != nil:
		return errSilence
	default:
		return errHungUp
	}
	if le.Uint32(answer[constructorAt:]) == resPQ { // the upper half of a message ID is the sender's time
		e.noteTime(who, true, asked, time.Unix(int64(le.Uint32(answer[messageIDAt+4:])), 0))
	}
	return nil
}

// ask returns a message that repeats the nonce of ours.
func (c dcClient) ask(conn io.ReadWriter) ([]byte, error) {
	if len(c.preamble) > 0 {
		if _, err := conn.Write(c.preamble); err != nil {
			return nil, err
		}
	}
	framing := mtproto.Padded
	if c.mode == mtproto.Classic {
		framing = mtproto.Intermediate // the same frames, under a classic tag
	}
	var opening mtproto.Header
	session := mtproto.Dial(&opening, framing, c.dc, c.secret)
	question := newQuestion()
	frame := append(le.AppendUint32(nil, uint32(len(question))), question...)
	session.Up.XOR(frame, frame)
	out, in := append(opening[:], frame...), io.Reader(conn)
	if c.mode == mtproto.TLS {
		if err := c.fakeTLSHandshake(conn); err != nil {
			return nil, err
		}
		out, in = inRecords(out), &recordReader{from: conn}
	}
	if _, err := conn.Write(out); err != nil {
		return nil, err
	}
	answer, err := readFrame(in, &session)
	if err == nil && !bytes.Equal(answer[nonceAt:nonceEnd], question[nonceAt:]) {
		return nil, errGarbage
	}
	return answer, err
}

func newQuestion() []byte {
	q := make([]byte, nonceEnd)
	le.PutUint64(q[messageIDAt:], uint64(time.Now().Unix())<<32|4)
	le.PutUint32(q[constructorAt-4:], nonceEnd-constructorAt)
	le.PutUint32(q[constructorAt:], reqPQMulti)
	_, _ = rand.Read(q[nonceAt:]) // never fails
	return q
}

func readFrame(in io.Reader, session *mtproto.Session) ([]byte, error) {
	read := func(n uint32) ([]byte, error) {
		b := make([]byte, n)
		_, err := io.ReadFull(in, b)
		session.Down.XOR(b, b)
		return b, err
	}
	size, err := read(4)
	if err != nil {
		return nil, err
	}
	if n := le.Uint32(size); n < nonceEnd || n > maxAnswer {
		return nil, errGarbage
	}
	return read(le.Uint32(size))
}

func (c dcClient) fakeTLSHandshake(conn io.ReadWriter) error {
	hello := mtproto.NewHello(*c.secret, c.domain, time.Now())
	if _, err := conn.Write(hello); err != nil {
		return err
	}
	return upstream.ReadReply(conn, hello, *c.secret)
}

// inRecords wraps a client's first bytes behind the hello.
func inRecords(payload []byte) []byte {
	const changeCipherSpec = "\x14\x03\x03\x00\x01\x01"
	header := make([]byte, mtproto.RecordHeaderLen)
	mtproto.PutRecordHeader(header, len(payload))
	return slices.Concat([]byte(changeCipherSpec), header, payload)
}

type recordReader struct {
	from    io.Reader
	records mtproto.RecordReader
}

func (r *recordReader) Read(b []byte) (int, error) {
	n, err := r.from.Read(b)
	if n == 0 {
		return 0, err
	}
	return r.records.Strip(b[:n])
}
