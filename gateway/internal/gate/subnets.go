package gate

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSubnetsFile bounds a subnets file, in bytes.
const MaxSubnetsFile = 16 << 20

// ReadSubnets reads a file with one subnet or address a line. Blank lines and
// comments, from # on, are skipped. It returns at least one prefix or an error
// that names the file, so a broken file can never come to mean "everyone".
func ReadSubnets(path string) ([]netip.Prefix, error) {
	data, err := readAtMost(path, MaxSubnetsFile+1)
	if err != nil {
		return nil, fmt.Errorf("%w; name a readable file with one subnet a line", err)
	}
	if len(data) > MaxSubnetsFile {
		return nil, fmt.Errorf("%s: larger than %d MiB; merge its subnets into wider ones", path, MaxSubnetsFile>>20)
	}
	return parseSubnets(path, data)
}

func readAtMost(path string, n int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, n))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func parseSubnets(path string, data []byte) ([]netip.Prefix, error) {
	text, _, err := transform.Bytes(textunicode.BOMOverride(textunicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; save it as UTF-8", path, err)
	}
	var prefixes []netip.Prefix
	number := 0
	for line := range strings.Lines(lineEnds.Replace(string(text))) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimFunc(line, invisible); line == "" {
			continue
		}
		prefix, err := ParsePrefix(line)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		}
		prefixes = append(prefixes, prefix)
	}
	if len(prefixes) == 0 {
		return nil, fmt.Errorf("%s: lists no subnet; write one a line, or 0.0.0.0/0 and ::/0 for everyone", path)
	}
	return prefixes, nil
}

// invisible covers what pasting from a web page, or joining files that each
// have a byte order mark, leaves around a line.
func invisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// ParsePrefix reads a subnet, or a bare address as a subnet of one.
func ParsePrefix(text string) (netip.Prefix, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return canonical(prefix), nil
	}
	if ip, err := netip.ParseAddr(text); err == nil {
		return canonical(netip.PrefixFrom(ip, ip.BitLen())), nil
	}
	return netip.Prefix{}, fmt.Errorf(`%.60q is not a subnet; write it like "10.0.0.0/8", "2001:db8::/32" or "192.0.2.7"`, text)
}
