package nginx

import (
	"slices"
	"strings"
	"time"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
)

// nginx's defaults, where they differ from ours.
const (
	proxyTimeout     = 10 * time.Minute
	connectTimeout   = 60 * time.Second
	headerTimeout    = 30 * time.Second // preread_timeout and proxy_protocol_timeout
	handshakeTimeout = 60 * time.Second
	sessionTimeout   = 5 * time.Minute
)

// listener is one [[listen]] table.
type listener struct {
	addr   config.ListenAddr
	socket *socket

	settings settings
	zone     string // in which max_conns_per_ip counts, or ""
	sni      settings
	rules    []settings
}

func (l *listener) text() string {
	text := l.settings.text() + l.zone + l.sni.text()
	for _, r := range l.rules {
		text += "\n" + r.text()
	}
	return text
}

// convertSocket adds a listener for each run of ports that nginx treats alike.
func (c *converter) convertSocket(s *socket) {
	c.current = s.servers[0].server
	if !slices.ContainsFunc(s.servers, func(s scope) bool { return s.one("return").arg() == "" }) {
		c.lose(s.servers[0].one("return"), "mmgate only relays, so this server is left out")
		return
	}
	if len(s.servers) > 1 && !s.ssl && !s.prereads() {
		c.note(s.listens[1], "with neither ssl nor ssl_preread, nginx sees no name and uses only this port's default server; so does this config")
		s.servers = s.servers[:1]
	}
	var previous *listener
	for port := s.addr.Port; !c.spent(); port++ {
		session := &session{converter: c, scope: s.servers[0], socket: s, port: port, sets: s.servers[0].own("set"), uses: new(uses)}
		l := session.listener()
		if previous == nil || previous.text() != l.text() {
			c.listeners, previous = append(c.listeners, l), l
		}
		if !session.uses.port {
			port = lastPort(s.addr)
		}
		if port > previous.addr.Port {
			previous.addr.LastPort = port
		}
		if len(c.listeners) > config.MaxListeners {
			c.fail(s.listen, "makes more than %d listeners; narrow the range", config.MaxListeners)
		}
		if c.spend(200); port == lastPort(s.addr) || c.failed[c.current] {
			return
		}
	}
}

func (s *session) listener() *listener {
	l := &listener{addr: config.ListenAddr{IP: s.socket.addr.IP, Port: s.port}, socket: s.socket}
	routes := s.routes()
	to := routes[len(routes)-1].value
	l.settings.add("protocol", s.socket.protocol, nil)
	l.settings.addIf(to != refused, "to", to, nil)
	if l.sni = shortForm(routes); l.sni == nil {
		for _, r := range rulesFor(routes, s.socket.ssl) {
			l.rules = append(l.rules, r.settings())
		}
	}
	if len(routes) == 1 && to == refused {
		l.rules = []settings{rule{}.settings()}
	}
	s.access(l)
	l.settings = slices.Concat(l.settings, s.handshakeTimeouts(), s.listenParameters(), s.termination(), s.relaying())
	s.reviewOtherServers()
	return l
}

func (r rule) settings() (list settings) {
	list.addIf(len(r.clients) > 0, "client", draft.List(r.clients), nil)
	list.addIf(r.sends != "", "sends", r.sends, nil)
	list.addIf(len(r.names) > 0, "name", draft.List(r.names), nil)
	list.addIf(len(r.alpn) > 0, "alpn", draft.List(r.alpn), nil)
	list.addIf(r.versions != 0, "tls_version", draft.List(r.versions.names()), nil)
	list.addIf(r.to != refused, "to", r.to, nil)
	list.addIf(r.to == refused, "refuse", true, nil)
	return list
}

