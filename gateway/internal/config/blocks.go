package config

import (
	"fmt"

	"mmgate/gateway/internal/blocks"
)

func readBlocks(t *table) (s blocks.Settings) {
	read(t.get("asn_database"), &s.ASNDatabase, optional(t.doc.path))
	s.Prefix4 = readOr(t.get("ipv4_prefix"), 16, integer(8, 32))
	s.Prefix6 = readOr(t.get("ipv6_prefix"), 32, integer(16, 64))
	return s
}

// CheckASNDatabase returns why blocks.asn_database, if there is one, cannot be used.
func (c *Config) CheckASNDatabase() error {
	if _, err := c.Blocks.Open(); err != nil {
		return fmt.Errorf("%s: %w", c.Path, err)
	}
	return nil
}
