package fakemiddle

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	typeNonce     = 0x7acb87aa
	typeHandshake = 0x7682eef5
	offerCRC32C   = 0x800
	maxFrame      = 1<<20 + 4096
)

var (
	le     = binary.LittleEndian
	filler = words(4)

	// errWrong marks what a correct proxy never sends, unlike a closed connection.
	errWrong = errors.New("protocol error")
)

func wrong(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errWrong, fmt.Sprintf(format, args...))
}

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = le.AppendUint32(b, v)
	}
	return b
}

// A link is the frame layer of one connection.
type link struct {
	conn    net.Conn
	table   *crc32.Table
	clients map[uint64]*Visit

	decrypt cipher.BlockMode
	in      []byte // in[:plain] is decrypted
	plain   int
	inSeq   int32

	mu      sync.Mutex // guards the writing side
	encrypt cipher.BlockMode
	out     []byte
	outSeq  int32
}

// open answers the nonce and the handshake. Like Telegram's servers, it hangs up
// without a word on a wrong time, secret or key.
func (l *link) open(o Options) bool {
	secret := []byte(cmp.Or(o.Secret, Secret))
	frame := make([]byte, 44)
	if _, err := io.ReadFull(l.conn, frame); err != nil {
		return false
	}
	l.in, l.plain = frame, len(frame)
	theirs, err := l.recv()
	if err != nil || len(theirs) != 32 || le.Uint32(theirs) != typeNonce || le.Uint32(theirs[8:]) != 1 {
		return false
	}
	now := time.Now().Add(o.Skew).Unix()
	if off := now - int64(le.Uint32(theirs[12:])); !o.Lenient && (off > 30 || off < -30 || !bytes.Equal(theirs[4:8], secret[:4])) {
		return false
	}
	ours := slices.Concat(words(typeNonce), secret[:4], words(1, uint32(now)), []byte(rand.Text()[:16]))
	if l.send(ours) != nil {
		return false
	}
	l.decrypt = cipher.NewCBCDecrypter(l.derive("CLIENT", secret, theirs, ours))
	l.encrypt = cipher.NewCBCEncrypter(l.derive("SERVER", secret, theirs, ours))
	return l.shakeHands(o)
}

func (l *link) shakeHands(o Options) bool {
	// Some proxies put a filler word after the nonce, in the clear.
	first := make([]byte, 4)
	if _, err := io.ReadFull(l.conn, first); err != nil {
		return false
	}
	if !bytes.Equal(first, filler) {
		l.in = first
	}
	hello, err := l.recv()
	if err != nil || len(hello) != 32 || le.Uint32(hello) != typeHandshake || hello[4] != 0 {
		return false
	}
	flags := le.Uint32(hello[4:]) & offerCRC32C
	if o.CRC32 {
		flags = 0
	}
	server := l.conn.LocalAddr().(*net.TCPAddr)
	id := le.AppendUint16(le.AppendUint16(number(server.IP), uint16(server.Port)), 1)
	err = l.send(words(typeHandshake, flags), id, words(1), hello[8:20])
	if flags != 0 {
		l.table = crc32.MakeTable(crc32.Castagnoli)
	}
	return err == nil
}

// number returns an IPv4 address as a little-endian number, and 0 for IPv6.
func number(ip net.IP) []byte {
	if ip = ip.To4(); ip == nil {
		return words(0)
	}
	return words(binary.BigEndian.Uint32(ip))
}

func (l *link) derive(purpose string, secret, theirs, ours []byte) (cipher.Block, []byte) {
	client, server := l.conn.RemoteAddr().(*net.TCPAddr), l.conn.LocalAddr().(*net.TCPAddr)
	var both6 []byte
	if server.IP.To4() == nil {
		both6 = slices.Concat(client.IP, server.IP)
	}
	m := slices.Concat(ours[16:], theirs[16:], theirs[12:16],
		le.AppendUint16(number(server.IP), uint16(client.Port)), []byte(purpose),
		le.AppendUint16(number(client.IP), uint16(server.Port)), secret, ours[16:], both6, theirs[16:])
	a, b, iv := md5.Sum(m[1:]), sha1.Sum(m), md5.Sum(m[2:])
	block, _ := aes.NewCipher(append(a[:12], b[:]...)) // 32 bytes are always a key
	return block, iv[:]
}

// fill reads until n bytes are decrypted.
func (l *link) fill(n int) error {
	for l.plain < n {
		if cap(l.in) < n+aes.BlockSize {
			l.in = append(make([]byte, 0, max(8*n, 4096)), l.in...)
		}
		got, err := l.conn.Read(l.in[len(l.in):cap(l.in)])
		if err != nil {
			return err
		}
		l.in = l.in[:len(l.in)+got]
		blocks := l.in[l.plain:][:(len(l.in)-l.plain)&^(aes.BlockSize-1)]
		l.decrypt.CryptBlocks(blocks, blocks)
		l.plain += len(blocks)
	}
	return nil
}

// recv returns the next frame's payload.
func (l *link) recv() ([]byte, error) {
	for {
		if err := l.fill(4); err != nil {
			return nil, err
		}
		size := int(le.Uint32(l.in))
		if size != 4 && (size < 16 || size%4 != 0 || size > maxFrame || l.inSeq < 0 && size != 44) {
			return nil, wrong("a frame of %d bytes", size)
		}
		if err := l.fill(size); err != nil {
			return nil, err
		}
		frame := l.in[:size]
		l.in, l.plain = l.in[size:], l.plain-size
		switch {
		case size == 4:
			continue
		case int32(le.Uint32(frame[4:])) != l.inSeq:
			return nil, wrong("frame %d where %d is due", int32(le.Uint32(frame[4:])), l.inSeq)
		case crc32.Checksum(frame[:size-4], l.table) != le.Uint32(frame[size-4:]):
			return nil, wrong("frame %d has a wrong checksum", l.inSeq)
		}
		l.inSeq++
		return frame[8 : size-4], nil
	}
}

func (l *link) send(parts ...[]byte) error { return l.sendFrame(0, parts...) }

// sendFrame sends the parts as one frame, with damage added to its checksum.
func (l *link) sendFrame(damage uint32, parts ...[]byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	out := le.AppendUint32(le.AppendUint32(l.out[:0], 0), uint32(l.outSeq))
	for _, part := range parts {
		out = append(out, part...)
	}
	le.PutUint32(out, uint32(len(out)+4))
	out = le.AppendUint32(out, crc32.Checksum(out, l.table)+damage)
	if l.encrypt != nil {
		for len(out)%aes.BlockSize != 0 {
			out = append(out, filler...)
		}
		l.encrypt.CryptBlocks(out, out)
	}
	l.out = out
	l.outSeq++
	_, err := l.conn.Write(out)
	return err
}
