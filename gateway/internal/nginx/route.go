package nginx

import (
	"cmp"
	"strings"

	"mmgate/gateway/internal/config"
)

// route returns the pools that a proxy_pass leads to: the default one, if
// there is one, and those chosen by server name.
func (c *converter) route(pass *directive, s scope) (to string, sni map[string]string) {
	references := variable.FindAllString(pass.arg(), -1)
	if len(references) == 0 {
		return c.poolFor(pass, pass.arg(), s), nil
	}
	table := c.maps[variableName(references[0])]
	if len(references) > 1 || table == nil || variableName(table.arg()) != "ssl_preread_server_name" {
		c.fail(pass, "mmgate can follow a variable only if a map of $ssl_preread_server_name sets it; keep nginx for this server, or name an upstream")
		return "", nil
	}
	names := c.readMap(table)
	poolOf := func(entry *directive) string {
		if entry.arg() == "" {
			return ""
		}
		return c.poolFor(entry, strings.Replace(pass.arg(), references[0], entry.arg(), 1), s)
	}
	to = poolOf(cmp.Or(names.nameless, names.otherwise))
	if !s.on("ssl_preread") {
		c.note(pass, "ssl_preread is off, so nginx sees no server name and uses only the map's default; so does this config")
		return to, nil
	}
	sni = map[string]string{}
	for _, entry := range names.entries {
		sni[entry.name] = poolOf(entry)
	}
	switch other := poolOf(names.otherwise); {
	case other == to:
	case other == "" || to == "":
		c.fail(names.nameless, "mmgate cannot serve only one of a hello with no name and one with an unknown name; remove this entry")
	default:
		sni["*"] = other
		c.note(names.nameless, "takes only clients that do not speak TLS; a hello with no name goes to the default")
	}
	return to, sni
}

// nameMap is a map of $ssl_preread_server_name.
type nameMap struct {
	entries   []*directive // each named by its pattern, as sni spells it
	nameless  *directive   // for "", or nil
	otherwise *directive   // default, or nil
}

func (c *converter) readMap(table *directive) nameMap {
	var m nameMap
	wildcards := false
	for _, d := range table.block {
		switch {
		case len(d.args) == 0 && (d.name == "hostnames" || d.name == "volatile"):
			wildcards = wildcards || d.name == "hostnames"
		case len(d.args) != 1:
			c.fail(d, `a map's entry has a name and one value; is a ";" missing?`)
		case d.name == "default":
			m.otherwise = d
		case d.name == "":
			m.nameless = d
		case strings.HasPrefix(d.name, "~"):
			c.fail(d, `mmgate matches no regular expressions; write the names out, with "hostnames;" for wildcards such as *.example.org`)
		case d.arg() == "":
			c.fail(d, "refuses this name, which mmgate cannot do; map it to a port where nothing listens, such as 127.0.0.1:9")
		case !wildcards && (strings.Contains(d.name, "*") || strings.HasPrefix(d.name, ".")):
			c.note(d, `is left out: with no "hostnames;" above it, nginx never matches it either`)
		default:
			pattern, err := config.ParseServerName(strings.TrimPrefix(d.name, `\`))
			if err != nil {
				c.fail(d, "%v", err)
			}
			entry := *d
			entry.name = pattern
			m.entries = append(m.entries, &entry)
		}
	}
	return m
}
