package sni

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// realHello returns the first flight of the standard library's client, one record.
func realHello(t testing.TB, name string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	b := make([]byte, MaxLen)
	n, err := server.Read(b)
	if err != nil {
		t.Fatal(err)
	}
	return b[:n]
}

func records(message []byte, size int) (wire []byte) {
	for part := range slices.Chunk(message, size) {
		wire = append(append(wire, 22, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return wire
}

func prefixed(s string) string { return string([]byte{byte(len(s) >> 8), byte(len(s))}) + s }

// madeHello returns a hello that ends in rest, where the extensions go.
func madeHello(rest string) []byte {
	body := "\x03\x03" + strings.Repeat("r", 32) + "\x00" + "\x00\x02\x13\x01" + "\x01\x00" + rest
	return records([]byte("\x01\x00"+prefixed(body)), 16384)
}

func named(name string) string { return "\x00\x00" + prefixed(prefixed("\x00"+prefixed(name))) }

func TestHelloInAnyPieces(t *testing.T) {
	message := realHello(t, "WWW.Example.org")[recordHeaderLen:]
	for _, size := range []int{1, 3, 100, len(message) - 1, len(message)} {
		wire := records(message, size)
		for cut := 0; cut < len(wire); cut += 1 + cut/500 {
			if _, err := ServerName(wire[:cut]); !errors.Is(err, ErrShort) {
				t.Fatalf("records of %d, %d bytes: %v", size, cut, err)
			}
		}
		for _, after := range []string{"", "\x17\x03\x03\x00\x01x"} {
			if name, err := ServerName(append(wire, after...)); name != "www.example.org" || err != nil {
				t.Errorf("records of %d: %q, %v", size, name, err)
			}
		}
	}
}

func TestServerName(t *testing.T) {
	padding := func(n int) string { return "\x00\x15" + prefixed(strings.Repeat("\x00", n)) }
	for label, c := range map[string]struct {
		wire []byte
		name string
		err  error
	}{
		"no name":            {realHello(t, ""), "", nil},
		"no extensions":      {madeHello(""), "", nil},
		"final dot":          {madeHello(prefixed(named("a.example."))), "a.example", nil},
		"only ASCII folds":   {madeHello(prefixed(named("\u212aA\n"))), "\u212aa\n", nil},
		"name too long":      {madeHello(prefixed(named(strings.Repeat("a", 256)))), "", nil},
		"name far in":        {madeHello(prefixed(padding(16000) + named("a.example"))), "a.example", nil},
		"HTTP":               {[]byte("G"), "", ErrNotTLS},
		"SSL 2":              {[]byte{22, 2}, "", ErrNotTLS},
		"ServerHello":        {[]byte{22, 3, 3, 0, 90, 2}, "", ErrNotTLS},
		"empty record":       {[]byte{22, 3, 1, 0, 0}, "", ErrNotTLS},
		"record too long":    {[]byte{22, 3, 1, 0x40, 1}, "", ErrNotTLS},
		"message too long":   {[]byte{22, 3, 1, 0, 90, 1, 1}, "", ErrNotTLS},
		"alert in between":   {[]byte{22, 3, 1, 0, 1, 1, 21}, "", ErrNotTLS},
		"extension overruns": {madeHello(prefixed("\x00\x00\x00\x09x")), "", ErrNotTLS},
		"too many records":   {records(madeHello(prefixed(padding(4000)))[recordHeaderLen:], 1)[:MaxLen], "", ErrNotTLS},
	} {
		if name, err := ServerName(c.wire); name != c.name || !errors.Is(err, c.err) {
			t.Errorf("%s: %q, %v", label, name, err)
		}
	}
}

func TestParse(t *testing.T) {
	alpn := func(list string) string { return "\x00\x10" + prefixed(prefixed(list)) }
	versions := "\x00\x2b" + prefixed("\x06\xfa\xfa\x03\x03\x03\x04") // GREASE, 1.2 and 1.3
	for label, c := range map[string]struct {
		wire []byte
		want Hello
	}{
		"crypto/tls":    {realHello(t, "a.example"), Hello{Name: "a.example", Version: tls.VersionTLS13}},
		"no extensions": {madeHello(""), Hello{Version: tls.VersionTLS12}},
		"all three": {
			madeHello(prefixed(named("a") + alpn("\x02h2\x08http/1.1") + versions)), Hello{"a", []string{"h2", "http/1.1"}, tls.VersionTLS13},
		},
		"a cut protocol": {madeHello(prefixed(alpn("\x02h2\x09x"))), Hello{ALPN: []string{"h2"}, Version: tls.VersionTLS12}},
		"many protocols": {
			madeHello(prefixed(alpn(strings.Repeat("\x01x", 5000)))), Hello{ALPN: slices.Repeat([]string{"x"}, maxProtocols), Version: tls.VersionTLS12},
		},
	} {
		if got, err := Parse(c.wire); !reflect.DeepEqual(got, c.want) || err != nil {
			t.Errorf("%s: %+v, %v", label, got, err)
		}
	}
}

func FuzzServerName(f *testing.F) {
	hello := madeHello(prefixed(named("A.example")))
	for _, seed := range [][]byte{hello, records(hello[recordHeaderLen:], 3), madeHello(""), realHello(f, "example.org")} {
		f.Add(seed, uint16(len(seed)/2))
	}
	f.Fuzz(func(t *testing.T, b []byte, cut uint16) {
		before := bytes.Clone(b)
		name, err := ServerName(b)
		if errors.Is(err, ErrShort) && len(b) >= MaxLen || len(name) > maxNameLen || !bytes.Equal(b, before) {
			t.Fatalf("%q, %v", name, err)
		}
		early, earlyErr := ServerName(b[:min(int(cut), len(b))])
		if !errors.Is(earlyErr, ErrShort) && (early != name || !errors.Is(err, earlyErr)) {
			t.Fatalf("more bytes changed %q, %v to %q, %v", early, earlyErr, name, err)
		}
		if hello, parseErr := Parse(b); hello.Name != name || !errors.Is(parseErr, err) {
			t.Fatalf("Parse gives %q, %v for %q, %v", hello.Name, parseErr, name, err)
		}
	})
}
