package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/certs"
	"mmgate/gateway/internal/tlsconfig"
)

// mostCerts bounds one list of certificates.
const mostCerts = 4096

// TLS is the [tls] table. Loading a config opens none of its files; package tlsconfig does.
type TLS struct {
	Certs []certs.Pair
}

func (c *TLS) read(t *table) {
	c.Certs = readPairs(t.get("certs"))
}

// OnlyStreamsWithTLS reports whether the config makes TLS handshakes and serves no Telegram users.
func (c *Config) OnlyStreamsWithTLS() bool {
	o := c.TLSOptions()
	return len(o.Listeners)+len(o.Pools) > 0 && !c.ServesMTProto()
}

// TLSOptions gathers the TLS settings of the whole config.
func (c *Config) TLSOptions() tlsconfig.Options {
	o := tlsconfig.Options{Shared: c.TLS.Certs}
	for i := range c.Listeners {
		if s := c.Listeners[i].TLS; s != nil {
			o.Listeners = append(o.Listeners, s)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Pools)) {
		if client := c.Pools[name].TLS; client != nil {
			o.Pools = append(o.Pools, client)
		}
	}
	return o
}

// readListenerTLS returns nil for a listener that does not terminate TLS.
func readListenerTLS(t *table, addr string) *tlsconfig.Server {
	on := readOr(t.get("tls"), false, boolean)
	s := &tlsconfig.Server{
		Listener: addr, Protocol: readTLSProtocol(t), Certs: readPairs(t.get("tls_certs")),
		Clients: readTrust(t.get("tls_client_ca"), t.get("tls_client_crl")),
	}
	s.ClientOptional = readOr(t.get("tls_client_auth"), "require", oneOf("require", "optional")) == "optional"
	tickets := readOr(t.get("tls_session_tickets"), true, boolean)
	lifetime := readOr(t.get("tls_session_timeout"), 2*time.Hour, period)
	if lifetime > 7*api.Day {
		t.peek("tls_session_timeout").fail(`TLS allows "7d" at most`)
	}
	if tickets {
		s.TicketLifetime = lifetime
	}
	if !on {
		return nil
	}
	return s
}

// readPoolTLS returns nil for a pool whose backends do not speak TLS.
func readPoolTLS(t *table) *tlsconfig.Client {
	on := readOr(t.get("tls"), false, boolean) || t.has("hop_secret")
	c := &tlsconfig.Client{
		Protocol: readTLSProtocol(t),
		Backends: readTrust(t.get("tls_ca"), t.get("tls_crl")),
		Verify:   readOr(t.get("tls_verify"), true, boolean),
		Name:     readOr(t.get("tls_name"), "", text(parseTLSName)),
		SendName: readOr(t.get("tls_send_name"), true, boolean),
		Resume:   readOr(t.get("tls_session_reuse"), true, boolean),
		Cert:     readPair(t.get("tls_cert"), t.get("tls_key")),
	}
	if !on {
		return nil
	}
	return c
}

func readPairs(list value) (pairs []certs.Pair) {
	const form = `write it like { cert = "site.pem", key = "site.key" }`
	for _, item := range list.atMost(mostCerts) {
		if _, isTable := item.raw.(map[string]any); !isTable {
			item.fail("a certificate is a table, not %s; %s", kindOf(item.raw), form)
			continue
		}
		t := item.table()
		if !t.has("cert") && !t.has("key") {
			t.fail("a certificate has no files; %s", form)
		}
		if pair := readPair(t.get("cert"), t.get("key")); pair != nil {
			pairs = append(pairs, *pair)
		}
	}
	return pairs
}

// readPair looks for the key in the certificate's file if it has none of its own.
func readPair(cert, key value) *certs.Pair {
	certFile, keyFile := readPEMPath(cert), readPEMPath(key)
	switch {
	case cert.raw == nil && key.raw != nil:
		key.fail("has no certificate; add %s", cert.name[strings.LastIndexByte(cert.name, '.')+1:])
		return nil
	case certFile == nil:
		return nil
	case keyFile == nil:
		keyFile = certFile
	}
	return &certs.Pair{Cert: *certFile, Key: *keyFile}
}

// readPEMPath returns nil if v is absent or bad.
func readPEMPath(v value) *certs.File {
	if content, _ := v.raw.(string); strings.Contains(content, "-----BEGIN") { // a later message would show the key
		v.fail("must be the path of a file, not its content")
		return nil
	}
	path := readOr(v, "", text(v.doc.path))
	if path == "" {
		return nil
	}
	return &certs.File{Path: path, Origin: fmt.Sprintf("%s:%d: %s", v.doc.name, v.line, v.name)}
}

func readTrust(cas, crl value) tlsconfig.Trust {
	trust := tlsconfig.Trust{CRL: readPEMPath(crl)}
	for _, item := range nonEmpty(cas).items() {
		if file := readPEMPath(item); file != nil {
			trust.CAs = append(trust.CAs, *file)
		}
	}
	return trust
}

