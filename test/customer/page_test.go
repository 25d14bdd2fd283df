package customer

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/describe/units"
	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

func TestThePageShowsStateAndLinks(t *testing.T) {
	e := startEdge(t)
	e.AddUser("alice", `"note": "pays late", "data_quota_bytes": 5000000000, "expiration_rfc3339": "2100-01-31T00:00:00Z"`)
	alice := e.User("alice")
	if printed := e.Cmd("user", "link", "alice"); !strings.HasPrefix(alice.Page, baseURL+"/") || !strings.HasSuffix(printed, "\n"+alice.Page+"\n") {
		t.Fatalf("the API gives %q, and user link prints\n%s", alice.Page, printed)
	}
	page := e.get(alice.Page)
	for name, want := range map[string]string{"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "Content-Security-Policy": "default-src 'none'"} {
		if got := page.header.Get(name); !strings.HasPrefix(got, want) {
			t.Errorf("%s is %q", name, got)
		}
	}
	if !page.shows("5.00 GB") || !page.shows("Until 31 January 2100") || page.shows("pays late") || page.shows("<script") {
		t.Errorf("the page is\n%s", page.body)
	}
	if !e.get(alice.Page+"/?utm=1", "Accept-Language", "ru-RU,ru;q=0.9").shows("Активен") {
		t.Error("it is not in Russian for a browser that asks")
	}
	links := slices.Concat(alice.Links.TLS, alice.Links.Web)
	for _, step := range []struct {
		change, state string
		links         []string
	}{
		{`{"note": ""}`, "Active", links},
		{`{"data_quota_bytes": 0}`, "Quota spent", links},
		{`{"data_quota_bytes": null, "expiration_rfc3339": "2020-01-01T00:00:00Z"}`, "Expired", nil},
		{`{"enabled": false}`, "Disabled", nil},
	} {
		e.Call(http.MethodPatch, "/v1/users/alice", step.change)
		if page := e.get(alice.Page); !page.shows(">"+step.state+"<") || !slices.Equal(page.buttons(), step.links) {
			t.Errorf("after %s the page is\n%s", step.change, page.body)
		}
	}

	// A bot may send back the user that it has read.
	whole, err := json.Marshal(e.User("alice"))
	lab.Check(t, err)
	e.Call(http.MethodPatch, "/v1/users/alice", string(whole))
}

func TestTheSiteAnswersWrongAddressesAndLearnsNone(t *testing.T) {
	e := startEdge(t)
	e.AddUser("alice", "")
	e.AddUser("bob", "")
	revoked, removed := e.User("alice").Page, e.User("bob").Page
	e.Call(http.MethodPost, "/v1/users/alice/rotate-secret", "")
	e.Call(http.MethodDelete, "/v1/users/bob", "")
	current := e.User("alice").Page
	token := path.Base(current)
	if page := e.get(current); page.status != http.StatusOK {
		t.Fatalf("the new address gets %v", page)
	}

	want := e.get("https://" + pageHost + "/nothing?kept=asitis")
	for what, got := range map[string]answer{
		"revoked": e.get(revoked), "removed": e.get(removed), "cut short": e.get(current[:len(current)-1]), "with a full stop": e.get(current + "."),
		"in capitals": e.get(baseURL + "/" + strings.ToUpper(token)), "the bare URL": e.get(baseURL + "/"),
		"below it": e.get(current + "/favicon.ico"), "a POST": e.request(http.MethodPost, current),
		"in a query":         e.get("https://" + pageHost + "/count?from=%2faccount%2f" + token),
		"as a referrer":      e.get("https://"+pageHost+"/favicon.ico", "Referer", current, "Cookie", "last="+token),
		"a revoked referrer": e.get("https://"+pageHost+"/favicon.ico", "Referer", revoked),
	} {
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v, want the site's %v", what, got, want)
		}
	}
	if !want.shows("no such page") || !strings.Contains(e.siteLog(), "/nothing?kept=asitis") {
		t.Errorf("the site answered %v to\n%s", want, e.siteLog())
	}

	e.Stop()
	access, err := os.ReadFile(filepath.Join(e.Dir, "access.log"))
	lab.Check(t, err)
	logs := strings.ToLower(e.siteLog() + e.Log() + string(access))
	for _, address := range []string{current, revoked, removed} {
		if strings.Contains(logs, path.Base(address)[:16]) {
			t.Errorf("%s is in\n%s", address, logs)
		}
	}
}

