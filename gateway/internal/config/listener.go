package config

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/tlsconfig"
)

// Listener is one [[listen]] table.
type Listener struct {
	Addr     ListenAddr
	Protocol Protocol
	To       string // a pool, or ToTelegram; empty only with AllowedDestinations, Rules or SNI

	// ProxyProtocol lists the senders that must send a PROXY header.
	ProxyProtocol []netip.Prefix
	// HeaderOnly refuses every sender outside ProxyProtocol, instead of taking
	// it for a client.
	HeaderOnly bool
	// OwnSenders adds this host's addresses, as they are at the time, to ProxyProtocol.
	// go-mmproxy mode sets it when there is no -allowed-subnets.
	OwnSenders bool
	// SNI maps lower-case names and patterns ("*.example.org", ".example.org",
	// "www.example.*") to pools.
	SNI map[string]string
	// Rules come before SNI, and SNI before To. See AllRules.
	Rules []rules.Rule

	// Allow and Deny apply to the client's address: the most specific prefix wins,
	// and with any Allow the rest is refused. Allow includes AllowFile's entries.
	Allow, Deny []netip.Prefix
	AllowFile   string

	MaxConnsPerIP    int    // 0: no limit, as for the three below
	MaxRatePerIP     int    // new connections a second
	RateUp, RateDown int64  // bytes a second, per connection
	LimitZone        string // listeners with the same one share their counts for each address

	HalfClose    bool // false: either side's close ends the connection
	UDPRequests  int  // datagrams after which the client's next one starts a new flow; 0: no bound
	UDPResponses *int // replies to each datagram, after which the flow ends; nil: no bound

	FirstByteTimeout time.Duration
	HandshakeTimeout time.Duration
	IdleTimeout      time.Duration // 0: none; never 0 for UDP
	Keepalive        time.Duration // 0: off
	AccessLog        string        // "" none, "stdout", "stderr", "syslog:…", or an absolute path

	TLS *tlsconfig.Server // nil: TLS is not terminated

	Gather            bool   // read streaming flows in batches
	CongestionControl string // of clients' sockets; "": the host's default

	Transparent bool // accept TPROXY traffic
	// AllowedDestinations, when not empty, makes the listener dial the PROXY
	// header's destination if it is listed. See AllowsDestination.
	AllowedDestinations []Destination
}

// Protocol is what a listener speaks.
type Protocol string

// The values of protocol.
const (
	ProtocolMTProto Protocol = "mtproto"
	ProtocolTCP     Protocol = "tcp"
	ProtocolUDP     Protocol = "udp"
	ProtocolHTTP    Protocol = "http" // the site's port 80
)

func readListener(t *table) Listener {
	var l Listener
	l.Protocol = readOr(t.get("protocol"), ProtocolMTProto, oneOf(ProtocolMTProto, ProtocolTCP, ProtocolUDP, ProtocolHTTP))
	if !t.has("addr") {
		t.fail(`has no address; add addr = ":443"`)
	}
	read(t.get("addr"), &l.Addr, text(ParseListenRange))
	read(t.get("to"), &l.To, text(word[string]))
	l.SNI = readSNI(t.get("sni").table())
	l.Rules = readRules(t.get("rule"))
	l.readAccess(t)
	l.readEnding(t)
	l.TLS = readListenerTLS(t, l.Addr.String())

	read(t.get("max_conns_per_ip"), &l.MaxConnsPerIP, count(0))
	read(t.get("max_rate_per_ip"), &l.MaxRatePerIP, count(0))
	read(t.get("limit_zone"), &l.LimitZone, text(word[string]))
	read(t.get("rate_up"), &l.RateUp, byteRate)
	read(t.get("rate_down"), &l.RateDown, byteRate)
	l.FirstByteTimeout = 2 * time.Minute
	if l.Protocol == ProtocolTCP && l.servesSilentClients() { // Telegram's clients may connect long before they speak
		l.FirstByteTimeout = 2 * time.Second
	}
	read(t.get("first_byte_timeout"), &l.FirstByteTimeout, period)
	l.HandshakeTimeout = readOr(t.get("handshake_timeout"), 10*time.Second, period)
	if l.Protocol == ProtocolUDP {
		l.IdleTimeout = time.Minute
	}
	read(t.get("idle_timeout"), &l.IdleTimeout, duration)
	l.Keepalive = readOr(t.get("keepalive"), time.Minute, duration)
	read(t.get("access_log"), &l.AccessLog, optional(func(s string) (string, error) {
		if s == "stdout" || s == "stderr" {
			return s, nil
		}
		if strings.HasPrefix(s, logs.SyslogPrefix) {
			_, err := logs.ParseSyslog(s)
			return s, err
		}
		return t.doc.path(s)
	}))
	read(t.get("transparent"), &l.Transparent, boolean)
	if l.Protocol == ProtocolMTProto {
		l.Gather, l.CongestionControl = true, "bbr"
	}
	read(t.get("gather"), &l.Gather, boolean)
	read(t.get("congestion_control"), &l.CongestionControl, text(parseCongestionControl))
	return l
}

