package mask

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	handshakeRecord = 0x16
	dataRecord      = 0x17

	// An ECDSA signature's length varies by a few bytes.
	signatureSlack = 8
)

type record struct {
	kind byte
	size int
}

// outcome is all that a prober learns, apart from timing.
type outcome struct {
	records []record
	text    string // what is not TLS, without its date
	end     string
}

var dateHeader = regexp.MustCompile(`Date: [^\r]*`)

func splitRecords(b []byte) (records []record, rest []byte) {
	for len(b) >= 5 && b[1] == 3 {
		size := int(b[3])<<8 | int(b[4])
		if len(b) < 5+size {
			break
		}
		records, b = append(records, record{b[0], size}), b[5+size:]
	}
	return records, b
}

func near(a, b int) bool { return max(a-b, b-a) <= signatureSlack }

func (o outcome) matches(other outcome) bool {
	return o.text == other.text && o.end == other.end && slices.EqualFunc(o.records, other.records, func(a, b record) bool {
		return a == b || a.kind == dataRecord && b.kind == dataRecord && near(a.size, b.size)
	})
}

// tap keeps what a connection reads, and the error that ended it.
type tap struct {
	*net.TCPConn
	heard []byte
	err   error
}

func (c *tap) Read(b []byte) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	n, err := c.TCPConn.Read(b)
	c.heard, c.err = append(c.heard, b[:n]...), err
	return n, err
}

// observe acts, and then listens until the other side ends the connection.
func observe(conn *net.TCPConn, act func(*tap)) outcome {
	defer conn.Close()
	c := &tap{TCPConn: conn}
	act(c)
	for b := make([]byte, 4096); c.err == nil; {
		_, _ = c.Read(b)
	}
	records, rest := splitRecords(c.heard)
	o := outcome{records: records, text: dateHeader.ReplaceAllString(string(rest), ""), end: c.err.Error()}
	if errors.Is(c.err, syscall.ECONNRESET) {
		o.end = "reset"
	}
	return o
}

func say(b []byte) func(*tap) { return func(c *tap) { _, _ = c.Write(b) } }

func sayAndShut(b []byte) func(*tap) {
	return func(c *tap) {
		say(b)(c)
		_ = c.CloseWrite()
	}
}

func browse(path string) func(*tap) {
	return func(c *tap) {
		conn := browser(c, mt.Domain)
		fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path)
		_, _ = io.Copy(io.Discard, conn)
	}
}

// chromeHello is TDLib's imitation of Chrome, signed with a secret that no user here has.
func chromeHello(t testing.TB) []byte {
	data, err := os.ReadFile(filepath.Join(lab.Root(t), "gateway/internal/mtproto/testdata/handshakes.json"))
	lab.Check(t, err)
	var vectors []struct {
		Domain string
		First  string `json:"first_flight"`
	}
	lab.Check(t, json.Unmarshal(data, &vectors))
	for _, v := range vectors {
		if v.Domain != "" {
			hello, err := hex.DecodeString(v.First)
			lab.Check(t, err)
			return hello
		}
	}
	t.Fatal("no recorded hello")
	return nil
}

type probe struct {
	name    string
	act     func(*tap)
	answers bool // nginx sends something
	end     string
}

// compare sends each probe to nginx's own port and to the gateway, all at once.
func (w *rig) compare(probes []probe) {
	results := make([][2]chan outcome, len(probes))
	for i, p := range probes {
		for j, addr := range []string{lab.Edge4 + ":8443", gatewayAddr} {
			conn, result := w.Client.Dial(addr), make(chan outcome, 1)
			results[i][j] = result
			go func() { result <- observe(conn, p.act) }()
		}
	}
	for i, p := range probes {
		direct, masked := <-results[i][0], <-results[i][1]
		if answers := len(direct.records) > 0 || direct.text != ""; answers != p.answers || direct.end != p.end {
			w.T.Errorf("%s: nginx itself gave %+v", p.name, direct)
		}
		if !masked.matches(direct) {
			w.T.Errorf("%s:\n     nginx %+v\nthrough us %+v", p.name, direct, masked)
		}
	}
}