func TestAReloadTurnsThePageOnMovesItAndTurnsItOff(t *testing.T) {
	t.Parallel()
	e := newEdge(testbed.New(t))
	e.configure("")
	e.Start()
	e.AddUser("alice", "")
	reload := func(table string) string {
		e.configure(table)
		e.Cmd("reload")
		return e.User("alice").Page
	}
	first := reload(pageTable(baseURL))
	if page := e.get(first); !page.shows("alice") {
		t.Errorf("once it is on: %v", page)
	}
	if second := reload(pageTable(baseURL + "2")); second == first || !e.get(second).shows("alice") || !e.get(first).shows("alice") {
		t.Errorf("after a move to %s, one of the addresses does not work", second)
	}
	if address := reload(""); address != "" || e.get(first).status != http.StatusNotFound {
		t.Errorf("once it is off, it is served or has the address %q", address)
	}
}

func TestAnyEdgeShowsTheFleetsUsageAndTheChosenEdges(t *testing.T) {
	t.Parallel()
	const hubIP = "10.8.0.1"
	hub := lab.NewHost(t)
	bridge := hub.Bridge("10.8.0.0/24")
	redis := hub.Redis(6379)
	fake.NewDC(t, hub.Listen(hubIP+":4430"))
	start := func(name, chosen string) *edge {
		host := lab.NewHost(t)
		e := newEdge(testbed.On(t, hub, host, bridge.Join(host).IP4))
		e.config.DCs = testbed.EveryDC(hubIP + ":4430")
		e.config.Tables += fmt.Sprintf("[fleet]\nname = %q\nredis = \"redis://%s:6379\"\n", name, hubIP)
		e.configure(pageTable(baseURL) + chosen)
		e.Start()
		e.WaitMetric(1, "mmgate_fleet_up")
		return e
	}
	berlin, tokyo, spare := start("berlin", ""), start("tokyo", `edges = ["*"]`), start("spare", `edges = ["tokyo", "berlin", "oslo"]`)
	berlin.AddUser("alice", "")
	address := berlin.User("alice").Page
	conn := berlin.Connect(testbed.Direct, "alice")
	lab.Check(t, conn.Echo(50_000))
	conn.Close()
	lab.Eventually(t, "another edge to show what berlin has carried", func() bool {
		used := berlin.User("alice").Used
		return used > 100_000 && spare.get(address).shows(units.Size(used)+" used")
	})

	lab.Eventually(t, "alice to reach tokyo", func() bool { return tokyo.User("alice").Name != "" })
	link := func(e *edge) string { return e.User("alice").Links.TLS[0] }
	web := berlin.User("alice").Links.Web[0] // the edges share a domain
	for e, want := range map[*edge][]string{
		berlin: {link(berlin), web}, spare: {link(tokyo), web, link(berlin)}, tokyo: {link(tokyo), web, link(berlin), link(spare)},
	} {
		lab.Eventually(t, fmt.Sprint(e.EdgeIP, " to show ", want), func() bool { return slices.Equal(e.get(address).buttons(), want) })
	}

	if links := spare.Call(http.MethodGet, "/v1/users/alice/links", ""); !strings.Contains(links, `names \"oslo\", which is not in the fleet`) {
		t.Errorf("there is no warning of an edge that does not exist: %s", links)
	}

	redis.Kill()
	time.Sleep(2 * time.Second) // for which the list of edges is cached
	spare.WaitMetric(0, "mmgate_fleet_up")
	if got := spare.get(address).buttons(); !slices.Contains(got, link(tokyo)) {
		t.Errorf("without Redis the links are %q", got)
	}
}
