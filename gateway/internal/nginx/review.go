package nginx

import (
	"regexp"
	"slices"
	"strings"
)

// arity is the most arguments of each directive that the conversion reads, or
// that only sizes nginx's own tables.
var arity = map[string]int{
	"listen": 16, "server_name": 4096, "proxy_pass": 1, "return": 1, "set": 2, "ssl_preread": 1,
	"allow": 1, "deny": 1, "limit_conn": 2, "limit_conn_zone": 2, "limit_conn_dry_run": 1, "set_real_ip_from": 1,
	"proxy_protocol": 1, "proxy_bind": 2, "proxy_upload_rate": 1, "proxy_download_rate": 1, "access_log": 8,
	"proxy_timeout": 1, "proxy_connect_timeout": 1, "preread_timeout": 1, "proxy_protocol_timeout": 1,
	"proxy_half_close": 1, "proxy_requests": 1, "proxy_responses": 1, "resolver": 32, "resolver_timeout": 1,
	"proxy_next_upstream": 1, "proxy_next_upstream_tries": 1, "proxy_next_upstream_timeout": 1,

	"ssl_certificate": 1, "ssl_certificate_key": 1, "ssl_protocols": 6, "ssl_ciphers": 1, "ssl_ecdh_curve": 1, "ssl_alpn": 32,
	"ssl_verify_client": 1, "ssl_verify_depth": 1, "ssl_client_certificate": 1, "ssl_trusted_certificate": 1, "ssl_crl": 1,
	"ssl_session_cache": 2, "ssl_session_tickets": 1, "ssl_session_timeout": 1, "ssl_session_ticket_key": 1,
	"ssl_handshake_timeout": 1, "ssl_reject_handshake": 1, "ssl_prefer_server_ciphers": 1, "ssl_dhparam": 1,
	"ssl_password_file": 1, "ssl_conf_command": 2, "ssl_ech_file": 1, "ssl_ocsp": 1, "ssl_ocsp_responder": 1, "ssl_ocsp_cache": 1,
	"ssl_stapling": 1, "ssl_stapling_file": 1, "ssl_stapling_responder": 1, "ssl_stapling_verify": 1,

	"proxy_ssl": 1, "proxy_ssl_name": 1, "proxy_ssl_server_name": 1, "proxy_ssl_protocols": 6, "proxy_ssl_ciphers": 1,
	"proxy_ssl_verify": 1, "proxy_ssl_verify_depth": 1, "proxy_ssl_trusted_certificate": 1, "proxy_ssl_crl": 1,
	"proxy_ssl_certificate": 1, "proxy_ssl_certificate_key": 1, "proxy_ssl_session_reuse": 1, "proxy_ssl_alpn": 32,
	"proxy_ssl_password_file": 1, "proxy_ssl_conf_command": 2,

	"log_format": 256, "limit_conn_log_level": 1, "open_log_file_cache": 4, "map_hash_bucket_size": 1, "map_hash_max_size": 1,
	"variables_hash_bucket_size": 1, "variables_hash_max_size": 1, "server_names_hash_bucket_size": 1, "server_names_hash_max_size": 1,
	"ssl_certificate_cache": 3, "proxy_ssl_certificate_cache": 3,
}

// fixed are the on/off directives for which mmgate has only one behaviour.
var fixed = map[string]string{"tcp_nodelay": "on", "proxy_socket_keepalive": "on", "ssl_certificate_compression": "off"}

const (
	sharedBuffers = "buffers are shared and size themselves"
	kernelBuffers = "the kernel sizes the sockets' buffers"
)

// tuning says what happens in place of a directive that changes no byte and no route.
var tuning = map[string]string{
	"tcp_nodelay":                 "small writes are always sent at once",
	"proxy_socket_keepalive":      "backends' connections have TCP keep-alive",
	"proxy_buffer_size":           sharedBuffers,
	"proxy_downstream_buffer":     sharedBuffers,
	"proxy_upstream_buffer":       sharedBuffers,
	"preread_buffer_size":         sharedBuffers,
	"proxy_socket_rcvbuf":         kernelBuffers,
	"proxy_socket_sndbuf":         kernelBuffers,
	"ssl_certificate_compression": "certificates are sent uncompressed",
	"error_log":                   "errors go to standard error",
	"status_zone":                 "every listener has metrics",
}

var (
	// guard matches the names of directives, from any module, that may keep someone out.
	guard     = regexp.MustCompile(`access|auth|allow|deny|limit|verify|secur|acl|ban|waf|block|reject`)
	scripting = regexp.MustCompile(`lua|^js_|^perl|^mruby`)
	geoIP     = regexp.MustCompile(`^geoip|^ip2location`)
	httpOnly  = regexp.MustCompile(`^(location|root|rewrite|proxy_set_header|proxy_http_version)$`)
	// moduleSetup matches the directives of those modules that act on no server by themselves.
	moduleSetup = regexp.MustCompile(`^(js_(import|include|path|set|var|engine|shared_dict_zone|preload_object)$|lua_|init(_worker)?_by_lua|geoip|ip2location)`)
)

// refuseModules names the scripts and databases that the stream block loads.
func (c *converter) refuseModules() {
	for _, d := range c.stream {
		if moduleSetup.MatchString(d.name) {
			c.review([]*directive{d})
		}
	}
}

// review names each of the directives that the conversion does not read.
func (c *converter) review(list []*directive) {
	for _, d := range list {
		most, honoured := arity[d.name]
		position, isSwitch := fixed[d.name]
		switch {
		case honoured && (len(d.args) > most || len(d.args) == 0):
			c.fail(d, `has the wrong number of arguments; is a ";" missing?`)
		case honoured, isSwitch && slices.Equal(d.args, []string{position}):
		case scripting.MatchString(d.name):
			c.fail(d, "mmgate runs no scripts (njs, Lua, Perl); keep nginx for the servers that need them")
		case geoIP.MatchString(d.name):
			c.fail(d, "mmgate does not route by GeoIP; keep nginx for the servers that need it, or list the subnets in allow_file")
		case httpOnly.MatchString(d.name), d.name == "pass":
			c.fail(d, "belongs with nginx's HTTP module, which mmgate does not replace; keep nginx for this server")
		case guard.MatchString(d.name) || slices.Contains(d.args, "allow") || slices.Contains(d.args, "deny"):
			c.fail(d, "may guard access, and mmgate has nothing like it; keep nginx for this server, or remove the line if it can go")
		case tuning[d.name] != "" && len(d.args) > 2:
			c.fail(d, `has the wrong number of arguments; is a ";" missing?`)
		case tuning[d.name] != "":
			c.note(d, "is left out: %s", tuning[d.name])
		case strings.HasPrefix(d.name, "health_check"), d.name == "check":
			c.warn(d, "is left out; set the pool's health keys instead")
		default:
			c.warn(d, "is left out: mmgate has no such setting")
		}
	}
}
