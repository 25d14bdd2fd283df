package config

import (
	"fmt"
	"net/netip"
	"strings"
)

// ReadSubnets reads a file of subnets or bare addresses, one a line, with #
// comments. It never returns an empty list, which a caller could take for "no rule".
func ReadSubnets(path string) ([]netip.Prefix, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; name a readable file with one subnet a line", err)
	}
	return parseSubnets(path, string(data))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func parseSubnets(path, content string) ([]netip.Prefix, error) {
	var subnets []netip.Prefix
	for i, line := range strings.Split(lineEnds.Replace(content), "\n") {
		entry, _, _ := strings.Cut(line, "#")
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		subnet, err := ParsePrefix(entry)
		if err != nil {
			return nil, &Error{File: path, Line: i + 1, Message: err.Error()}
		}
		subnets = append(subnets, subnet)
	}
	if len(subnets) == 0 {
		return nil, &Error{File: path, Line: 1, Message: `lists no subnet; add one a line, like "10.0.0.0/8"`}
	}
	return subnets, nil
}
