package sni

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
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

func TestTablePrecedence(t *testing.T) {
	routes := map[string]string{}
	for _, pattern := range []string{
		"www.example.org", "*.example.org", "*.eu.example.org", "www.*", "www.example.*",
		".Example.NET", ".both.test", "*.both.test", ".bare.test", "bare.test", "*",
	} {
		routes[pattern] = pattern
	}
	table := NewTable(routes)
	for name, want := range map[string]string{
		"www.example.org": "www.example.org", "WWW.Example.Org.": "www.example.org",
		"a.b.example.org": "*.example.org", "eu.example.org": "*.example.org", "www.eu.example.org": "*.eu.example.org",
		"example.org": "*", "badexample.org": "*", ".example.org": "*", "www": "*", "": "*",
		"www.example.com": "www.example.*", "www.example.co.uk": "www.example.*", "www.example": "www.*",
		"example.net": ".Example.NET", "www.example.net": ".Example.NET",
		"both.test": ".both.test", "a.both.test": "*.both.test", "bare.test": "bare.test", "a.bare.test": ".bare.test",
	} {
		if got, ok := table.Lookup(name); got != want || !ok {
			t.Errorf("%q goes to %q, want %q", name, got, want)
		}
	}
	for _, table := range []*Table{NewTable(nil), NewTable(map[string]string{"*.example.org": "web"})} {
		if route, ok := table.Lookup("example.org"); ok {
			t.Errorf("a table with no default gave %q", route)
		}
	}
}

func FuzzServerName(f *testing.F) {
	hello := madeHello(prefixed(named("A.example")))
	for _, seed := range [][]byte{hello, records(hello[recordHeaderLen:], 3), madeHello(""), realHello(f, "example.org")} {
		f.Add(seed, uint16(len(seed)/2))
	}
	table := NewTable(map[string]string{".example": "a", "www.*": "b", "*": "c"})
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
		if _, ok := table.Lookup(name); !ok {
			t.Fatalf("%q missed the default", name)
		}
	})
}
