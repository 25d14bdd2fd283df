package proxyhdr

import (
	"bufio"
	"bytes"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"
)

const (
	sig    = "\r\n\r\n\x00\r\nQUIT\n"
	ports  = "\x13\x88" + "\x00\x16"
	block4 = "\xc0\x00\x02\x07" + "\xc0\x00\x02\x01" + ports
	mapped = "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff"
	doc6   = "\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

	client4, server4 = "192.0.2.7:5000", "192.0.2.1:22"
	client6, server6 = "[2001:db8::7]:5000", "[2001:db8::1]:22"
)

// addr gives the invalid address for "".
func addr(s string) netip.AddrPort {
	if s == "" {
		return netip.AddrPort{}
	}
	return netip.MustParseAddrPort(s)
}

var good = []struct{ name, wire, source, dest string }{
	{"v1 IPv4", "PROXY TCP4 192.0.2.7 192.0.2.1 5000 22\r\n", client4, server4},
	{"v1 IPv6", "PROXY TCP6 2001:db8::7 2001:db8::1 5000 22\r\n", client6, server6},
	{"v1 mapped", "PROXY TCP6 ::ffff:192.0.2.7 ::ffff:192.0.2.1 5000 22\r\n", client4, server4},
	{"v1 IPv6 to IPv4", "PROXY TCP6 2001:db8::7 192.0.2.1 5000 22\r\n", client6, server4},
	{"v1 IPv4 to IPv6", "PROXY TCP4 192.0.2.7 2001:db8::1 5000 22\r\n", client4, server6},
	{"v1 unknown", "PROXY UNKNOWN\r\n", "", ""},
	{"v1 longest", "PROXY UNKNOWN " + strings.Repeat("f", 91) + "\r\n", "", ""},
	{"v2 IPv4", sig + "\x21\x11\x00\x0c" + block4, client4, server4},
	{"v2 IPv4 datagram", sig + "\x21\x12\x00\x0c" + block4, client4, server4},
	{"v2 IPv6", sig + "\x21\x21\x00\x24" + doc6 + "\x07" + doc6 + "\x01" + ports, client6, server6},
	{"v2 mapped", sig + "\x21\x21\x00\x24" + mapped + "\xc0\x00\x02\x07" + doc6 + "\x01" + ports, client4, server6},
	{"v2 local", sig + "\x20\x00\x00\x00", "", ""},
	{"v2 local with addresses", sig + "\x20\x11\x00\x0c" + block4, "", ""},
	{"v2 local with a family alone", sig + "\x20\x11\x00\x00", "", ""},
	{"v2 no family", sig + "\x21\x00\x00\x00", "", ""},
	{"v2 unix", sig + "\x21\x31\x00\xd8" + strings.Repeat("\x00", 216), "", ""},
	{"v2 padded to 84", sig + "\x21\x11\x00\x54" + block4 + strings.Repeat("\x00", 72), client4, server4},
	{"v2 empty and unknown TLVs", sig + "\x21\x11\x00\x14" + block4 + "\x04\x00\x00" + "\xea\x00\x02hi", client4, server4},
	{"v2 longest", sig + "\x21\x11\x10\x00" + block4 + strings.Repeat("\x00", 4084), client4, server4},
}

// bad holds the shortest bytes that show each fault.
var bad = map[string]string{
	"HTTP":                 "G",
	"HTTP POST":            "PO",
	"broken signature":     "\r\n\r\n\x01",
	"no space":             "PROXYT",
	"v1 protocol":          "PROXY TCP5",
	"v1 too few fields":    "PROXY TCP4 192.0.2.1\r\n",
	"v1 too many fields":   "PROXY TCP4 192.0.2.7 192.0.2.1 5000 22 1\r\n",
	"v1 port":              "PROXY TCP4 192.0.2.7 192.0.2.1 70000 22\r\n",
	"v1 wrong family":      "PROXY TCP4 2001:db8::7 2001:db8::1 5000 22\r\n",
	"v1 zone":              "PROXY TCP6 fe80::7%eth0 192.0.2.1 5000 22\r\n",
	"v1 bare line feed":    "PROXY UNKNOWN\n",
	"v1 binary":            "PROXY TCP4 1\x00",
	"v1 no line end":       "PROXY TCP4 " + strings.Repeat("1", 96),
	"v2 version":           sig + "\x31",
	"v2 command":           sig + "\x22",
	"v2 family":            sig + "\x21\x41",
	"v2 transport":         sig + "\x21\x13",
	"v2 no room for IPv4":  sig + "\x21\x11\x00\x00",
	"v2 no room for IPv6":  sig + "\x21\x21\x00\x23",
	"v2 beyond the bounds": sig + "\x21\x11\x10\x01",
}

