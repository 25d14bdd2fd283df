package dropin

import (
	"testing"

	"mmgate/test/internal/lab"
)

func TestAUnitThatGrantsOnlyNetRawServesWithItsOwnRoutes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.backend("four", "127.0.0.1:9004")
	r.backend("six", "[::1]:9006")
	r.startMMProxy(lab.Need(t, "setpriv"), append([]string{"--bounding-set", "-all,+net_raw", "--inh-caps", "-all", lab.Binary(t)}, targets...)...)
	r.proxy.WaitLog("your own rules and routes")
	r.Edge.Sh(classicRouting) // after the start, as ExecStartPost does
	r.want(r.ask("", edge4, v1(visitor4, edge4)), "four "+visitor4)
	r.want(r.ask("", edge4, v2(visitor6, edge6)), "six "+visitor6)
}
