package nginx

import (
	"path/filepath"
	"slices"
	"strings"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
)

// termination returns the settings of "listen … ssl".
func (s *session) termination() (list settings) {
	if !s.socket.ssl {
		return nil
	}
	list.add("tls", true, nil)
	list.add("tls_certs", draft.List(s.certificates()), s.one("ssl_certificate"))
	list = slices.Concat(list, s.versions("ssl_protocols"), s.negotiation(), s.clientCertificates(), s.resumption())
	if d := s.one("ssl_dhparam"); d != nil {
		s.warn(d, "is left out: mmgate has no DHE, so a client needs ECDHE")
	}
	if s.on("ssl_prefer_server_ciphers") {
		s.note(s.one("ssl_prefer_server_ciphers"), "is left out: mmgate takes the safest and fastest of the ciphers that both sides allow")
	}
	for _, server := range s.socket.servers {
		if server.on("ssl_stapling") {
			s.warn(server.one("ssl_stapling"), "is left out: mmgate staples no OCSP answer to certificates from files")
		}
		s.refuseOpenSSL(server, "ssl_")
		for _, d := range server.all("ssl_ech_file") {
			s.fail(d, "mmgate has no encrypted hello; keep nginx for this server")
		}
	}
	return list
}

// refuseOpenSSL names the directives that only OpenSSL can follow.
func (c *converter) refuseOpenSSL(s scope, prefix string) {
	for _, d := range s.all(prefix + "conf_command") {
		c.fail(d, "speaks to OpenSSL, which mmgate does not use; remove the line if it can go")
	}
	if d := s.one(prefix + "password_file"); d != nil {
		c.fail(d, "mmgate reads no encrypted key; write a plain one with `openssl pkey`, and remove the line")
	}
}

// certificates returns those of all the servers on the port, the default server's first.
func (s *session) certificates() (list []draft.Raw) {
	var first []draft.Raw
	for _, server := range s.socket.servers {
		certs, keys := server.all("ssl_certificate"), server.all("ssl_certificate_key")
		if len(keys) < len(certs) {
			s.fail(certs[len(keys)], "has no ssl_certificate_key")
			continue
		}
		var own []draft.Raw
		for i, cert := range certs {
			own = append(own, "{ cert = "+draft.Value(s.file(cert))+", key = "+draft.Value(s.file(keys[i]))+" }")
		}
		if first == nil {
			first = own
		} else if own != nil && !slices.Equal(own, first) {
			s.warn(s.socket.listen, "mmgate chooses among this port's certificates by the names inside them, not by server_name; see that each covers its server's names")
		}
		for _, pair := range own {
			if !slices.Contains(list, pair) {
				list = append(list, pair)
			}
		}
	}
	if len(list) == 0 {
		s.fail(s.socket.listen, "ssl needs an ssl_certificate; import the nginx.conf that has it")
	}
	return list
}

