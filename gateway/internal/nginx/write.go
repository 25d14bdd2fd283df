package nginx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
)

// writer remembers which directive each line came from.
type writer struct {
	draft.Draft
	origins []*directive // by line, from 0; nil for the heading
}

// write returns the config. It loads it too, and attributes any mistake to the
// directive that led to it.
func (c *converter) write(stateDir string) []byte {
	var w writer
	w.Comment("Imported from " + c.path + ".")
	if len(c.notes) > 0 {
		w.Comment("", "Where this config differs from nginx:")
		w.Comment(c.notes...)
	}
	w.Blank()
	w.Set("state_dir", draft.Value(stateDir), "")
	w.setOrigin(nil)
	for _, l := range c.listeners {
		w.listener(l)
	}
	for _, p := range c.pools {
		w.pool(p)
	}

	toml := w.Bytes()
	if len(toml) > config.MaxFileSize {
		c.errs = append(c.errs, fmt.Sprintf("%s: the config would be larger than %d MiB; move long allow lists to allow_file", c.path, config.MaxFileSize>>20))
	} else if _, err := config.Parse("the imported config", toml); err != nil {
		c.reportAtOrigin(err, w.origins)
	}
	return toml
}

func (c *converter) reportAtOrigin(err error, origins []*directive) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, each := range joined.Unwrap() {
			c.reportAtOrigin(each, origins)
		}
	} else if e, ok := errors.AsType[*config.Error](err); ok && origins[e.Line-1] != nil {
		message, _, _ := strings.Cut(e.Message, " on line ")
		if message != e.Message { // that line number is of the generated config, which is not printed
			message += ", and mmgate needs listeners that do not; give each its own address or port"
		}
		c.fail(origins[e.Line-1], "%s: %s", e.Key, message)
	} else {
		c.errs = append(c.errs, err.Error())
	}
}

// setOrigin records d as the origin of the lines written since the last call.
func (w *writer) setOrigin(d *directive) {
	for len(w.origins) < w.Lines() {
		w.origins = append(w.origins, d)
	}
}

func (w *writer) set(key string, value any, wanted bool) {
	if wanted {
		w.Set(key, draft.Value(value), "")
	}
}

func (w *writer) listener(l *listener) {
	stream := l.Protocol == config.ProtocolTCP
	w.Blank()
	w.Comment(origin(l.from))
	w.ArrayTable("listen")
	w.set("addr", l.Addr, true)
	w.set("protocol", l.Protocol, true)
	w.set("to", l.To, l.To != "")
	w.set("proxy_protocol", draft.List(l.ProxyProtocol), len(l.ProxyProtocol) > 0)
	w.set("allow", draft.List(l.Allow), len(l.Allow) > 0)
	w.set("deny", draft.List(l.Deny), len(l.Deny) > 0)
	w.set("max_conns_per_ip", l.MaxConnsPerIP, l.MaxConnsPerIP > 0)
	w.set("rate_up", l.RateUp, l.RateUp > 0)
	w.set("rate_down", l.RateDown, l.RateDown > 0)
	w.set("first_byte_timeout", formatDuration(l.HandshakeTimeout), stream && l.HandshakeTimeout > 0)
	w.set("handshake_timeout", formatDuration(l.HandshakeTimeout), stream && l.HandshakeTimeout > 0)
	w.set("idle_timeout", formatDuration(l.IdleTimeout), true)
	w.set("keepalive", formatDuration(l.Keepalive), stream && l.Keepalive != config.DefaultListener(l.Protocol).Keepalive)
	w.set("access_log", l.AccessLog, l.AccessLog != "")
	if len(l.SNI) > 0 {
		w.Table("listen", "sni")
	}
	for _, name := range slices.Sorted(maps.Keys(l.SNI)) {
		w.set(name, l.SNI[name], true)
	}
	w.setOrigin(l.from)
}

func (w *writer) pool(p *pool) {
	backends := make([]draft.Raw, len(p.Backends))
	for i, b := range p.Backends {
		backends[i] = formatBackend(b)
	}
	w.Blank()
	w.Comment(origin(p.from))
	w.Table("pool", p.Name)
	w.set("backends", draft.List(backends), true)
	w.set("balance", p.Policy, true)
	w.set("source", p.Source, true)
	w.set("connect_timeout", formatDuration(p.ConnectTimeout), true)
	w.setOrigin(p.from)
}

func formatBackend(b config.Backend) draft.Raw {
	var settings draft.Raw
	add := func(key draft.Raw, value any, wanted bool) {
		if wanted {
			settings += ", " + key + " = " + draft.Value(value)
		}
	}
	add("weight", b.Weight, b.Weight != 1)
	add("backup", true, b.Backup)
	add("max_conns", b.MaxConns, b.MaxConns > 0)
	add("max_fails", b.MaxFails, b.MaxFails != config.DefaultMaxFails)
	add("fail_timeout", formatDuration(b.FailTimeout), b.FailTimeout != config.DefaultFailTimeout)
	if settings == "" {
		return draft.Value(b.Endpoint)
	}
	return "{ addr = " + draft.Value(b.Endpoint) + settings + " }"
}