func forEachSetOfModes(t *testing.T, test func(w *rig, modes string)) {
	t.Parallel()
	for name, modes := range map[string]string{"tls": `["tls"]`, "all": `["tls", "secure", "classic"]`} {
		t.Run(name, func(t *testing.T) { test(newRig(t), "modes = "+modes+"\n") })
	}
}

func TestProbesGetWhatNginxGivesThem(t *testing.T) {
	forEachSetOfModes(t, func(w *rig, modes string) {
		w.nginx(w.server(mt.Domain, "listen 8443 ssl;"))
		// Each probe must reach the site because of its bytes, and not because a timeout has passed.
		w.start(`handshake_timeout = "10m"`, localMask+modes)

		used := mt.NewOpening(mt.Options{Secret: alice, HelloSize: 1800})
		conn, err := used.Open(w.Client.Dial(gatewayAddr))
		lab.Check(w.T, err)
		lab.Check(w.T, conn.Echo(100))
		newClock := slices.Clone(used.Flight)
		newClock[39] ^= 1
		hello := func(o mt.Options) []byte { return mt.NewOpening(o).Flight }
		chrome, noise := chromeHello(w.T), mt.Pattern(300)

		w.compare([]probe{
			{"a browser", browse("/"), true, "EOF"},
			{"a page that resets", browse("/reset"), true, "reset"},
			{"Chrome's hello", sayAndShut(chrome), true, "EOF"},
			{"a replay", sayAndShut(used.Flight), true, "EOF"},
			{"a replay with another clock", sayAndShut(newClock), true, "EOF"},
			{"a user an hour off", sayAndShut(hello(mt.Options{Secret: alice, Time: time.Now().Add(-time.Hour)})), true, "EOF"},
			{"a stranger's hello in three records", sayAndShut(hello(mt.Options{Secret: mt.Secret(1), HelloRecords: 3})), true, "EOF"},
			{"a stranger's broken hello", say(hello(mt.Options{Secret: mt.Secret(1), BrokenExtensions: true})), true, "EOF"},
			{"a cut hello", sayAndShut(chrome[:700]), false, "EOF"},
			{"random bytes", say(append([]byte{0x01}, noise...)), true, "EOF"},
			{"random bytes that nginx takes for SSL", say(append([]byte{0x9a, 0x01, 0x77}, noise...)), false, "EOF"},
			{"a TLS record of random bytes", say(append([]byte("\x16\x03\x01\x01\x2c\x07"), noise...)), true, "EOF"},
			{"an overlong record", say(append([]byte("\x16\x03\x01\xff\xff"), bytes.Repeat([]byte{1}, 20)...)), true, "EOF"},
			{"plain HTTP", say([]byte("GET / HTTP/1.0\r\n\r\n")), true, "EOF"},
			{"a close with no bytes", sayAndShut(nil), false, "EOF"},
		})
		w.WaitMetric(2, "mmgate_refused_total", `reason="replay"`)
	})
}

func TestProbesThatStallEndAsAtNginx(t *testing.T) {
	forEachSetOfModes(t, func(w *rig, modes string) {
		w.nginx(w.server(mt.Domain, "listen 8443 ssl; client_header_timeout 5s;"))
		w.start("first_byte_timeout = \"5s\"\nhandshake_timeout = \"200ms\"", localMask+modes)
		chrome := chromeHello(w.T)
		w.compare([]probe{
			{"silence", say(nil), false, "EOF"},
			{"a cut hello", say(chrome[:700]), false, "EOF"},
			{"a hello and nothing more", say(chrome), true, "EOF"},
			{"a few random bytes", say([]byte("\x01\xfe\x80 short")), true, "EOF"},
		})
	})
}