// file returns the absolute path that a directive names. nginx starts a relative one at its config's folder.
func (s *session) file(d *directive) string {
	path := s.constant(d, d.arg())
	if kind, _, found := strings.Cut(path, ":"); found && slices.Contains([]string{"data", "engine", "store"}, kind) {
		s.fail(d, "mmgate reads certificates and keys only from files, not from %s:", kind)
		return kind // the rest may be a key, which stays out of all output
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	path, err := filepath.Abs(filepath.Join(filepath.Dir(s.path), path))
	if err != nil {
		s.fail(d, "%v", err)
	}
	return path
}

// versions reads ssl_protocols or proxy_ssl_protocols.
func (s *session) versions(name string) (list settings) {
	var set versionSet
	for _, d := range s.all(name) {
		for _, word := range d.args {
			i := slices.IndexFunc(tlsVersions, func(v struct{ nginx, ours string }) bool { return strings.EqualFold(v.nginx, word) })
			switch {
			case i > 0:
				set |= 1 << i
			case i == 0, word == "SSLv2":
				s.warn(d, "%s is left out: mmgate speaks TLS 1.0 and later", word)
			default:
				s.fail(d, `%q is not a version of TLS; is a ";" missing?`, word)
			}
		}
	}
	list.addIf(s.one(name) != nil, "tls_versions", draft.List(set.names()), s.one(name))
	return list
}

// negotiation returns the ciphers, the groups and the protocols that clients are offered.
func (s *session) negotiation() settings {
	list := s.ciphers(s.one("ssl_ciphers"))
	if d := s.one("ssl_ecdh_curve"); d != nil && d.arg() != "auto" {
		var groups []string
		for name := range strings.SplitSeq(d.arg(), ":") {
			if _, err := config.ParseTLSGroup(name); err != nil {
				s.warn(d, "%s is left out: mmgate does not have it", name)
			} else {
				groups = append(groups, name)
			}
		}
		list.add("tls_groups", draft.List(groups), d)
	}
	if d := s.one("ssl_alpn"); d != nil {
		list.add("tls_alpn", draft.List(d.args), d)
	}
	return list
}

func (s *session) clientCertificates() (list settings) {
	d := s.one("ssl_verify_client")
	switch mode := strings.ToLower(d.arg()); mode {
	case "", "off":
		return nil
	case "optional_no_ca":
		s.warn(d, "optional_no_ca admits every client, so mmgate asks for no certificate")
		return nil
	case "on", "optional":
		list.addIf(mode == "optional", "tls_client_auth", mode, d)
	default:
		s.fail(d, `%q is not known; write "on", "optional" or "off"`, d.arg())
	}
	var authorities []string
	for _, ca := range slices.Concat(s.all("ssl_client_certificate"), s.all("ssl_trusted_certificate")) {
		authorities = append(authorities, s.file(ca))
	}
	if len(authorities) == 0 {
		s.fail(d, "needs ssl_client_certificate")
	}
	list.add("tls_client_ca", draft.List(slices.Compact(authorities)), d)
	if crl := s.one("ssl_crl"); crl != nil {
		list.add("tls_client_crl", s.file(crl), crl)
	}
	if ocsp := s.one("ssl_ocsp"); ocsp != nil && !s.off("ssl_ocsp") {
		s.fail(ocsp, "mmgate asks no OCSP responder, so revoked clients would get in; use ssl_crl instead")
	}
	s.reviewDepth(s.one("ssl_verify_depth"))
	return list
}

func (c *converter) reviewDepth(d *directive) {
	if d != nil {
		c.warn(d, "is left out: mmgate accepts a chain of any length that its authorities allow")
	}
}

func (s *session) resumption() (list settings) {
	if s.off("ssl_session_tickets") {
		list.add("tls_session_tickets", false, nil)
	} else {
		list.add("tls_session_timeout", formatDuration(min(s.timeout(s.scope, "ssl_session_timeout", sessionTimeout), 7*day)), s.one("ssl_session_timeout"))
		if d := s.one("ssl_session_ticket_key"); d != nil {
			s.warn(d, "is left out: mmgate makes its own keys, so other hosts cannot resume its sessions")
		}
	}
	switch cache := s.one("ssl_session_cache"); {
	case cache == nil, cache.arg() == "off", cache.arg() == "none":
	case s.off("ssl_session_tickets"):
		s.warn(cache, "is left out, and tickets are off, so every handshake is a full one; remove tls_session_tickets to resume sessions")
	default:
		s.note(cache, "is left out: sessions resume by ticket")
	}
	return list
}

// backendTLS returns the settings of proxy_ssl. host is the upstream's name, or the target without its port.
func (s *session) backendTLS(t target, host string) (list settings) {
	if !s.on("proxy_ssl") || s.socket.protocol == config.ProtocolUDP {
		return nil
	}
	verifies, sendsName := s.on("proxy_ssl_verify"), s.on("proxy_ssl_server_name")
	list.add("tls", true, s.one("proxy_ssl"))
	list.add("tls_verify", verifies, nil)
	list.add("tls_send_name", sendsName, nil)
	if verifies || sendsName {
		list = append(list, s.backendName(t, host)...)
	}
	if verifies {
		if ca := s.one("proxy_ssl_trusted_certificate"); ca != nil {
			list.add("tls_ca", s.file(ca), ca)
		} else {
			s.fail(s.one("proxy_ssl_verify"), "needs proxy_ssl_trusted_certificate")
		}
		if crl := s.one("proxy_ssl_crl"); crl != nil {
			list.add("tls_crl", s.file(crl), crl)
		}
		s.reviewDepth(s.one("proxy_ssl_verify_depth"))
	}
	if cert, key := s.one("proxy_ssl_certificate"), s.one("proxy_ssl_certificate_key"); cert != nil && s.file(cert) != "" {
		list.add("tls_cert", s.file(cert), cert)
		if key != nil {
			list.add("tls_key", s.file(key), key)
		}
	}
	if d := s.one("proxy_ssl_alpn"); d != nil {
		var protocols []string
		for _, word := range d.args {
			protocols = append(protocols, s.constant(d, word))
		}
		list.add("tls_alpn", draft.List(protocols), d)
	}
	list.addIf(s.off("proxy_ssl_session_reuse"), "tls_session_reuse", false, nil)
	s.refuseOpenSSL(s.scope, "proxy_ssl_")
	return slices.Concat(list, s.versions("proxy_ssl_protocols"), s.ciphers(s.one("proxy_ssl_ciphers")))
}

func (s *session) backendName(t target, name string) (list settings) {
	d := s.one("proxy_ssl_name")
	switch {
	case d == nil:
	case t.serverName != "" && s.evaluate(d, d.arg())[0] == branch{value: nameOfHello}:
		name = t.serverName
	default:
		name = withoutPort(s.constant(d, d.arg()))
	}
	list.add("tls_name", name, d)
	return list
}
