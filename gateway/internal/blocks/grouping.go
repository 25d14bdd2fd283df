package blocks

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"os"
	"strings"

	"github.com/oschwald/maxminddb-golang/v2"
)

// maxDatabase bounds the file, which is held in memory: a mapped file that an updater rewrites would crash the process.
const maxDatabase = 256 << 20

// Settings are the [blocks] table.
type Settings struct {
	Prefix4, Prefix6 int
	ASNDatabase      string // a path; empty for none
}

// Grouping says which network an address is in: its AS if the database has one, and otherwise its prefix.
type Grouping struct {
	prefix4, prefix6 int
	database         *maxminddb.Reader // nil for none
	checksum         uint32
}

// ByPrefix returns the grouping without the database.
func (s Settings) ByPrefix() *Grouping { return &Grouping{prefix4: s.Prefix4, prefix6: s.Prefix6} }

// Open reads the database, if there is one.
func (s Settings) Open() (*Grouping, error) {
	g := s.ByPrefix()
	if s.ASNDatabase == "" {
		return g, nil
	}
	data, err := readDatabase(s.ASNDatabase)
	if err != nil {
		return nil, fmt.Errorf("blocks.asn_database: %w", err)
	}
	if g.database, err = parseDatabase(data); err != nil {
		return nil, fmt.Errorf("blocks.asn_database: %s %w", s.ASNDatabase, err)
	}
	g.checksum = crc32.ChecksumIEEE(data)
	return g, nil
}

func readDatabase(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, fmt.Errorf("%w; correct the path, or remove the key to group by prefix", err)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a file; name the .mmdb file itself", path)
	case info.Size() > maxDatabase:
		return nil, fmt.Errorf("%s is larger than %d MiB; use a database that has only ASes", path, maxDatabase>>20)
	}
	return os.ReadFile(path)
}

func parseDatabase(data []byte) (*maxminddb.Reader, error) {
	if bytes.HasPrefix(data, []byte("\x1f\x8b")) || bytes.HasPrefix(data, []byte("PK\x03\x04")) {
		return nil, errors.New("is an archive; unpack it, and name the .mmdb file")
	}
	database, err := maxminddb.OpenBytes(data)
	if err != nil {
		return nil, fmt.Errorf("is not a whole MaxMind database (%w); download it again, as .mmdb and not as CSV", err)
	}
	const mostTried = 10000
	tried := 0
	for result := range database.Networks() {
		var record asRecord
		if err := result.Decode(&record); err != nil {
			return nil, fmt.Errorf("is damaged (%w); download it again", err)
		}
		if name, _ := record.as(); name != "" {
			return database, nil
		}
		if tried++; tried == mostTried {
			break
		}
	}
	return nil, fmt.Errorf("has no AS numbers (its type is %q); use an ASN database, such as GeoLite2-ASN", database.Metadata.DatabaseType)
}

// asRecord has the fields of GeoLite2-ASN.
type asRecord struct {
	Number       uint32 `maxminddb:"autonomous_system_number"`
	Organization string `maxminddb:"autonomous_system_organization"`
}

func (r *asRecord) as() (name, owner string) {
	if r.Number == 0 {
		return "", ""
	}
	return fmt.Sprintf("AS%d", r.Number), fmt.Sprintf("%.60s", strings.ToValidUTF8(r.Organization, "?"))
}

func (g *Grouping) networkOf(addr netip.Addr) (name, owner string) {
	if g.database != nil {
		var record asRecord
		_ = g.database.Lookup(addr).Decode(&record) // an address that it cannot place goes by its prefix
		if name, owner := record.as(); name != "" {
			return name, owner
		}
	}
	length := g.prefix6
	if addr.Is4() {
		length = g.prefix4
	}
	prefix, _ := addr.Prefix(length) // the config has checked the length
	return prefix.String(), ""
}

// id differs between groupings that may differ in any address.
func (g *Grouping) id() string { return fmt.Sprint(g.prefix4, g.prefix6, g.checksum) }

func (g *Grouping) equal(other *Grouping) bool { return g.id() == other.id() }
