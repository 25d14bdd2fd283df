package nginx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
)

// writer remembers where each line came from.
type writer struct {
	draft.Draft
	origins []source // by line, from 0
}

// source is the directive behind a line, and the servers that need the line. It is zero for the heading.
type source struct {
	*directive
	servers []*directive
}

// write returns the config. It loads it too, and attributes any mistake to the
// directive that led to it.
func (c *converter) write() []byte {
	var w writer
	w.Comment("Imported from " + c.path + ".")
	w.list("Where this config differs from nginx:", c.warnings)
	w.list("Notes:", c.notes)
	w.Blank()
	w.Set("state_dir", draft.Value(c.StateDir), "")
	w.setOrigin(source{})
	zoneUsers := map[string]int{}
	for _, l := range c.listeners {
		zoneUsers[l.zone]++
	}
	for _, l := range c.listeners {
		l.settings.addIf(l.zone != "" && zoneUsers[l.zone] > 1, "limit_zone", l.zone, nil)
		w.listener(l)
	}
	for _, p := range c.pools {
		w.Blank()
		w.Comment(origin(p.from))
		w.Table("pool", p.name)
		w.settings(p.settings, source{p.from, slices.Collect(maps.Keys(p.servers))})
	}

	toml := w.Bytes()
	if len(toml) > config.MaxFileSize {
		c.errs = append(c.errs, fmt.Sprintf("%s: the config would be larger than %d MiB; move long allow lists to allow_file", c.path, config.MaxFileSize>>20))
	} else if _, err := config.Parse("the imported config", toml); err != nil {
		c.reportAtOrigin(err, w.origins)
	}
	if len(c.errs) > 0 {
		return nil
	}
	return toml
}

func (c *converter) reportAtOrigin(err error, origins []source) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, each := range joined.Unwrap() {
			c.reportAtOrigin(each, origins)
		}
		return
	}
	e, ok := errors.AsType[*config.Error](err)
	if !ok || e.Line < 1 || e.Line > len(origins) || origins[e.Line-1].directive == nil {
		c.errs = append(c.errs, err.Error())
		return
	}
	message, _, _ := strings.Cut(e.Message, " on line ")
	if message != e.Message { // that line number is of the generated config, which is not printed
		message += ", and mmgate needs listeners that do not; give each its own address or port"
	}
	c.fail(origins[e.Line-1].directive, "%s: %s", e.Key, message)
	for _, server := range origins[e.Line-1].servers {
		c.failed[server] = true
	}
}

// setOrigin records the origin of the lines written since the last call.
func (w *writer) setOrigin(s source) {
	for len(w.origins) < w.Lines() {
		w.origins = append(w.origins, s)
	}
}

func (w *writer) list(heading string, messages []string) {
	if len(messages) > 0 {
		w.Comment("", heading)
		w.Comment(messages...)
	}
}

// settings writes the lines of the table that has just been started.
func (w *writer) settings(list settings, table source) {
	w.setOrigin(table)
	for _, s := range list {
		w.Set(s.key, s.value, "")
		w.setOrigin(source{cmp.Or(s.from, table.directive), table.servers})
	}
}

func (w *writer) listener(l *listener) {
	from := source{l.socket.listen, []*directive{l.socket.servers[0].server}}
	w.Blank()
	w.Comment(origin(from.directive))
	w.ArrayTable("listen")
	w.Set("addr", draft.Value(l.addr), "")
	w.settings(l.settings, from)
	if len(l.sni) > 0 {
		w.Table("listen", "sni")
		w.settings(l.sni, from)
	}
	for _, r := range l.rules {
		w.ArrayTable("listen", "rule")
		w.settings(r, from)
	}
}
