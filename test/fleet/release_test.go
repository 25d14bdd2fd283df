package fleet

import (
	"net/http"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
)

func TestAnEdgeOfAnEarlierReleaseWorksBesideOurs(t *testing.T) {
	w := newRig(t)
	w.hub.Redis(6379)
	w.edges = w.edges[:2]
	ours, earlier := w.edges[0], w.edges[1]
	ours.configure(oneRedis).Start()
	earlier.configure(oneRedis).UseEarlier()
	earlier.Start()
	w.awaitRedis()

	const note, domain = "paid in cash", "ann.example.org"
	ours.AddUser("ann", `"note": "`+note+`", "domain": "`+domain+`"`)
	earlier.AddUser("bob", "")
	for _, name := range []string{"ann", "bob"} {
		w.useAll(name)
		w.checkBill(name)
	}
	earlier.Call(http.MethodPatch, "/v1/users/ann", `{"max_tcp_conns": 7}`)
	lab.Eventually(t, "the change", func() bool {
		return strings.Contains(ours.Call(http.MethodGet, "/v1/users/ann", ""), `"max_tcp_conns":7`)
	})
	lab.WantText(t, ours.Call(http.MethodGet, "/v1/users/ann", ""), note, domain)
	ours.Cmd("user", "rm", "bob")
	lab.EventuallyEqual(t, "the removed user", "", func() string { return earlier.User("bob").Name })

	// With Redis emptied, the earlier edge alone has the note and the domain to put back.
	ours.Stop()
	w.cli(hubIP, 6379, "FLUSHALL")
	earlier.WaitLog("Redis has lost rows")
	fresh := w.newEdge("fresh")
	fresh.configure(oneRedis).Start()
	fresh.awaitUser("ann")
	lab.WantText(t, fresh.Call(http.MethodGet, "/v1/users/ann", ""), note, domain)

	earlier.Stop()
	earlier.Binary = lab.Binary(t)
	earlier.configure(oneRedis).Start()
	lab.WantText(t, earlier.Call(http.MethodGet, "/v1/users/ann", ""), note, domain)
	ours.Start()
	w.useAll("ann")
	w.checkBill("ann")
}
