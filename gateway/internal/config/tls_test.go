package config

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
)

func TestTLSMistakesAreNamed(t *testing.T) {
	const tcp, on = "protocol = \"tcp\"\n", "protocol = \"tcp\"\ntls = true\ntls_certs = { cert = \"a.pem\" }\n"
	for _, c := range []struct{ listener, pool, want string }{
		{tcp + "tls = true", "", ":5: listen.tls: needs a certificate"},
		{"tls = true", "", `only a listener with protocol = "tcp"`},
		{tcp + `tls_client_ca = "ca.pem"`, "", "listen.tls_client_ca: has no effect while TLS is off"},
		{tcp, `tls_ca = "ca.pem"`, "pool.p.tls_ca: has no effect while TLS is off"},
		{on + `tls_client_auth = "require"`, "", "add tls_client_ca"},
		{on + "tls_client_ca = []", "", "is empty"},
		{on + `tls_versions = ["1.0", "1.3"]`, "", "skips a version"},
		{on + `tls_versions = "SSLv3"`, "", "is not a TLS version"},
		{on + `tls_ciphers = "HIGH:!aNULL"`, "", "list single names"},
		{on + `tls_ciphers = "TLS_AES_128_GCM_SHA256"`, "", "always on"},
		{on + "tls_groups = \"X25519MLKEM768\"\ntls_versions = \"1.2\"", "", "ML-KEM needs TLS 1.3"},
		{on + `tls_alpn = "h2,http/1.1"`, "", "is not one ALPN protocol"},
		{on + `tls_session_timeout = "8d"`, "", "at most"},
		{on + `rule = { alpn = "h2", to = "p" }`, "", `add "h2" to tls_alpn`},
		{tcp + "tls = true\ntls_certs = \"a.pem\"", "", "a certificate is a table"},
		{tcp, "tls = true\ntls_key = \"a.key\"", "add tls_cert"},
		{tcp, "tls = true\ntls_cert = \"-----BEGIN PRIVATE KEY-----\"", "not its content"},
		{tcp, "tls = true\ntls_name = \"db:5432\"", "is not a host name"},
		{`protocol = "udp"`, "tls = true", "cannot carry UDP"},
		{"", "tls = true", "workers do not speak"},
	} {
		text := fmt.Sprintf("[[listen]]\naddr = \":443\"\nto = \"p\"\n%s\n[pool.p]\nbackends = \"127.0.0.1:80\"\n%s\n", c.listener, c.pool)
		_, err := Parse("mmgate.toml", []byte(text))
		if got := fmt.Sprint(err); !strings.Contains(got, c.want) {
			t.Errorf("%s\ngives %q, want %q", text, got, c.want)
		}
	}
}

func TestCiphersHaveTheirOpenSSLNames(t *testing.T) {
	for name, want := range map[string]uint16{
		"ECDHE-RSA-AES256-GCM-SHA384":   tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
		"ECDHE-ECDSA-CHACHA20-POLY1305": tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
		"ECDHE-ECDSA-AES128-SHA256":     tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256,
		"AES128-GCM-SHA256":             tls.TLS_RSA_WITH_AES_128_GCM_SHA256,
		"AES256-SHA":                    tls.TLS_RSA_WITH_AES_256_CBC_SHA,
		"DES-CBC3-SHA":                  tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA,
	} {
		if got, err := ParseTLSCipher(name); got != want {
			t.Errorf("%s is %#x (%v), want %#x", name, got, err, want)
		}
	}
}
