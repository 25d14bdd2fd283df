package config

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/split"
)

// MTProto is the [mtproto] table.
type MTProto struct {
	Modes      mtproto.Mode
	Domain     string   // goes into ee links; without the "*." of a wildcard
	Wildcard   bool     // each new user gets a name below Domain
	Domains    []string // older domains still served, each masked by its own site
	Wildcards  []string // those of Domains that were written with "*."
	Mask       Endpoint // IsZero: none
	MaskSource Source
	MaskGroup  mtproto.Group // 0: the one that the site chooses
	PublicHost string        // empty: the gateway has to guess
	PublicPort uint16        // the first MTProto listener's port unless set

	SplitReply int    // the size of the segments of a TLS handshake's reply; 0: full ones
	HelloMSS   uint16 // the MSS that SYN-ACKs offer; 0: the kernel's

	Clock          mtproto.Window
	IgnoreTimeSkew bool // accept a hello whatever its time
}

const (
	httpsPort      = 443
	wildcardPrefix = "*."

	minHelloMSS = 88 // the least that Linux lets a program ask for
	maxHelloMSS = 1400
)

func (m *MTProto) read(t *table, scan *resolver.Options) {
	m.Modes = mtproto.TLS
	if modes := t.get("modes"); modes.raw != nil {
		if len(modes.items()) == 0 {
			modes.fail(`is empty, so nobody could connect; write ["tls"]`)
		}
		on := readList(modes, oneOf("tls", "web", "secure", "classic"))
		m.Modes, _ = mtproto.ParseModes(on...) // it knows these four
	}
	read(t.get("domain"), &m.Domain, optional(parseDomain))
	m.Domain, m.Wildcard = strings.CutPrefix(m.Domain, wildcardPrefix)
	m.Domains = readList(t.get("domains"), text(parseDomain))
	for i, domain := range m.Domains {
		if bare, ok := strings.CutPrefix(domain, wildcardPrefix); ok {
			m.Domains[i], m.Wildcards = bare, append(m.Wildcards, bare)
		}
	}
	if m.Domain != "" {
		m.Mask = Endpoint{Host: m.Domain, Port: httpsPort}
	}
	read(t.get("mask"), &m.Mask, optional(func(s string) (Endpoint, error) {
		if !strings.Contains(s, ":") {
			s += ":" + strconv.Itoa(httpsPort)
		}
		return t.doc.endpoint(s)
	}))
	m.MaskSource = readOr(t.get("mask_source"), SourceGateway, parseSource)
	group := readOr(t.get("mask_group"), "auto", oneOf("auto", "x25519", "mlkem"))
	m.MaskGroup = map[string]mtproto.Group{"x25519": mtproto.X25519, "mlkem": mtproto.MLKEM}[group]
	read(t.get("public_host"), &m.PublicHost, optional(ParseHost))
	read(t.get("public_port"), &m.PublicPort, integer[uint16](1, math.MaxUint16))
	read(t.get("split_reply"), &m.SplitReply, segmentSize(split.MinSize, split.MaxSize))
	read(t.get("hello_mss"), &m.HelloMSS, segmentSize[uint16](minHelloMSS, maxHelloMSS))
	m.Clock.Ahead = readOr(t.get("clock_ahead"), 20*time.Minute, period)
	m.Clock.Behind = readOr(t.get("clock_behind"), 10*time.Minute, period)
	read(t.get("ignore_time_skew"), &m.IgnoreTimeSkew, boolean)
	scan.Kernel = readOr(t.get("kernel"), "auto", text(word[string]))
}

// segmentSize reads a number of bytes, or 0 for off.
func segmentSize[T int | uint16](lowest, highest T) parser[T] {
	return func(raw any) (T, error) {
		if raw == int64(0) {
			return 0, nil
		}
		n, err := integer(lowest, highest)(raw)
		if err != nil {
			return 0, fmt.Errorf("%w; it is a segment's size in bytes, and 0 turns it off", err)
		}
		return n, nil
	}
}

// parseDomain reads a host name, which may begin with "*.".
func parseDomain(s string) (string, error) {
	bare, wildcard := strings.CutPrefix(s, wildcardPrefix)
	if strings.Contains(bare, "*") || wildcard && !strings.Contains(strings.TrimSuffix(bare, "."), ".") {
		return "", fmt.Errorf(`%s is not a wildcard for one domain; write it like "*.example.org"`, quote(s))
	}
	name, err := parseHostName(bare)
	if err != nil || !wildcard {
		return name, err
	}
	return wildcardPrefix + name, nil
}

// ParseHost reads a host name or an IP address.
func ParseHost(s string) (string, error) {
	if ip, err := netip.ParseAddr(strings.Trim(s, "[]")); err == nil {
		return ip.Unmap().WithZone("").String(), nil
	}
	return parseHostName(s)
}

// ServesMTProto reports whether any listener speaks MTProto.
func (c *Config) ServesMTProto() bool {
	for i := range c.Listeners {
		if c.Listeners[i].Protocol == ProtocolMTProto {
			return true
		}
	}
	return false
}

// MaskOptions lists the sites that the gateway poses as. Without an MTProto listener there are none.
func (c *Config) MaskOptions() (o mask.Options) {
	if !c.ServesMTProto() {
		return o
	}
	m := &c.MTProto
	o.Group = m.MaskGroup
	primary := mask.Target{
		Domain: m.Domain, Wildcard: m.Wildcard, Host: m.Mask.Host, Port: m.Mask.Port, Unix: m.Mask.Unix,
	}
	switch m.MaskSource.HeaderForm() {
	case proxyhdr.V1:
		primary.Preamble = string(proxyhdr.AppendV1(nil, netip.AddrPort{}, netip.AddrPort{}))
	case proxyhdr.V2:
		primary.Preamble = string(proxyhdr.AppendV2(nil, netip.AddrPort{}, netip.AddrPort{}, ""))
	default:
	}
	if m.Mask.Addr.IsValid() {
		primary.Host = m.Mask.Addr.Addr().String()
	}
	o.Targets = []mask.Target{primary}
	if !m.Mask.IsZero() {
		for _, domain := range m.Domains {
			o.Targets = append(o.Targets, mask.Target{Domain: domain, Wildcard: slices.Contains(m.Wildcards, domain), Host: domain, Port: httpsPort})
		}
	}
	if c.Site.Enabled() {
		o.Targets = c.siteTargets()
	}
	for i := range c.Listeners {
		if l := &c.Listeners[i]; l.Protocol == ProtocolMTProto {
			for addr := range l.Addr.EachPort() {
				o.Own = append(o.Own, netip.AddrPortFrom(addr.IP, addr.Port))
			}
		}
	}
	return o
}