// nonEmpty refuses an empty list, which would silently stand for the default.
func nonEmpty(list value) value {
	if list.raw != nil && len(list.items()) == 0 {
		list.fail("is empty; add an entry, or remove the line")
	}
	return list
}

func readTLSProtocol(t *table) tlsconfig.Protocol {
	p := tlsconfig.Protocol{
		MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS13,
		Ciphers: readList(nonEmpty(t.get("tls_ciphers")), text(ParseTLSCipher)),
		Groups:  readList(nonEmpty(t.get("tls_groups")), text(ParseTLSGroup)),
		ALPN:    readList(t.get("tls_alpn"), text(parseOfferedProtocol)),
	}
	list := nonEmpty(t.get("tls_versions"))
	versions := slices.Compact(slices.Sorted(slices.Values(readList(list, text(parseOfferedVersion)))))
	if len(versions) > 0 {
		p.MinVersion, p.MaxVersion = versions[0], versions[len(versions)-1]
		if int(p.MaxVersion-p.MinVersion) >= len(versions) {
			list.fail("skips a version; list every one from the lowest to the highest")
		}
	}
	classical := func(group tls.CurveID) bool { return !strings.Contains(group.String(), "MLKEM") }
	if len(p.Groups) > 0 && p.MaxVersion < tls.VersionTLS13 && !slices.ContainsFunc(p.Groups, classical) {
		t.peek("tls_groups").fail(`ML-KEM needs TLS 1.3; add "X25519" here, or "1.3" to tls_versions`)
	}
	return p
}

func parseOfferedVersion(s string) (uint16, error) {
	i := slices.Index([]string{"1.0", "1.1", "1.2", "1.3"}, strings.TrimPrefix(strings.ToLower(s), "tlsv"))
	if i < 0 {
		return 0, fmt.Errorf(`%s is not a TLS version; write "1.0", "1.1", "1.2" or "1.3"`, quote(s))
	}
	return tls.VersionTLS10 + uint16(i), nil //nolint:gosec // under 4
}

func parseOfferedProtocol(s string) (string, error) {
	if s == "" || len(s) > 255 || strings.ContainsAny(s, ", ") {
		return "", fmt.Errorf(`%s is not one ALPN protocol; write them like ["h2", "http/1.1"]`, quote(s))
	}
	return s, nil
}

func parseTLSName(s string) (string, error) {
	if ip, err := netip.ParseAddr(s); err == nil {
		return ip.String(), nil
	}
	name, err := parseHostName(s)
	if err != nil {
		return "", fmt.Errorf(`%s is not a host name; write it like "db.example.org", with no port`, quote(s))
	}
	return name, nil
}

// openSSLName turns an IANA name of a cipher suite into OpenSSL's.
var openSSLName = strings.NewReplacer("TLS_RSA_WITH_", "", "TLS_", "", "WITH_", "", "3DES_EDE_CBC", "DES-CBC3", "AES_", "AES",
	"_CBC", "", "POLY1305_SHA256", "POLY1305", "RC4_128", "RC4", "_", "-")

// ParseTLSCipher reads the IANA or OpenSSL name of a cipher suite for TLS 1.2 or below.
func ParseTLSCipher(name string) (uint16, error) {
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		switch named, tls13 := strings.EqualFold(name, suite.Name), slices.Contains(suite.SupportedVersions, tls.VersionTLS13); {
		case tls13 && named:
			return 0, errors.New("the cipher suites of TLS 1.3 are always on; list only those of TLS 1.2 and below")
		case named, !tls13 && strings.EqualFold(name, openSSLName.Replace(suite.Name)):
			return suite.ID, nil
		}
	}
	return 0, fmt.Errorf(`%s is not a cipher suite that mmgate has; list single names, like ["ECDHE-RSA-AES128-GCM-SHA256"]`, quote(name))
}

var tlsGroups = map[string]tls.CurveID{
	"x25519mlkem768": tls.X25519MLKEM768, "secp256r1mlkem768": tls.SecP256r1MLKEM768, "secp384r1mlkem1024": tls.SecP384r1MLKEM1024,
	"x25519": tls.X25519, "p-256": tls.CurveP256, "prime256v1": tls.CurveP256, "secp256r1": tls.CurveP256,
	"p-384": tls.CurveP384, "secp384r1": tls.CurveP384, "p-521": tls.CurveP521, "secp521r1": tls.CurveP521,
}

// ParseTLSGroup reads the name of a key exchange.
func ParseTLSGroup(name string) (tls.CurveID, error) {
	group, ok := tlsGroups[strings.ToLower(name)]
	if !ok {
		return 0, fmt.Errorf(`%s is not a key exchange that mmgate has; write "X25519MLKEM768", "X25519", "P-256", "P-384" or "P-521"`, quote(name))
	}
	return group, nil
}
