package config

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Health is how a pool's backends are probed.
type Health string

// The values of health.
const (
	HealthAuto Health = "auto" // a signed hello behind an MTProto listener, else passive only
	HealthTCP  Health = "tcp"
	HealthUDP  Health = "udp"
	HealthOff  Health = "off"
)

// maxProbeBytes bounds what a probe sends, and what it expects.
const maxProbeBytes = 4096

// readHealth reads a pool's active check. It needs the backends.
func (p *Pool) readHealth(t *table) {
	const mostProbes = 1000
	p.Health = readOr(t.get("health"), HealthAuto, oneOf(HealthAuto, HealthTCP, HealthUDP, HealthOff))
	p.Check.Interval = readOr(t.get("health_interval"), 2*time.Second, period)
	p.Check.Timeout = readOr(t.get("health_timeout"), 2*time.Second, period)
	p.Check.Rise = readOr(t.get("health_rise"), 1, integer(1, mostProbes))
	p.Check.Fall = readOr(t.get("health_fall"), 1, integer(1, mostProbes))
	p.Check.Send = p.readProbeBytes(t, "health_send")
	p.Check.Expect = p.readProbeBytes(t, "health_expect")
	if p.Health == HealthUDP && slices.ContainsFunc(p.Backends, func(b Backend) bool { return b.Unix != "" }) {
		t.peek("health").fail(`a unix socket cannot take UDP; write "tcp"`)
	}
}

// readProbeBytes reads a key that holds text, or its twin that holds hex digits.
func (p *Pool) readProbeBytes(t *table, key string) (data string) {
	v, parse := t.get(key), parser[string](verbatim)
	if inHex := t.get(key + "_hex"); inHex.raw != nil {
		if v.raw != nil {
			inHex.fail("says the same as %s; keep one of the two", key)
		}
		v, parse = inHex, text(parseHex)
	}
	read(v, &data, parse)
	switch {
	case len(data) > maxProbeBytes:
		v.fail("is longer than %d bytes; shorten it", maxProbeBytes)
	case data != "" && p.Health == HealthAuto:
		v.fail(`needs a probe to use it; add health = "tcp" or health = "udp"`)
	case t.has(key) && (strings.HasSuffix(data, `\n`) || strings.HasSuffix(data, `\r`)):
		v.warn(`ends in a backslash and a letter; for a line break write "\r\n" in double quotes`)
	}
	return data
}

// verbatim reads a string with the spaces and line breaks around it.
func verbatim(raw any) (string, error) {
	s, ok := raw.(string)
	if !ok {
		return "", fmt.Errorf("must be a string, not %s; write it in double quotes", kindOf(raw))
	}
	return s, nil
}

func parseHex(s string) (string, error) {
	data, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		return "", errors.New(`is not bytes in hex; write pairs of digits, like "00 ff 1a"`)
	}
	return string(data), nil
}
