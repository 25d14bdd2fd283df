// Package sni reads the server name, and what else a client asks for, from the start of a TLS
// connection. Nothing here does I/O or keeps a slice.
package sni

import (
	"cmp"
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/crypto/cryptobyte"
)

// Records and the ClientHello are in RFC 8446 sections 5.1 and 4.1.2; the name
// is in RFC 6066 section 3, and ALPN in RFC 7301 section 3.1.
const (
	recordHeaderLen    = 5
	recordHandshake    = 22
	handshakeHeaderLen = 4
	typeClientHello    = 1
	versionLen         = 2
	randomLen          = 32
	extServerName      = 0
	extALPN            = 16
	extVersions        = 43
	maxProtocols       = 32
	typeHostName       = 0
	maxNameLen         = 255

	// MaxLen bounds a hello, with the headers of the records it is split over.
	// ServerName never returns ErrShort for that many bytes.
	MaxLen = recordHeaderLen + 16384
)

var (
	// ErrShort means that the bytes so far are a good beginning: call again with more.
	ErrShort = errors.New("need more bytes")
	// ErrNotTLS means that the bytes cannot become a ClientHello of at most MaxLen bytes.
	ErrNotTLS = errors.New("not a TLS ClientHello")
)

// ServerName returns the name in the ClientHello that b begins with, in lower
// case and without a final dot. It is empty for a hello that names no server,
// and otherwise any bytes that the client chose, at most 255.
func ServerName(b []byte) (string, error) {
	name, _, _, err := read(b)
	return name, err
}

// Hello is what a client asks for.
type Hello struct {
	Name    string   // as ServerName returns it
	ALPN    []string // the first 32 protocols
	Version uint16   // the highest
}

// Parse is ServerName for all of Hello. What is malformed apart from the name counts as absent.
func Parse(b []byte) (Hello, error) {
	name, version, extensions, err := read(b)
	h := Hello{Name: name, Version: version}
	for {
		var kind uint16
		var data cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&data) {
			return h, err
		}
		switch kind {
		case extALPN:
			h.ALPN = protocols(data)
		case extVersions:
			h.Version = cmp.Or(highestVersion(data), version)
		}
	}
}

func protocols(extension cryptobyte.String) (names []string) {
	var list, name cryptobyte.String
	extension.ReadUint16LengthPrefixed(&list)
	for len(names) < maxProtocols && list.ReadUint8LengthPrefixed(&name) {
		names = append(names, string(name))
	}
	return names
}

// highestVersion passes over drafts and GREASE values (RFC 8701), whose first byte is not 3.
func highestVersion(extension cryptobyte.String) (highest uint16) {
	var list cryptobyte.String
	extension.ReadUint8LengthPrefixed(&list)
	for version := uint16(0); list.ReadUint16(&version); {
		if version>>8 == 3 {
			highest = max(highest, version)
		}
	}
	return highest
}

// read returns a hello's name, its legacy_version field and its extensions.
func read(b []byte) (string, uint16, cryptobyte.String, error) {
	size, err := measure(b[:min(len(b), MaxLen)])
	if errors.Is(err, ErrShort) && len(b) >= MaxLen {
		err = ErrNotTLS
	}
	if err != nil {
		return "", 0, nil, err
	}
	hello := join(b, size)[handshakeHeaderLen:]
	extensions, whole := extensionsIn(hello)
	name, ok := nameIn(extensions)
	if !whole || !ok {
		return "", 0, nil, ErrNotTLS
	}
	return Fold(string(name)), binary.BigEndian.Uint16(hello), extensions, nil
}

// measure returns the size of the handshake message, once all of it is in b.
// It copies nothing, so a hello that drips in costs little each time.
func measure(b []byte) (int, error) {
	var header [handshakeHeaderLen]byte
	for have := 0; ; {
		body, rest, err := nextRecord(b)
		if err != nil {
			return 0, err
		}
		copy(header[min(have, len(header)):], body)
		have, b = have+len(body), rest
		// Bytes of the header still to come count as zero.
		size := handshakeHeaderLen + int(binary.BigEndian.Uint32(header[:])&0xffffff)
		if have > 0 && header[0] != typeClientHello || size > MaxLen-recordHeaderLen {
			return 0, ErrNotTLS
		}
		if have >= size {
			return size, nil
		}
	}
}

// nextRecord returns as much of a handshake record's body as b holds.
func nextRecord(b []byte) (body, rest []byte, err error) {
	if len(b) > 0 && b[0] != recordHandshake || len(b) > 1 && b[1] != 3 {
		return nil, nil, ErrNotTLS
	}
	if len(b) < recordHeaderLen {
		return nil, nil, ErrShort
	}
	end := recordHeaderLen + int(binary.BigEndian.Uint16(b[recordHeaderLen-2:]))
	if end == recordHeaderLen || end > MaxLen {
		return nil, nil, ErrNotTLS
	}
	end = min(end, len(b))
	return b[recordHeaderLen:end], b[end:], nil
}

// join returns the message that measure found.
func join(b []byte, size int) []byte {
	body, b, _ := nextRecord(b)
	if len(body) >= size {
		return body[:size]
	}
	message := append(make([]byte, 0, size), body...)
	for len(message) < size {
		body, b, _ = nextRecord(b)
		message = append(message, body[:min(len(body), size-len(message))]...)
	}
	return message
}

func extensionsIn(hello cryptobyte.String) (extensions cryptobyte.String, ok bool) {
	var session, suites, compression cryptobyte.String
	if !hello.Skip(versionLen+randomLen) || !hello.ReadUint8LengthPrefixed(&session) ||
		!hello.ReadUint16LengthPrefixed(&suites) || !hello.ReadUint8LengthPrefixed(&compression) {
		return nil, false
	}
	if !hello.Empty() && !hello.ReadUint16LengthPrefixed(&extensions) {
		return nil, false
	}
	return extensions, true
}

func nameIn(extensions cryptobyte.String) (name []byte, ok bool) {
	for !extensions.Empty() {
		var kind uint16
		var data cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&data) {
			return nil, false
		}
		if kind == extServerName {
			return hostName(data)
		}
	}
	return nil, true
}

func hostName(extension cryptobyte.String) ([]byte, bool) {
	var list, name cryptobyte.String
	var kind uint8
	if !extension.ReadUint16LengthPrefixed(&list) || !list.ReadUint8(&kind) || !list.ReadUint16LengthPrefixed(&name) {
		return nil, false
	}
	if kind != typeHostName || len(name) > maxNameLen {
		return nil, true
	}
	return name, true
}

// Fold drops a final dot and lowers ASCII letters. strings.ToLower would also
// turn the Kelvin sign into a k, and so route a name that no backend knows.
func Fold(name string) string {
	name = strings.TrimSuffix(name, ".")
	upper := func(r rune) bool { return 'A' <= r && r <= 'Z' }
	if !strings.ContainsFunc(name, upper) {
		return name
	}
	b := []byte(name)
	for i, c := range b {
		if upper(rune(c)) {
			b[i] += 'a' - 'A'
		}
	}
	return string(b)
}
