package api

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

type credentials struct {
	User   user
	Secret string
}

func TestCreatedUsersLinksWork(t *testing.T) {
	b := startBot(t, "")
	a := b.must("POST", "/v1/users/", `{"username": "alice"}`)
	made := data[credentials](t, a)
	equal(t, "status", a.Status, 201)
	links := slices.Concat(made.User.Links.TLS, made.User.Links.Secure, made.User.Links.Classic)
	equal(t, "links", len(links), len(mt.Modes))
	for i, link := range links {
		parsed, err := url.Parse(link)
		lab.Check(t, err)
		query := parsed.Query()
		equal(t, "secret", query.Get("secret"), mt.Modes[i].LinkSecret(made.Secret))
		mt.Connect(t, b.Client.Dial(query.Get("server")+":"+query.Get("port")), mt.Options{Secret: made.Secret, Mode: mt.Modes[i]})
	}
	b.waitConns("alice", 3)
	equal(t, "addresses", fmt.Sprint(b.user("alice").Addrs), "["+lab.Client4+"]")
	if strings.Contains(b.Log(), made.Secret) {
		t.Error("the secret is in the log")
	}
}

func TestPatchChangesOnlyWhatItNamesAndNullClears(t *testing.T) {
	b := startBot(t, "")
	b.add("alice")
	settings := map[string]string{
		"max_tcp_conns": "8", "max_unique_ips": "3", "data_quota_bytes": "9007199254740993", "expiration_rfc3339": `"2100-01-02T03:04:05Z"`,
		"rate_limit_up_bps": "8000", "rate_limit_down_bps": "16000", "user_ad_tag": `"0123456789abcdef0123456789abcdef"`,
	}
	want := map[string]string{}
	patch := func(name, value string) {
		got := data[map[string]json.RawMessage](t, b.must("PATCH", "/v1/users/alice", fmt.Sprintf("{%q: %s}", name, value)))
		want[name] = value
		for other := range want {
			equal(t, other+" after a change of "+name, string(got[other]), want[other])
		}
	}
	for name, value := range settings {
		patch(name, value)
	}
	for name := range settings {
		patch(name, "null")
	}
	b.must("PATCH", "/v1/users/alice", `{"secret": null, "enabled": null}`)
	b.Connect(testbed.Direct, "alice")
}

func TestZeroMeansWhatItMeansToTelemt(t *testing.T) {
	b := startBot(t, "")
	b.add("alice", `"max_tcp_conns": 0, "max_unique_ips": 0, "rate_limit_down_bps": 0`)
	b.add("bob", `"data_quota_bytes": 0`)
	b.Connect(testbed.Direct, "alice")
	b.WantRefused(testbed.Direct, "", "bob", "quota")
}

func TestRenewalIsOneCallAndKeepsHistory(t *testing.T) {
	b := startBot(t, "")
	b.add("alice", `"data_quota_bytes": 1000000`)
	c := b.Connect(testbed.Direct, "alice")
	b.waitTotal("alice", testbed.WireBytes(c))
	b.must("PATCH", "/v1/users/alice", `{"expiration_rfc3339": "2001-01-01T00:00:00+03:00"}`)
	testbed.WantCut(t, c)

	before := time.Now().Truncate(time.Second)
	u := data[user](t, b.must("PATCH", "/v1/users/alice", `{"extend_secs": 86400, "reset_quota": true}`))
	expires, err := time.Parse(time.RFC3339, u.Expires)
	lab.Check(t, err)
	if from := expires.Add(-24 * time.Hour); from.Before(before) || from.After(time.Now()) {
		t.Errorf("an expired user was renewed from %v, want from now", from)
	}
	equal(t, "used", u.Used, 0)
	equal(t, "total", u.Total, testbed.WireBytes(c))
	u = data[user](t, b.must("PATCH", "/v1/users/alice", `{"extend_secs": 3600}`))
	equal(t, "the expiry after an early renewal", u.Expires, expires.Add(time.Hour).Format(time.RFC3339))
	b.Connect(testbed.Direct, "alice")
}

