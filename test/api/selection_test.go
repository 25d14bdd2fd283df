package api

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/testbed"
)

func expiresIn(d time.Duration) string {
	return fmt.Sprintf(`"expiration_rfc3339": %q`, time.Now().Add(d).Format(time.RFC3339))
}

// withCustomers has a user in each state. bob is online and has used most of his quota.
func withCustomers(t *testing.T) *bot {
	b := startBot(t, "[users.secrets]\n"+testbed.Secrets("filed"))
	b.add("alice", expiresIn(48*time.Hour), `"note": "Звонить вечером"`)
	b.add("bob", expiresIn(24*time.Hour), `"data_quota_bytes": 100000`)
	b.add("carol", expiresIn(-time.Hour))
	b.add("dave", `"enabled": false`)
	b.add("erin", `"data_quota_bytes": 0`, expiresIn(1000*time.Hour))
	c := b.Connect(testbed.Direct, "bob")
	if err := c.Download(80_000); err != nil {
		t.Fatal(err)
	}
	b.waitTotal("bob", testbed.WireBytes(c))
	return b
}

func (b *bot) names(path string) string {
	b.t.Helper()
	var names []string
	for _, u := range get[[]user](b, path) {
		names = append(names, u.Name)
	}
	return strings.Join(names, " ")
}

func TestListsAreFilteredSortedAndPaged(t *testing.T) {
	b := withCustomers(t)
	for query, want := range map[string]string{
		"":                                      "alice bob carol dave erin filed",
		"status=ok":                             "alice bob filed",
		"status=expired,quota&status=disabled":  "carol dave erin",
		"expires_within_secs=100000":            "bob",
		"expires_within_secs=200000":            "alice bob",
		"used_over_bytes=80000":                 "bob",
		"used_over_bytes=100000":                "",
		"used_over_percent=80":                  "bob",
		"used_over_percent=99.5":                "",
		"online=true":                           "bob",
		"search=AL":                             "alice",
		"search=%D0%B7%D0%B2%D0%BE%D0%BD":       "alice",
		"status=ok&search=e":                    "alice filed",
		"sort=expires":                          "carol bob alice erin dave filed",
		"sort=used&limit=2":                     "bob alice",
		"sort=connections&reverse=true&limit=2": "filed erin",
		"limit=2&offset=2":                      "carol dave",
		"offset=99":                             "",
	} {
		equal(t, "/v1/users?"+query, b.names("/v1/users?"+query), want)
		equal(t, "/v1/selection?"+query, b.names("/v1/selection?"+query), want)
	}
	equal(t, "the total of a page", strings.Contains(b.must("GET", "/v1/users?status=ok&limit=1", "").body, `"total":3,`), true)
	for _, query := range strings.Fields("status=active status= search= online=false sort=age limit=0 offset=-1 used_over_percent=NaN used_over_bytes=1GB expires_within_secs=0") {
		name, _, _ := strings.Cut(query, "=")
		b.refused("GET", "/v1/users?"+query, "", 400, "bad_request", name)
	}
}

func TestSelectionIsChangedOrRemovedInOneCall(t *testing.T) {
	b := withCustomers(t)
	counts := func(method, query, body string) string {
		return strings.TrimSpace(string(b.must(method, "/v1/selection?"+query, body).Data))
	}
	revision, expires := b.must("GET", "/v1/users", "").Revision, *b.User("alice").Expires
	for _, query := range []string{"", "dry_run=false", "all=false", "all=true&status=ok"} {
		b.refused("DELETE", "/v1/selection?"+query, "", 400, "bad_request", "all=true")
	}
	b.refused("DELETE", "/v1/selection?status=ok&limit=1", "", 400, "bad_request", "limit")
	b.refused("DELETE", "/v1/users/?status=ok", "", 405, "method_not_allowed", "")
	b.refused("PATCH", "/v1/selection?search=alice", `{"secret": null}`, 400, "bad_request", "one user")
	equal(t, "a dry run", counts("PATCH", "all=true&dry_run=true", `{"extend_secs": 60}`),
		`{"count":4,"skipped_file_owned":1,"skipped_never_expire":1,"dry_run":true}`)
	equal(t, "revision", b.must("GET", "/v1/users", "").Revision, revision)

	equal(t, "an extension", counts("PATCH", "all=true", `{"extend_secs": 60}`), `{"count":4,"skipped_file_owned":1,"skipped_never_expire":1,"dry_run":false}`)
	equal(t, "alice's gain", b.User("alice").Expires.Sub(expires), time.Minute)
	equal(t, "dave's expiry", b.user("dave").Expires, "")

	equal(t, "a reset", counts("PATCH", "status=ok&search=e", `{"reset_quota": true}`), `{"count":2,"skipped_file_owned":0,"skipped_never_expire":0,"dry_run":false}`)
	equal(t, "bob, who was not selected, has used his quota", b.user("bob").Used > 0, true)
	counts("PATCH", "used_over_percent=50", `{"reset_quota": true}`)
	equal(t, "bob's used bytes", b.user("bob").Used, 0)

	c := b.Connect(testbed.Direct, "alice")
	counts("DELETE", "status=ok", "")
	testbed.WantCut(t, c)
	equal(t, "who is left", b.names("/v1/users"), "dave erin filed")
}
