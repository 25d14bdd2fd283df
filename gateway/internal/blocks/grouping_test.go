package blocks

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// The data types of https://maxmind.github.io/MaxMind-DB/, for short values.
func mmdbText(s string) []byte {
	if len(s) >= 29 {
		return append([]byte{2<<5 | 29, byte(len(s) - 29)}, s...)
	}
	return append([]byte{2<<5 | byte(len(s))}, s...)
}
func mmdbUint16(n int) []byte { return []byte{5<<5 | 2, byte(n >> 8), byte(n)} }
func mmdbUint32(n int) []byte { return []byte{6<<5 | 2, byte(n >> 8), byte(n)} }
func mmdbMap(pairs ...[]byte) []byte {
	return append([]byte{7<<5 | byte(len(pairs)/2)}, slices.Concat(pairs...)...)
}

// database has one node, which gives the record to 0.0.0.0/1 and nothing to the other half.
func database(record []byte) []byte {
	const nodes, separator = 1, 16
	return slices.Concat([]byte{0, 0, nodes + separator, 0, 0, nodes}, make([]byte, separator), record, []byte("\xab\xcd\xefMaxMind.com"), mmdbMap(
		mmdbText("binary_format_major_version"), mmdbUint16(2), mmdbText("database_type"), mmdbText("Test"),
		mmdbText("ip_version"), mmdbUint16(4), mmdbText("node_count"), mmdbUint32(nodes), mmdbText("record_size"), mmdbUint16(24)))
}

var asDatabase = database(mmdbMap(mmdbText("autonomous_system_number"), mmdbUint32(64500), mmdbText("autonomous_system_organization"), mmdbText("Example Mobile")))

func open(t *testing.T, data []byte) (*Grouping, error) {
	settings := defaults
	settings.ASNDatabase = filepath.Join(t.TempDir(), "asn.mmdb")
	if err := os.WriteFile(settings.ASNDatabase, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return settings.Open()
}

func TestNetworksAreGroupedByASOrElseByPrefix(t *testing.T) {
	grouping, err := open(t, asDatabase)
	if err != nil {
		t.Fatal(err)
	}
	for from, want := range map[string]string{"::ffff:10.1.2.3": "AS64500", "203.0.113.9": "203.0.0.0/16", "2001:db8:1::1": "2001:db8::/32"} {
		if got, _ := grouping.networkOf(addressOf(netip.MustParseAddr(from)).ip()); got != want {
			t.Errorf("%s is in %s, want %s", from, got, want)
		}
	}

	s := newSim(t)
	blocked := func() { s.visit(1, 20, 20, Reply); s.visit(2, 3, 3, Reply); s.visit(3, 10, 0, Reply) }
	s.apps(time.Minute, blocked)
	s.want("10.1.0.0/16 reply 20/20")
	s.Regroup(grouping)
	s.apps(time.Minute, blocked)
	s.want("AS64500 reply 23/33")
	if message := s.Report().Blocks[0].Message; !strings.Contains(message, "AS64500 (Example Mobile)") {
		t.Errorf("the message is %q", message)
	}
}

func TestABadDatabaseGetsAnErrorThatNamesTheCause(t *testing.T) {
	for _, c := range []struct {
		data []byte
		want string
	}{
		{nil, "not a whole MaxMind database"},
		{asDatabase[:40], "not a whole MaxMind database"},
		{[]byte("network,autonomous_system_number\n"), "not as CSV"},
		{[]byte("\x1f\x8b\x08"), "unpack it"},
		{database(mmdbMap(mmdbText("country"), mmdbText("NL"))), "has no AS numbers"},
		{database([]byte{7<<5 | 9}), "is damaged"},
	} {
		if _, err := open(t, c.data); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "asn.mmdb") {
			t.Errorf("%q: the error is %v, want %q", c.data, err, c.want)
		}
	}
	for path, want := range map[string]string{t.TempDir(): "is not a file", filepath.Join(t.TempDir(), "none"): "no such file"} {
		if _, err := (Settings{ASNDatabase: path}).Open(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, want %q", path, err, want)
		}
	}
}