// congestionControlName is at most TCP_CA_NAME_MAX long, less the final zero.
var congestionControlName = regexp.MustCompile(`^[a-z0-9_]{1,15}$`)

func parseCongestionControl(name string) (string, error) {
	switch {
	case name == "system":
		return "", nil
	case !congestionControlName.MatchString(name):
		return "", fmt.Errorf(`%s is not the name of a congestion control; write it like "bbr" or "cubic", or "system" for the host's default`, quote(name))
	}
	return name, nil
}

func (l *Listener) readEnding(t *table) {
	l.HalfClose = readOr(t.get("half_close"), true, boolean)
	read(t.get("udp_requests"), &l.UDPRequests, count(0))
	if responses := t.get("udp_responses"); responses.raw != nil {
		l.UDPResponses = new(readOr(responses, 0, count(0)))
	}
}

func (l *Listener) readAccess(t *table) {
	senders := t.get("proxy_protocol")
	if _, isSwitch := senders.raw.(bool); isSwitch {
		senders.fail(`lists the senders that are trusted to send a header; write it like ["10.0.0.0/8"]`)
	} else {
		l.ProxyProtocol = readList(senders, text(ParsePrefix))
	}
	read(t.get("require_proxy_protocol"), &l.HeaderOnly, boolean)
	l.Allow = readList(t.get("allow"), text(ParsePrefix))
	l.Deny = readList(t.get("deny"), text(ParsePrefix))
	l.AllowedDestinations = readList(t.get("allowed_destinations"), text(ParseDestination))

	file := t.get("allow_file")
	read(file, &l.AllowFile, text(t.doc.path))
	if l.AllowFile != "" {
		subnets, err := ReadSubnets(l.AllowFile)
		if err != nil {
			file.fail("%v", err)
		}
		l.Allow = append(l.Allow, subnets...)
	} else if t.has("allow") && len(t.peek("allow").items()) == 0 {
		t.peek("allow").fail("is empty, which could mean nobody or everybody; list a subnet, or remove the line to admit everybody")
	}
}

func readSNI(t *table) map[string]string {
	var routes map[string]string
	for _, name := range t.names() {
		entry := t.peek(name)
		if _, dotted := entry.raw.(map[string]any); dotted {
			entry.fail(`a name with dots needs quotes; write it like "www.example.org" = "web"`)
			continue
		}
		pattern, err := ParseServerName(name)
		if err != nil {
			entry.fail("%v", err)
		} else if _, twice := routes[pattern]; twice {
			entry.fail("is listed twice, as names ignore case; remove one")
		}
		if pool := readOr(entry, "", text(word[string])); pool != "" {
			if routes == nil {
				routes = map[string]string{}
			}
			routes[pattern] = pool
		}
	}
	return routes
}

// ParseServerName reads a key of sni: "example.org", "*.example.org",
// ".example.org", "www.example.*" or "*".
func ParseServerName(pattern string) (string, error) {
	if pattern == "*" {
		return pattern, nil
	}
	name, before, after := pattern, "", ""
	if rest, ok := strings.CutPrefix(pattern, "*."); ok {
		name, before = rest, "*."
	} else if rest, ok := strings.CutPrefix(pattern, "."); ok {
		name, before = rest, "."
	} else if rest, ok := strings.CutSuffix(pattern, ".*"); ok {
		name, after = rest, ".*"
	}
	name, err := parseHostName(name)
	if err != nil {
		return "", fmt.Errorf(`%s is not a server name; write it like "example.org", "*.example.org" or "www.example.*"`, quote(pattern))
	}
	return before + name + after, nil
}

// DefaultListener returns a listener that lacks only its address and destination.
func DefaultListener(protocol Protocol) Listener {
	return readListener(tableOf(map[string]any{"protocol": string(protocol)}))
}

// AllowsDestination reports whether a PROXY header may steer a client to addr.
func (l *Listener) AllowsDestination(addr netip.AddrPort) bool {
	for _, d := range l.AllowedDestinations {
		if d.Contains(addr) {
			return true
		}
	}
	return false
}
