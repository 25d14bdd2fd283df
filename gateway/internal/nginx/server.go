package nginx

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"mmgate/gateway/internal/config"
)

// nginx's defaults, where they differ from ours.
const (
	proxyTimeout   = 10 * time.Minute
	connectTimeout = 60 * time.Second
	headerTimeout  = 30 * time.Second // preread_timeout and proxy_protocol_timeout
)

// maxListeners bounds what port ranges can expand to.
const maxListeners = config.MaxListeners

type listener struct {
	config.Listener
	from *directive
}

func (c *converter) convertServer(server *directive, s scope) {
	pass := named(s.own, "proxy_pass")
	if answer := named(s.own, "return"); len(answer) > 0 {
		c.note(answer[0], "mmgate only relays, so this server is left out")
		return
	}
	if len(pass) != 1 || len(named(s.own, "listen")) == 0 {
		c.fail(server, "needs a listen and one proxy_pass to be imported; is this a stream server?")
		return
	}
	to, sni := c.route(pass[0], s)
	for _, d := range named(s.own, "listen") {
		for _, addr := range c.listenAddrs(d) {
			l := c.newListener(d, addr, s)
			l.To, l.SNI = to, sni
			c.listeners = append(c.listeners, &listener{l, d})
		}
	}
}

// listenAddrs reads "443", "*:443", "[::]:443" or "192.0.2.1:8000-8009".
func (c *converter) listenAddrs(d *directive) []config.ListenAddr {
	if d.arg() == "" || strings.HasPrefix(d.arg(), "unix:") {
		c.note(d, "is left out: mmgate listens only on TCP and UDP ports")
		return nil
	}
	colon := strings.LastIndex(d.arg(), ":")
	host, ports := d.arg()[:max(colon, 0)], d.arg()[colon+1:]
	if host == "" || host == "*" {
		host = "0.0.0.0"
	} else if host == "[::]" && slices.Contains(d.args, "ipv6only=off") {
		host = ""
	}
	first, last, _ := strings.Cut(ports, "-")
	var addrs []config.ListenAddr
	for port, end := c.number(d, first), c.number(d, cmp.Or(last, first)); port <= end; port++ {
		addr, err := config.ParseListenAddr(host + ":" + strconv.Itoa(port))
		if err != nil {
			c.fail(d, "%v", err)
			return nil
		}
		if addrs = append(addrs, addr); len(c.listeners)+len(addrs) > maxListeners {
			c.fail(d, "makes more than %d listeners; narrow the range", maxListeners)
			return nil
		}
	}
	if len(addrs) == 0 {
		c.fail(d, "the range runs backwards; write the lower port first")
	}
	return addrs
}

func (c *converter) newListener(d *directive, addr config.ListenAddr, s scope) config.Listener {
	l := config.DefaultListener(config.ProtocolTCP)
	l.Addr = addr
	for _, parameter := range d.args[1:] {
		c.listenParameter(&l, d, parameter, s)
	}
	l.Allow, l.Deny = accessLists(c.rules(s, addr.DualStack()))
	l.MaxConnsPerIP = c.connectionLimit(s)
	l.RateUp, l.RateDown = c.rate(&l, s.one("proxy_upload_rate")), c.rate(&l, s.one("proxy_download_rate"))
	l.IdleTimeout = c.timeout(s, "proxy_timeout", proxyTimeout)
	l.AccessLog = c.accessLog(s)

	l.HandshakeTimeout = 0
	if len(l.ProxyProtocol) > 0 {
		l.HandshakeTimeout = c.timeout(s, "proxy_protocol_timeout", headerTimeout)
	}
	if s.on("ssl_preread") {
		l.HandshakeTimeout = max(l.HandshakeTimeout, c.timeout(s, "preread_timeout", headerTimeout))
	}
	return l
}

func (c *converter) listenParameter(l *config.Listener, d *directive, parameter string, s scope) {
	switch name, value, _ := strings.Cut(parameter, "="); name {
	case "reuseport", "bind", "ipv6only", "default_server":
	case "udp":
		l.Protocol = config.ProtocolUDP
	case "proxy_protocol":
		l.ProxyProtocol = c.headerSenders(d, s)
	case "so_keepalive":
		if idle, _, timed := strings.Cut(value, ":"); value == "off" {
			l.Keepalive = 0
		} else if timed && idle != "" {
			l.Keepalive = c.time(d, idle)
		}
	case "ssl":
		c.fail(d, "mmgate does not terminate TLS; keep nginx for this server and leave it out of the import")
	case "backlog", "rcvbuf", "sndbuf", "fastopen", "deferred", "multipath":
		c.note(d, "%s is left out: the kernel's settings apply", parameter)
	default:
		c.fail(d, `%q is not a parameter that the import knows; is a ";" missing?`, parameter)
	}
}

func (c *converter) rate(l *config.Listener, d *directive) int64 {
	if d == nil {
		return 0
	}
	rate := c.size(d, d.arg())
	if rate > 0 && l.Protocol == config.ProtocolUDP {
		c.note(d, "is left out for UDP, where mmgate limits no rate")
		return 0
	}
	return rate
}

func (c *converter) accessLog(s scope) string {
	logs := s.all("access_log")
	if slices.ContainsFunc(logs, func(d *directive) bool { return d.arg() == "off" }) {
		return ""
	}
	var path string
	for _, d := range logs {
		if path != "" || strings.HasPrefix(d.arg(), "syslog:") || strings.Contains(d.arg(), "$") {
			c.note(d, "is left out: a listener has one access log, in a file with a fixed name")
			continue
		}
		c.note(d, "gets a line for every connection, in mmgate's own format; mmgate's user must be able to write the file")
		if path = d.arg(); path == "/dev/stdout" || path == "/dev/stderr" {
			path = filepath.Base(path)
		}
	}
	return path
}
