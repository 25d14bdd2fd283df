package nginx

import (
	"slices"
	"strings"

	"mmgate/gateway/internal/config"
)

// socket is an address, with the servers that listen on it.
type socket struct {
	addr     config.ListenAddr
	protocol config.Protocol
	listen   *directive   // the default server's
	listens  []*directive // of all the servers, since a parameter on one holds for all
	servers  []scope      // the default server first

	ssl, proxyProtocol bool
}

func (s *socket) prereads() bool {
	return s.protocol == config.ProtocolTCP && s.servers[0].on("ssl_preread")
}

// sockets groups the servers by the addresses that they listen on.
func (c *converter) sockets(servers []*directive) []*socket {
	type key struct {
		addr     config.ListenAddr
		protocol config.Protocol
	}
	var list []*socket
	known := map[key]*socket{}
	for _, server := range servers {
		c.current = server
		scope := c.scopeOf(server)
		for _, d := range c.listensOf(scope) {
			addr, err := listenAddr(d)
			if err != nil {
				c.fail(d, "%v", err)
				continue
			}
			k := key{addr, protocolOf(d)}
			if known[k] == nil {
				known[k] = &socket{addr: addr, protocol: k.protocol}
				list = append(list, known[k])
			}
			known[k].add(d, scope)
		}
	}
	return list
}

func (s *socket) add(listen *directive, server scope) {
	if len(s.servers) == 0 || slices.Contains(listen.args, "default_server") {
		s.listen, s.servers = listen, slices.Insert(s.servers, 0, server)
	} else {
		s.servers = append(s.servers, server)
	}
	s.listens = append(s.listens, listen)
	s.ssl = s.ssl || slices.Contains(listen.args, "ssl")
	s.proxyProtocol = s.proxyProtocol || slices.Contains(listen.args, "proxy_protocol")
}

// listensOf returns those of a server's listen directives that mmgate can take over.
func (c *converter) listensOf(s scope) []*directive {
	answers := len(s.own("proxy_pass")) + len(s.own("return"))
	if len(s.own("listen")) == 0 || answers > 1 || answers == 0 && !s.on("ssl_reject_handshake") {
		if !c.failed[s.server] { // else a script has been named as the cause
			c.fail(s.server, "needs a listen and one proxy_pass to be imported; is this a stream server?")
		}
		return nil
	}
	return slices.DeleteFunc(s.own("listen"), func(d *directive) bool {
		unix := strings.HasPrefix(d.arg(), "unix:")
		if unix {
			c.lose(d, "is left out: mmgate listens only on TCP and UDP ports")
		}
		return unix
	})
}

func protocolOf(listen *directive) config.Protocol {
	if slices.Contains(listen.args, "udp") {
		return config.ProtocolUDP
	}
	return config.ProtocolTCP
}

// listenAddr reads "443", "*:443", "[::]:443" or "192.0.2.1:8000-8009".
func listenAddr(d *directive) (config.ListenAddr, error) {
	colon := strings.LastIndex(d.arg(), ":")
	host, ports := d.arg()[:max(colon, 0)], d.arg()[colon+1:]
	if host == "" || host == "*" {
		host = "0.0.0.0"
	} else if host == "[::]" && slices.Contains(d.args, "ipv6only=off") {
		host = ""
	}
	return config.ParseListenRange(host + ":" + ports)
}

func lastPort(addr config.ListenAddr) uint16 { return max(addr.Port, addr.LastPort) }