func TestParseCutAtEveryByte(t *testing.T) {
	for _, c := range good {
		t.Run(c.name, func(t *testing.T) {
			wire := []byte(c.wire + "PROXY payload\r\n")
			for cut := range len(wire) + 1 {
				h, n, err := Parse(wire[:cut])
				if cut < len(c.wire) {
					if !errors.Is(err, ErrShort) {
						t.Fatalf("%d bytes: %v, want ErrShort", cut, err)
					}
				} else if err != nil || n != len(c.wire) || h.Source != addr(c.source) || h.Dest != addr(c.dest) || h.Local() != (c.source == "") {
					t.Fatalf("%d bytes: %+v, %d, %v", cut, h, n, err)
				}
			}
		})
	}
}

func TestParseRefusesEarly(t *testing.T) {
	for name, wire := range bad {
		for _, more := range []string{"", strings.Repeat("x", 200)} {
			if _, _, err := Parse([]byte(wire + more)); err == nil || errors.Is(err, ErrShort) {
				t.Errorf("%s and %d more bytes: %v", name, len(more), err)
			}
		}
	}
}

func TestCheck(t *testing.T) {
	for _, c := range []struct {
		source, sender string
		ok             bool
	}{
		{client4, "10.0.0.1", true}, {client6, "10.0.0.1", true}, {"", "10.0.0.1", true},
		{"127.0.0.2:1", "127.0.0.1", true}, {"[::1]:1", "::ffff:127.0.0.1", true},
		{"127.0.0.2:1", "10.0.0.1", false}, {"[::1]:1", "2001:db8::9", false}, {"[::ffff:127.0.0.1]:1", "10.0.0.1", false},
		{"0.0.0.0:1", "127.0.0.1", false}, {"[::]:1", "::1", false}, {"[::ffff:0.0.0.0]:1", "::1", false},
		{"224.0.0.1:1", "127.0.0.1", false}, {"[ff02::1]:1", "::1", false}, {"255.255.255.255:1", "127.0.0.1", false},
	} {
		h, _, err := Parse(AppendV2(nil, addr(c.source), addr(server6), ""))
		if err != nil {
			t.Fatal(err)
		}
		if err := h.Check(netip.MustParseAddr(c.sender)); (err == nil) != c.ok {
			t.Errorf("%s from %s: %v", c.source, c.sender, err)
		}
	}
}

func TestAppend(t *testing.T) {
	for _, c := range []struct{ source, dest, user, v1, v2 string }{
		{"", "", "", "UNKNOWN", "\x20\x00\x00\x00"},
		{client4, server4, "", "TCP4 192.0.2.7 192.0.2.1 5000 22", "\x21\x11\x00\x0c" + block4},
		{"[::ffff:192.0.2.7]:5000", server4, "Юля", "TCP4 192.0.2.7 192.0.2.1 5000 22", "\x21\x11\x00\x15" + block4 + "\xe0\x00\x06Юля"},
		{client4, server6, "", "TCP6 ::ffff:192.0.2.7 2001:db8::1 5000 22", "\x21\x21\x00\x24" + mapped + "\xc0\x00\x02\x07" + doc6 + "\x01" + ports},
		{"[2001:db8::7%eth0]:5000", server4, "", "TCP6 2001:db8::7 ::ffff:192.0.2.1 5000 22", "\x21\x21\x00\x24" + doc6 + "\x07" + mapped + "\xc0\x00\x02\x01" + ports},
		{client4, "", "", "TCP4 192.0.2.7 0.0.0.0 5000 0", "\x21\x11\x00\x0c\xc0\x00\x02\x07\x00\x00\x00\x00\x13\x88\x00\x00"},
	} {
		if got := string(AppendV1([]byte("x"), addr(c.source), addr(c.dest))); got != "xPROXY "+c.v1+"\r\n" {
			t.Errorf("v1 for %s to %s: %q", c.source, c.dest, got)
		}
		if got := string(AppendV2([]byte("x"), addr(c.source), addr(c.dest), c.user)); got != "x"+sig+c.v2 {
			t.Errorf("v2 for %s to %s: %q", c.source, c.dest, got)
		}
	}
}

func TestLongUserIsCutBetweenLetters(t *testing.T) {
	wire := AppendV2(nil, addr(client6), addr(server6), strings.Repeat("я", 200))
	h, err := proxyproto.Read(bufio.NewReader(bytes.NewReader(wire)))
	if err != nil {
		t.Fatal(err)
	}
	tlvs, err := h.TLVs()
	if err != nil || len(wire) > MaxAppendLen || len(tlvs) != 1 || string(tlvs[0].Value) != strings.Repeat("я", 127) {
		t.Errorf("%d bytes, TLVs %v, %v", len(wire), tlvs, err)
	}
}

const spectrum = "\x56\xec" + mapped + "\xc0\x00\x02\x07" + doc6 + "\x01" + ports

