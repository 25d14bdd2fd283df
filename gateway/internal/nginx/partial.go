package nginx

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// lose tells of a part of a server that is left out. A partial import leaves that server to nginx instead.
func (c *converter) lose(d *directive, message string) {
	if c.Partial {
		c.fail(d, "%s", message)
	} else {
		c.warn(d, "%s", message)
	}
}

// convertPart converts again without the servers that c could not, until the rest has no error.
func (in *input) convertPart(c *converter) (Result, error) {
	stays := map[*directive]bool{}
	var reasons []string
	var toml []byte
	for first := true; len(c.errs) > 0; first = false {
		if len(c.failed) == 0 && !first || c.spent() {
			return Result{}, errors.New(strings.Join(c.errs, "\n"))
		}
		maps.Copy(stays, c.failed)
		reasons = slices.Concat(reasons, c.errs, c.keepNeighbours(stays))
		c = newConverter(in, c.budget)
		c.warnings = slices.Concat(reasons, c.warnings)
		c.reviewSharedLimits(stays)
		toml = c.run(stays)
	}
	if toml == nil {
		return Result{}, errors.New(strings.Join(append(reasons, in.path+": no server is left that can be converted"), "\n"))
	}
	return Result{TOML: toml, Warnings: c.warnings, Notes: c.notes, Stays: c.remainder(stays)}, nil
}

// keepNeighbours adds each server that shares a port with one that stays, as only one program can listen there.
func (c *converter) keepNeighbours(stays map[*directive]bool) (reasons []string) {
	servers := named(c.stream, "server")
	queue := slices.DeleteFunc(slices.Clone(servers), func(d *directive) bool { return !stays[d] })
	for ; len(queue) > 0 && !c.spent(); queue = queue[1:] {
		for _, server := range servers {
			c.spend(len(server.block))
			if !stays[server] && sharePort(server, queue[0]) {
				stays[server], queue = true, append(queue, server)
				reasons = append(reasons, server.describe("stays in nginx, as it shares a port with %s", origin(queue[0])))
			}
		}
	}
	return reasons
}

func sharePort(a, b *directive) bool {
	for _, x := range named(a.block, "listen") {
		for _, y := range named(b.block, "listen") {
			first, err1 := listenAddr(x)
			second, err2 := listenAddr(y)
			if err1 == nil && err2 == nil && protocolOf(x) == protocolOf(y) && first.Overlaps(second) {
				return true
			}
		}
	}
	return false
}

// reviewSharedLimits names the limits that nginx and mmgate will each count alone.
func (c *converter) reviewSharedLimits(stays map[*directive]bool) {
	users := map[*directive][]bool{}
	for _, server := range named(c.stream, "server") {
		s := c.scopeOf(server)
		for _, d := range s.all("limit_conn") {
			users[c.zones[d.arg()]] = append(users[c.zones[d.arg()]], stays[server])
		}
		if block := c.upstreams[strings.ToLower(s.one("proxy_pass").arg())]; block != nil && strings.Contains(block.text, "max_conns=") {
			users[block] = append(users[block], stays[server])
		}
	}
	for _, d := range c.stream {
		if slices.Contains(users[d], true) && slices.Contains(users[d], false) {
			c.warn(d, "is shared with a server that stays, so nginx and mmgate each count their own connections")
		}
	}
}

// remainder returns the stream block without the converted servers, and without the upstreams that only they use.
func (c *converter) remainder(stays map[*directive]bool) string {
	needed, needsAll := map[*directive]bool{}, false
	for server := range stays {
		to := scope{server: server}.one("proxy_pass").arg()
		needed[c.upstreams[strings.ToLower(to)]] = true
		needsAll = needsAll || strings.Contains(to, "$")
	}
	var text strings.Builder
	text.WriteString("stream {\n")
	for _, d := range c.stream {
		if d.name == "server" && !stays[d] || d.name == "upstream" && !needsAll && !needed[d] {
			continue
		}
		text.WriteString("    " + d.text + "\n")
	}
	return text.String() + "}\n"
}
