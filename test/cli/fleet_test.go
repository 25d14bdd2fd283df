package cli

import (
	"fmt"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

func TestOneEdgeShowsTheWholeFleet(t *testing.T) {
	// Each edge is a bed of its own, and they share a Redis on a third host.
	edge := func(name string, subnet int) string {
		return fmt.Sprintf("[fleet]\nredis = \"redis://10.0.%d.1:6379\"\nname = %q", subnet, name)
	}
	one := stopped(t, edge("one", 1))
	two, hub := operator{testbed.EveryPath(t, ""), t}, lab.NewHost(t)
	two.Configure(strings.Replace(testbed.EveryPathConfig(edge("two", 2)), lab.Edge4, "two.example.org", 1))
	lab.Link(hub, one.Edge, "10.0.1.0/24")
	lab.Link(hub, two.Edge, "10.0.2.0/24")
	redis := hub.Redis(6379)
	one.Start()
	two.Start()
	shows := func(line string, patterns ...string) {
		t.Helper()
		for _, pattern := range patterns {
			lab.EventuallyEqual(t, fmt.Sprintf("%q from mmgate %s", pattern, line), "", func() string {
				if result := one.Try(strings.Fields(line)...); !has(result.Output(), pattern) {
					return fmt.Sprint("exit ", result.Code, "\n", result.Output())
				}
				return ""
			})
		}
	}
	shows("fleet status", `^one \(this\) up`, `^two up .* two.example.org:443 `)

	one.add("alice", "")
	two.WaitMetric(1, "mmgate_users")
	here, there := one.Connect(testbed.Direct, "alice"), two.Connect(testbed.Direct, "alice")
	lab.Check(t, there.Download(100_000))
	shows("user link alice", `\A# one\ntg://proxy\?server=`+lab.Edge4+`.*\n.*\n.*\n# two\ntg://proxy\?server=two.example.org&`)
	shows("user link alice --edge two", `\Atg://proxy\?server=two.example.org&`)
	shows("stats --csv --fleet", fmt.Sprintf(`^user,alice,\d+,\d+,%d,2$`, testbed.WireBytes(here)+testbed.WireBytes(there)))
	shows("stats --csv", fmt.Sprintf(`^user,alice,\d+,\d+,%d,1$`, testbed.WireBytes(here)))
	shows("top --fleet -n 1 -i 100ms --json", `"connections":2,.*"name":"two","connections":1,.*"name":"alice","connections":2,`)

	there.Close()
	lab.Check(t, stopCleanly(two))
	shows("fleet status", `^two down`)
	two.add("bob", "")
	shows("user ls", `^bob ok`)

	redis.Kill()
	one.fails(1, "fleet status", "Redis cannot be reached")
	one.fails(1, "user add carol", "Redis")
	shows("user link alice", `\Atg://proxy`, `other edges' links are missing`)
}
