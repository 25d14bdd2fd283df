package events

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"mmgate/gateway/api"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// trail returns what `user log` has, oldest first, with the names of the settings that changed.
func trail(b *testbed.Bed, args ...string) string {
	b.T.Helper()
	var entries []api.AuditEntry
	lab.Check(b.T, json.Unmarshal([]byte(b.Cmd(append([]string{"user", "log", "--json"}, args...)...)), &entries))
	var lines []string
	for _, e := range slices.Backward(entries) {
		words := []string{e.Via, e.Action, e.Name}
		for _, c := range e.Changes {
			words = append(words, c.Field)
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return strings.Join(lines, "; ")
}

func wantTrail(b *testbed.Bed, want string, args ...string) {
	b.T.Helper()
	lab.EventuallyEqual(b.T, "the trail", want, func() string { return trail(b, args...) })
}

func TestTrailNamesTheWayOfEachChange(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Configure(testbed.Config{}.String())
	ours := b.Binary
	b.UseEarlier()
	b.Cmd("user", "add", "old") // the last release makes the store
	b.Binary = ours
	b.Configure(testbed.Config{}.String())
	b.Cmd("user", "set", "old", "--quota", "50GB")
	wantTrail(b, "command changed old data_quota_bytes")

	b.Run(testbed.Config{Users: testbed.Secrets("ann")}.String())
	wantTrail(b, "file added ann", "ann")
	b.AddUser("bob", "")
	b.Cmd("user", "set", "bob", "--note", "paid\n\x1b[2J")
	b.Call("POST", "/v1/users/bob/rotate-secret", fmt.Sprintf(`{"secret": %q}`, mt.Secret("new")))
	wantTrail(b, "api added bob; command changed bob note; api changed bob secret", "bob")

	text := b.Cmd("user", "log")
	lab.WantText(t, text, "quota none → 50.0 GB", `note "" → "paid\n\x1b[2J"`, "secret changed", "mmgate.toml")
	for _, hidden := range []string{"\x1b", mt.Secret("ann"), mt.Secret("bob"), mt.Secret("new")} {
		if strings.Contains(text+b.Call("GET", api.AuditPath, ""), hidden) {
			t.Errorf("the trail shows %q", hidden)
		}
	}

	first, _ := testbed.Get[api.Audit](b, api.AuditPath+"?limit=3")
	rest, _ := testbed.Get[api.Audit](b, fmt.Sprint(api.AuditPath, "?limit=3&before=", first.Next))
	if len(first.Entries) != 3 || len(rest.Entries) != 2 || rest.Next != 0 || rest.Entries[0].Name != "ann" {
		t.Errorf("the pages are %+v and %+v", first, rest)
	}
}

// twoEdges starts a fleet. Both configs get the tables.
func twoEdges(b *testbed.Bed, tables string) (one, two *testbed.Bed) {
	b.Edge.Redis(6379)
	config := func(name string, port int) string {
		return fmt.Sprintf("loops = 1\n%s[mtproto]\ndomain = %q\nmask = \"\"\npublic_host = %q\n[telegram.dc]\n%s[fleet]\nname = %q\nredis = \"redis://127.0.0.1:6379\"\n%s",
			testbed.Listener(port, "mtproto", "telegram"), mt.Domain, lab.Edge4, testbed.EveryDC(testbed.DCAddr), name, tables)
	}
	b.Run(config("one", 443))
	two = b.Another(b.Edge, config("two", 444))
	two.Start()
	b.WaitMetric(1, "mmgate_fleet_up")
	two.WaitMetric(1, "mmgate_fleet_up")
	return b, two
}

func TestTrailInAFleet(t *testing.T) {
	t.Parallel()
	one, two := twoEdges(testbed.New(t), "")
	one.Cmd("user", "add", "ann", "--expires", "30d")
	wantTrail(two, "fleet added ann expiration_rfc3339")
	two.Call("POST", "/v1/users/ann/reset-quota", "")
	wantTrail(one, "command added ann expiration_rfc3339; fleet changed ann used_bytes")
	one.Cmd("user", "set", "ann", "--renew", "30d")
	wantTrail(one, "command added ann expiration_rfc3339; fleet changed ann used_bytes; command changed ann expiration_rfc3339 used_bytes")
}