func TestBadRequestsAreExplainedAndChangeNothing(t *testing.T) {
	b := startBot(t, "")
	b.add("alice")
	revision := b.must("GET", "/v1/users", "").Revision
	for body, words := range map[string]string{
		``:                                    "username",
		`{"username": 5}`:                     "username",
		`{"username": "x"`:                    "not JSON",
		`{"username": "x"} {}`:                "not JSON",
		`["x"]`:                               "object",
		`null`:                                "object",
		"{\"username\": \"\xff\"}":            "UTF-8",
		strings.Repeat("[", 20_000):           "JSON",
		`{"username": "x", "secret": "12ab"}`: "secret",
		`{"username": "x", "secret": "` + strings.Repeat("0", 32) + `"}`: "all-zero",
		`{"username": "` + strings.Repeat("x", 257) + `"}`:               "256",
		`{"username": "x", "max_tcp_conns": -1}`:                         "max_tcp_conns",
		`{"username": "x", "data_quota_bytes": "50GB"}`:                  "data_quota_bytes",
		`{"username": "x", "data_quota_bytes": 1.5}`:                     "whole number",
		`{"username": "x", "expiration_rfc3339": "31/01/2030"}`:          "2030-01-31T",
		`{"username": "x", "user_ad_tag": "tag"}`:                        "32 hex digits",
		`{"username": "x", "quota_period": "weekly"}`:                    "monthly",
		`{"username": "x", "enabled": "yes"}`:                            "true or false",
	} {
		b.refused("POST", "/v1/users", body, 400, "bad_request", words)
	}
	b.refused("PATCH", "/v1/users/alice", `{"enabled": false, "max_unique_ips": "many"}`, 400, "bad_request", "max_unique_ips")
	b.refused("PATCH", "/v1/users/alice", `{"extend_secs": 99999999999999}`, 400, "bad_request", "100 years")
	b.refused("POST", "/v1/users", `{"username": "alice"}`, 409, "user_exists", "alice")
	b.refused("POST", "/v1/users", fmt.Sprintf(`{"username": "x", "secret": %q}`, mt.Secret("alice")), 409, "user_exists", "alice")
	b.refused("POST", "/v1/users", `{"username": "x"}`+strings.Repeat(" ", 64<<10), 413, "payload_too_large", "65536")
	b.refused("PUT", "/v1/users/alice", "", 405, "method_not_allowed", "GET, PATCH, DELETE")
	b.refused("GET", "/v2/users", "", 404, "not_found", "openapi")
	b.refused("POST", "/v1/backends/127.0.0.1:1/drain", "", 404, "not_found", "backend ls")
	b.refused("GET", "/v1/fleet", "", 404, "no_fleet", "fleet.redis")
	b.refused("POST", "/v1/import", "name,quota\ncarol,1GB\ndave,lots\n", 400, "bad_request", "3")
	for _, query := range []string{"from=yesterday", "by=colour", "limit=0", "from=2030-01-02&to=2030-01-01", "fleet=maybe"} {
		b.refused("GET", "/v1/usage?"+query, "", 400, "bad_request", "")
	}
	for _, route := range []string{"GET ", "PATCH ", "DELETE ", "POST /enable", "POST /rotate-secret", "POST /reset-quota", "GET /refusals", "GET /links"} {
		method, rest, _ := strings.Cut(route, " ")
		b.refused(method, "/v1/users/nobody"+rest, "", 404, "not_found", "nobody")
	}
	equal(t, "revision", b.must("GET", "/v1/users", "").Revision, revision)
}

func TestNewSecretWarnsOfAPoolThatIsNotRekeyed(t *testing.T) {
	b := startBot(t, "")
	for _, a := range []answer{
		b.must("POST", "/v1/users", `{"username": "alice"}`),
		b.must("POST", "/v1/users/alice/rotate-secret", ""),
		b.must("PATCH", "/v1/users/alice", fmt.Sprintf(`{"secret": %q}`, mt.Secret("alice"))),
	} {
		if len(a.Warnings) != 1 || !strings.Contains(a.Warnings[0], `pool "workers"`) {
			t.Errorf("warnings: %q", a.Warnings)
		}
	}
}

func TestIfMatchLetsOneOfManyChangesThrough(t *testing.T) {
	b := startBot(t, "")
	b.add("alice")
	b.header.Set("If-Match", `"`+b.must("GET", "/v1/users/alice", "").Revision+`"`)
	statuses := make([]int, 8)
	var bots sync.WaitGroup
	for i := range statuses {
		bots.Go(func() {
			statuses[i] = b.do("PATCH", "/v1/users/alice", fmt.Sprintf(`{"max_tcp_conns": %d}`, i+1)).Status
		})
	}
	bots.Wait()
	equal(t, "the limit", *b.user("alice").MaxConns, int64(slices.Index(statuses, 200)+1))
	slices.Sort(statuses)
	equal(t, "statuses", fmt.Sprint(statuses), "[200 409 409 409 409 409 409 409]")
	b.refused("DELETE", "/v1/users/alice", "", 409, "revision_conflict", "changed")
}

func TestHostileNamesStayTextInTheAPIAndTheLog(t *testing.T) {
	b := startBot(t, "")
	for _, name := range testbed.HostileNames {
		b.add(name, `"max_tcp_conns": 1`)
		b.Connect(testbed.Direct, name)
		b.WantRefused(testbed.Direct, "", name, "user_connections")
		equal(t, "name", b.user(name).Name, name)
	}
	var listed, billed []string
	for _, u := range get[[]user](b, "/v1/users") {
		listed = append(listed, u.Name)
	}
	for _, series := range b.families()["mtprotoproxy_user_octets"].GetMetric() {
		billed = append(billed, series.GetLabel()[0].GetValue())
	}
	if want := slices.Sorted(slices.Values(testbed.HostileNames)); !slices.Equal(listed, want) || !slices.Equal(billed, want) {
		t.Errorf("listed %q\nbilled %q\nwant   %q", listed, billed, want)
	}
	for _, name := range testbed.HostileNames {
		b.must("DELETE", userPath(name), "")
	}
	lab.EventuallyEqual(t, "removals in the log", len(testbed.HostileNames), func() int { return strings.Count(b.Log(), "user removed") })
	if log := b.Log(); strings.ContainsAny(log, "\x1b\a\u009b\u202e") || strings.Contains(log, "\nlines") {
		t.Errorf("a name steers the log:\n%q", log)
	}
}
