package gateway

import (
	"cmp"
	"fmt"
	"strings"

	"mmgate/gateway/internal/front"
)

// Summary describes, for an operator, what the gateway listens on and how to get links.
func (g *Gateway) Summary() (lines []string) {
	e := g.front.Snapshot()
	for _, in := range e.Listeners {
		to := cmp.Or(strings.Join(in.Destinations(), ", then "), "where the client asks")
		lines = append(lines, fmt.Sprintf("listening on %s (%s) -> %s", in.Name, in.Protocol, to))
	}
	if g.users == nil || !e.Config.ServesMTProto() {
		return lines
	}
	lines = append(lines, fmt.Sprintf("users: %d, modes: %s, scan kernel: %s",
		g.users.Len(), strings.Join(front.Modes(e.Config.MTProto.Modes).Names(), " "), g.resolver.Stats().Kernel))
	if g.users.Len() == 0 {
		return append(lines, "add a user and get their link: mmgate user add NAME -c "+e.Config.Path)
	}
	return append(lines, "get a user's link: mmgate user link NAME -c "+e.Config.Path)
}
