// Package nginx turns the stream block of an nginx configuration into a config
// of ours that behaves the same way.
//
// A directive that cannot be honoured is never dropped in silence. It is an
// error if it guards access or decides where bytes go, and a note otherwise.
package nginx

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// ErrNoServers is the cause when a configuration is sound, but has nothing to import.
var ErrNoServers = errors.New("has no stream server to import")

// Import reads the nginx configuration at path and returns a config that is
// known to load, and a note for each directive that it does not honour in full.
func Import(path, stateDir string) (toml []byte, notes []string, err error) {
	r := reader{dir: filepath.Dir(path)}
	top, err := r.read(path)
	if err != nil {
		return nil, nil, err
	}
	c := newConverter(path)
	for _, d := range r.unmatched {
		c.note(d, "%s matches no file on this host, so any rules that it holds elsewhere are missing", d.arg())
	}
	return c.convert(top, stateDir)
}

// converter gathers listeners and pools, and what could not become either.
type converter struct {
	path      string
	upstreams map[string]*directive // by lower-case name
	maps      map[string]*directive // by the variable that they set
	zones     map[string]*directive // limit_conn_zone, by name
	zoneUsers map[string]int        // how many listeners count in each zone

	listeners []*listener
	pools     []*pool

	notes, errs []string
	said        map[string]bool
}

func newConverter(path string) *converter {
	return &converter{
		path:      path,
		upstreams: map[string]*directive{},
		maps:      map[string]*directive{},
		zones:     map[string]*directive{},
		zoneUsers: map[string]int{},
		said:      map[string]bool{},
	}
}

// say adds a message once, though an inherited directive is read for each server.
func (c *converter) say(list *[]string, message string) {
	if !c.said[message] {
		c.said[message], *list = true, append(*list, message)
	}
}

func (c *converter) note(d *directive, format string, args ...any) {
	c.say(&c.notes, d.describe(format, args...))
}

func (c *converter) fail(d *directive, format string, args ...any) {
	c.say(&c.errs, d.describe(format, args...))
}

func (c *converter) convert(top []*directive, stateDir string) ([]byte, []string, error) {
	stream := c.streamBlock(top)
	c.declare(stream)
	c.review(stream)
	for _, server := range named(stream, "server") {
		c.review(server.block)
		c.convertServer(server, scope{own: server.block, outer: stream})
	}
	if len(c.errs) == 0 && len(c.listeners) == 0 {
		return nil, c.notes, fmt.Errorf("%s: %w; name the nginx.conf that holds the stream block", c.path, ErrNoServers)
	}
	var toml []byte
	if len(c.errs) == 0 {
		toml = c.write(stateDir)
	}
	if len(c.errs) > 0 {
		return nil, c.notes, errors.New(strings.Join(c.errs, "\n"))
	}
	return toml, c.notes, nil
}

// streamBlock returns the body of the stream block. A file of bare servers,
// made to be included in one, counts as such a body.
func (c *converter) streamBlock(top []*directive) []*directive {
	var body []*directive
	for _, d := range top {
		switch d.name {
		case "stream":
			body = append(body, d.block...)
		case "http", "mail":
			c.note(d, "is not imported; keep nginx for it")
		}
	}
	if servers := named(top, "server"); len(body) == 0 && len(servers) > 0 {
		c.note(servers[0], "this file has no stream block around it, so rules that its servers inherit are missing; import nginx.conf to get them")
		return top
	}
	return body
}

// declare indexes the directives that others refer to by name.
func (c *converter) declare(stream []*directive) {
	for _, d := range stream {
		switch {
		case d.name == "upstream":
			c.upstreams[strings.ToLower(d.arg())] = d
		case d.name == "map" && len(d.args) == 2:
			c.maps[variableName(d.args[1])] = d
		case d.name == "limit_conn_zone" && len(d.args) == 2:
			name, _, _ := strings.Cut(strings.TrimPrefix(d.args[1], "zone="), ":")
			c.zones[name] = d
		}
	}
}