// reviewOtherServers names what the servers that share a port do not have in common, as a listener has one of each.
func (s *session) reviewOtherServers() {
	for _, server := range s.socket.servers[1:] {
		other := *s
		other.scope = server
		for _, d := range server.own("allow", "deny", "limit_conn", "set") {
			s.note(d, "is left out: nginx applies only the default server's, as it does so before it reads the name")
		}
		if len(server.own("proxy_pass")) == 0 {
			continue
		}
		if s.socket.ssl && other.clientCertificates().text() != s.clientCertificates().text() {
			s.fail(server.server, "asks for other client certificates than %s, and mmgate has one rule for a port; give it a port of its own", origin(s.server))
		}
		mine, theirs := s.relaying(), other.relaying()
		if s.socket.ssl {
			mine, theirs = append(mine, s.negotiation()...), append(theirs, other.negotiation()...)
		}
		if keys := mine.differences(theirs); len(keys) > 0 {
			s.warn(server.server, "gets the %s of the default server, %s, as mmgate has one for a port", strings.Join(keys, " and "), origin(s.server))
		}
	}
}

func (s *session) handshakeTimeouts() (list settings) {
	var longest time.Duration
	if s.socket.proxyProtocol {
		longest = s.timeout(s.scope, "proxy_protocol_timeout", headerTimeout)
	}
	if s.socket.ssl {
		longest = max(longest, s.timeout(s.scope, "ssl_handshake_timeout", handshakeTimeout))
	} else if s.socket.prereads() {
		longest = max(longest, s.timeout(s.scope, "preread_timeout", headerTimeout))
	}
	waits := longest > 0 && s.socket.protocol == config.ProtocolTCP
	list.addIf(waits, "first_byte_timeout", formatDuration(longest), nil)
	list.addIf(waits, "handshake_timeout", formatDuration(longest), nil)
	return list
}

func (s *session) listenParameters() (list settings) {
	for _, d := range s.socket.listens {
		for _, parameter := range d.args[1:] {
			switch name, value, _ := strings.Cut(parameter, "="); name {
			case "reuseport", "bind", "ipv6only", "default_server", "udp", "proxy_protocol", "ssl":
			case "so_keepalive":
				idle, probes, timed := strings.Cut(value, ":")
				list.addIf(value == "off", "keepalive", "0s", d)
				if timed && idle != "" {
					list.add("keepalive", formatDuration(s.time(d, idle)), d)
				}
				if strings.Trim(probes, ":") != "" {
					s.note(d, "the interval and the count of %s are left out: mmgate uses its own", parameter)
				}
			case "backlog", "rcvbuf", "sndbuf", "fastopen", "deferred":
				s.note(d, "%s is left out: the kernel's settings apply", parameter)
			case "multipath":
				s.warn(d, "multipath is left out: clients fall back to plain TCP")
			default:
				s.fail(d, `%q is not a parameter that the import knows; is a ";" missing?`, parameter)
			}
		}
	}
	return list
}

// relaying returns the settings that nginx takes from the server that it has chosen.
func (s *session) relaying() (list settings) {
	list.add("idle_timeout", formatDuration(s.timeout(s.scope, "proxy_timeout", proxyTimeout)), s.one("proxy_timeout"))
	if s.socket.protocol == config.ProtocolUDP {
		if d := s.one("proxy_requests"); d != nil {
			list.add("udp_requests", s.number(d, d.arg()), d)
		}
		if d := s.one("proxy_responses"); d != nil {
			list.add("udp_responses", s.number(d, d.arg()), d)
		}
	} else {
		list.addIf(!s.on("proxy_half_close"), "half_close", false, nil)
	}
	return slices.Concat(list, s.rate("rate_up", "proxy_upload_rate"), s.rate("rate_down", "proxy_download_rate"), s.accessLog())
}

func (s *session) rate(key, name string) (list settings) {
	d := s.one(name)
	if d == nil {
		return nil
	}
	word := s.constant(d, d.arg())
	if word == "" {
		return nil
	}
	rate := s.size(d, word)
	if rate > 0 && s.socket.protocol == config.ProtocolUDP {
		s.warn(d, "is left out for UDP, where mmgate limits no rate")
		return nil
	}
	list.addIf(rate > 0, key, rate, d)
	return list
}