func TestDatagrams(t *testing.T) {
	for form, header := range map[Form]string{
		V1:       "PROXY TCP4 192.0.2.7 2001:db8::1 5000 22\r\n",
		V2:       string(AppendV2Datagram(nil, addr(client4), addr(server6))),
		Spectrum: spectrum,
	} {
		for _, payload := range []string{"", "ping"} {
			h, n, err := ParseDatagram([]byte(header + payload))
			if want := (Header{addr(client4), addr(server6), form}); err != nil || h != want || n != len(header) {
				t.Errorf("%q: %+v, %d, %v", header+payload, h, n, err)
			}
		}
	}
	for _, payload := range []string{"", "P", "\r\n", "PROXY", "ping", spectrum[:37]} {
		if _, _, err := ParseDatagram([]byte(payload)); !errors.Is(err, ErrNoHeader) {
			t.Errorf("%q: %v, want ErrNoHeader", payload, err)
		}
	}
	for _, broken := range []string{sig, sig + "\x21\x12\x00\x0c\xc0", sig + "\x21\x12\x00\x00" + block4, "PROXY TCP4 192.0.2.7"} {
		if _, _, err := ParseDatagram([]byte(broken)); err == nil || errors.Is(err, ErrNoHeader) || errors.Is(err, ErrShort) {
			t.Errorf("%q: %v, want a refusal", broken, err)
		}
	}
	if got := string(AppendSpectrum(nil, addr(client4), addr(server6))); got != spectrum {
		t.Errorf("Spectrum reply header %q", got)
	}
	if got := string(AppendV2Datagram(nil, addr(client4), addr(server4))); got != sig+"\x21\x12\x00\x0c"+block4 {
		t.Errorf("v2 datagram header %q", got)
	}
}

func TestNoAllocations(t *testing.T) {
	source, dest, buf := addr(client6), addr(server4), make([]byte, 0, MaxAppendLen)
	n := testing.AllocsPerRun(100, func() {
		h, _, _ := ParseDatagram(AppendV2(buf, source, dest, "ann"))
		h, _, _ = ParseDatagram(AppendSpectrum(buf, h.Source, h.Dest))
		if h.Source != source || h.Check(dest.Addr()) != nil || FormOf(AppendV1(buf, source, dest)) != V1 {
			t.Fatalf("%+v", h)
		}
	})
	if n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func addSeeds(f *testing.F) {
	for _, c := range good {
		f.Add([]byte(c.wire + "payload"))
	}
	for _, wire := range bad {
		f.Add([]byte(wire))
	}
	f.Add([]byte(spectrum + "payload"))
}

func FuzzParse(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, b []byte) {
		h, n, err := Parse(b)
		if errors.Is(err, ErrShort) && len(b) >= MaxLen {
			t.Fatal("asks for more than MaxLen")
		}
		if err == nil {
			if _, _, err := Parse(b[:n-1]); !errors.Is(err, ErrShort) {
				t.Fatalf("one byte less: %v", err)
			}
			for _, again := range [][]byte{b[:n], AppendV1(nil, h.Source, h.Dest), AppendV2(nil, h.Source, h.Dest, "u")} {
				if got, m, err := Parse(again); err != nil || m != len(again) || got.Source != h.Source || got.Dest != h.Dest {
					t.Fatalf("%q: %+v, %d, %v; want %+v", again, got, m, err, h)
				}
			}
		}
		if FormOf(b) == V2 {
			compareWithLibrary(t, b, h, err)
		}
	})
}

func compareWithLibrary(t *testing.T, b []byte, ours Header, ourErr error) {
	theirs, err := proxyproto.Read(bufio.NewReader(bytes.NewReader(b)))
	noFamily := bytes.HasPrefix(b, []byte(sig+"\x21\x00"))
	if (err == nil) != (ourErr == nil) && !noFamily {
		t.Fatalf("we say %v, the library %v", ourErr, err)
	}
	if err != nil {
		return
	}
	var source, dest netip.AddrPort
	if _, _, ok := theirs.IPs(); ok && !theirs.Command.IsLocal() {
		source, dest = addr(theirs.SourceAddr.String()), addr(theirs.DestinationAddr.String())
	}
	if ours.Source != source || ours.Dest != dest {
		t.Fatalf("we read %+v, the library %v to %v", ours, source, dest)
	}
}

func FuzzParseDatagram(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, b []byte) {
		h, n, err := ParseDatagram(b)
		switch {
		case errors.Is(err, ErrShort), errors.Is(err, ErrNoHeader) != (FormOf(b) == None):
			t.Fatalf("form %d: %v", FormOf(b), err)
		case err == nil && (n > len(b) || h.Form != FormOf(b)):
			t.Fatalf("%+v, %d", h, n)
		case h.Form == Spectrum && !bytes.Equal(AppendSpectrum(nil, h.Source, h.Dest), b[:n]):
			t.Fatal("the reply header differs from the request's")
		}
	})
}