// arity is the most arguments of each directive that is honoured, or that
// changes nothing that a client or a backend could see.
var arity = map[string]int{
	"server": 0, "upstream": 1, "map": 2, "listen": 16, "proxy_pass": 1, "return": 1, "ssl_preread": 1,
	"allow": 1, "deny": 1, "limit_conn": 2, "limit_conn_zone": 2, "limit_conn_dry_run": 1, "set_real_ip_from": 1,
	"proxy_protocol": 1, "proxy_bind": 2, "proxy_upload_rate": 1, "proxy_download_rate": 1, "access_log": 8,
	"proxy_timeout": 1, "proxy_connect_timeout": 1, "preread_timeout": 1, "proxy_protocol_timeout": 1,
	"log_format": 256, "limit_conn_log_level": 1, "map_hash_bucket_size": 1, "map_hash_max_size": 1,
	"variables_hash_bucket_size": 1, "variables_hash_max_size": 1,
}

// fixed are the on/off directives for which mmgate has only one behaviour.
var fixed = map[string]string{
	"tcp_nodelay": "on", "proxy_half_close": "on", "proxy_next_upstream": "on", "proxy_socket_keepalive": "on",
	"proxy_ssl": "off", "ssl_verify_client": "off",
}

// instead says what happens in place of a directive that is left out.
var instead = map[string]string{
	"tcp_nodelay":         "small writes are always sent at once",
	"proxy_half_close":    "each direction always closes on its own",
	"proxy_next_upstream": "a failed dial always moves to the next backend",
	"proxy_buffer_size":   "buffers are shared and size themselves",
	"preread_buffer_size": "buffers are shared and size themselves",
	"proxy_responses":     "a UDP flow ends after idle_timeout",
	"proxy_requests":      "a UDP flow ends after idle_timeout",
	"resolver":            "names are resolved as /etc/resolv.conf says",
	"error_log":           "errors go to standard error",
}

// guard matches the names of directives, from any module, that may keep someone out.
var guard = regexp.MustCompile(`access|auth|allow|deny|limit|verify|secur|acl|ban|waf|block|reject|lua|^js_(preread|filter)`)

// review names each directive of a block that the conversion does not read.
func (c *converter) review(block []*directive) {
	for _, d := range block {
		most, honoured := arity[d.name]
		position, isSwitch := fixed[d.name]
		switch {
		case honoured && (len(d.args) > most || most > 0 && len(d.args) == 0):
			c.fail(d, `has the wrong number of arguments; is a ";" missing?`)
		case honoured, isSwitch && slices.Equal(d.args, []string{position}):
		case d.name == "proxy_ssl":
			c.fail(d, "mmgate does not speak TLS to backends; keep nginx for this server and leave it out of the import")
		case guard.MatchString(d.name) || slices.Contains(d.args, "allow") || slices.Contains(d.args, "deny"):
			c.fail(d, "may guard access, and mmgate has nothing like it; keep nginx for this server, or remove the line if it can go")
		case instead[d.name] != "":
			c.note(d, "is left out: %s", instead[d.name])
		default:
			c.note(d, "is left out: mmgate has no such setting")
		}
	}
}

// scope is a server's directives over the stream block's.
type scope struct{ own, outer []*directive }

// all returns the directives with these names. A server that has any inherits none.
func (s scope) all(names ...string) []*directive {
	if own := named(s.own, names...); len(own) > 0 {
		return own
	}
	return named(s.outer, names...)
}

// one returns the directive in force, or nil.
func (s scope) one(name string) *directive {
	if list := s.all(name); len(list) > 0 {
		return list[0]
	}
	return nil
}

func (s scope) on(name string) bool { return strings.EqualFold(s.one(name).arg(), "on") }

func named(list []*directive, names ...string) []*directive {
	var found []*directive
	for _, d := range list {
		if slices.Contains(names, d.name) {
			found = append(found, d)
		}
	}
	return found
}

// variableName returns "name" for "$name" and "${name}", and "" for anything else.
func variableName(word string) string {
	if variable.FindString(word) != word {
		return ""
	}
	return strings.ToLower(strings.Trim(word, "${}"))
}

var variable = regexp.MustCompile(`\$(\w+|\{\w+\})`)

func isClientAddress(word string) bool {
	name := variableName(word)
	return name == "remote_addr" || name == "binary_remote_addr"
}

func origin(d *directive) string { return fmt.Sprintf("%s:%d", d.file, d.line) }
