package gateway

import (
	"cmp"
	"fmt"
	"strings"
)

// Summary describes, for an operator, what the gateway listens on and how to get links.
func (g *Gateway) Summary() (lines []string) {
	e := g.era.Load()
	for _, in := range e.entrances {
		var path []string
		for r := in.to; r != nil; r = r.fallback {
			path = append(path, r.name)
		}
		to := cmp.Or(strings.Join(path, ", then "), "where the client asks")
		lines = append(lines, fmt.Sprintf("listening on %s (%s) -> %s", in.name, in.Protocol, to))
	}
	if g.users == nil || !e.cfg.ServesMTProto() {
		return lines
	}
	lines = append(lines, fmt.Sprintf("users: %d, modes: %s, scan kernel: %s",
		g.users.Len(), strings.Join(e.modes.Names(), " "), g.resolver.Stats().Kernel))
	if g.users.Len() == 0 {
		return append(lines, "add a user and get their link: mmgate user add NAME -c "+e.cfg.Path)
	}
	return append(lines, "get a user's link: mmgate user link NAME -c "+e.cfg.Path)
}
