package dropin

import (
	"fmt"
	"slices"
	"testing"

	"mmgate/test/internal/testbed"
)

// The ring goes by each address as it is written, so the case of a name and the spelling of an IPv6 address count.
func TestConsistentHashOverHostNamesKeepsEachClientsBackend(t *testing.T) {
	t.Parallel()
	const stream = `
		upstream u { hash $remote_addr consistent; server one.test:9001; server Two.test:9002 weight=2; server many.test:9003; server [0::1]:9004; }
		server { listen 8443; proxy_pass u; }`
	r := newRig(t)
	r.backend("a", "127.0.0.2:9001")
	r.backend("b", "127.0.0.3:9002")
	r.backend("c", "127.0.0.4:9003", "127.0.0.5:9003")
	r.backend("d", "[::1]:9004")
	hosts := r.Write("hosts", "127.0.0.2 one.test\n127.0.0.3 two.test\n127.0.0.4 many.test\n127.0.0.5 many.test\n")
	withHosts := []string{"unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, hosts}
	choices := func() (names []string) {
		for i := range 60 {
			names = append(names, nameIn(r.ask(fmt.Sprint("203.0.113.", i+1), edge4, "")))
		}
		return names
	}

	nginx := r.Edge.Serve(port, withHosts[0], slices.Concat(withHosts[1:], r.Edge.NginxCommand("stream {"+stream+"}"))...)
	theirs := choices()
	nginx.Stop()
	r.want(fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(theirs)))), "[a b c d]")

	r.Wrap = withHosts
	r.Run(testbed.Listener(port, "tcp", "u") + `[pool.u]
		backends = ["one.test:9001", { addr = "Two.test:9002", weight = 2 }, "many.test:9003", "[0::1]:9004"]
		balance = "hash-ip"
		source = "gateway"`)
	r.want(fmt.Sprint(choices()), fmt.Sprint(theirs))
}
