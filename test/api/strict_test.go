package api

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestNoRouteIgnoresAFieldOrAParameter(t *testing.T) {
	b := startBot(t, "")
	b.add("alice")
	revision := b.must("GET", "/v1/users", "").Revision
	spec.Lock()
	paths := loadSpec(t).Paths.Map()
	spec.Unlock()
	for path, item := range paths {
		path = strings.NewReplacer("{name}", "alice", "{backend}", "127.0.0.1:8080").Replace(path)
		for method := range item.Operations() {
			b.refused(method, path+"?colour=red", "", 400, "bad_request", `"colour"`)
			switch path {
			case "/v1/import": // its body is a file
			case "/v1/selection":
				b.refused(method, path+"?status=ok", `{"quota": 5}`, 400, "bad_request", `"quota"`)
			default:
				b.refused(method, path, `{"quota": 5}`, 400, "bad_request", `"quota"`)
			}
		}
	}
	for body, words := range map[string]string{
		`"quota": 5`:            `"quota"`,
		`"extend_secs": 86400`:  "expiration_rfc3339",
		`"Data_Quota_Bytes": 5`: "data_quota_bytes",
		`"status": "disabled"`:  "set enabled",
		`"used_bytes": 5`:       "read-only",
		`"data_quota_bytes": 5, "data_quota_bytes": null`: "twice",
		`"expiration_rfc3339": "1405-10-11T00:00:00Z"`:    "Solar Hijri",
		`"expiration_rfc3339": "0001-01-01T00:00:00Z"`:    "not plausible",
	} {
		b.refused("POST", "/v1/users", `{"username": "bob", `+body+`}`, 400, "bad_request", words)
	}
	b.refused("PATCH", "/v1/users/alice", `{"username": "bob"}`, 400, "bad_request", "cannot be changed")
	b.refused("GET", "/v1/usage?user=alice&user=bob", "", 400, "bad_request", "twice")
	b.refused("GET", "/v1/usage?user=alice;limit=1", "", 400, "bad_request", "malformed")
	equal(t, "revision", b.must("GET", "/v1/users", "").Revision, revision)

	for _, nothing := range []string{"", "{}", "null\n"} {
		b.Call("POST", "/v1/users/alice/enable", nothing)
	}
}

func TestUserThatWasReadCanBeSentBack(t *testing.T) {
	b := startBot(t, "")
	b.add("alice", `"max_tcp_conns": 9, "expiration_rfc3339": "9999-12-31T23:59:59Z", "note": "paid in cash"`)
	read := b.must("GET", "/v1/users/alice", "")
	equal(t, "revision", b.must("PATCH", "/v1/users/alice", string(read.Data)).Revision, read.Revision)

	a := b.must("PATCH", "/v1/users/alice", `{"username": "alice", "total_octets": 0, "max_tcp_conns": 3}`)
	equal(t, "the limit", *data[user](t, a).MaxConns, 3)
	equal(t, "warnings", fmt.Sprint(a.Warnings), "[these fields are read-only, and were ignored: total_octets]")
}

func TestLimitOfZeroKeepsAUserOutAfterAnyRoundTrip(t *testing.T) {
	b := startBot(t, "")
	for _, limit := range []string{"max_tcp_conns", "max_unique_ips"} {
		secret := mt.Secret(limit)
		importAnew := func() string {
			b.do("DELETE", "/v1/users/alice", "")
			b.must("POST", "/v1/import", fmt.Sprintf("name,secret,%s\nalice,%s,0\n", limit, secret))
			return string(b.must("GET", "/v1/users/alice", "").Data)
		}
		b.must("PATCH", "/v1/users/alice", importAnew())
		equal(t, "served after PATCH of what GET gave", b.Serves(secret), false)

		read := importAnew()
		b.must("DELETE", "/v1/users/alice", "")
		b.must("POST", "/v1/users", fmt.Sprintf(`{"secret": %q, %s`, secret, read[1:]))
		equal(t, "served after POST of what GET gave", b.Serves(secret), false)

		importAnew()
		equal(t, "status", b.user("alice").Status, "disabled")
		b.must("POST", "/v1/users/alice/enable", "")
		equal(t, "served once enabled", b.Serves(secret), true)
	}
}

func TestNoteIsKeptAsItWasGiven(t *testing.T) {
	b := startBot(t, "")
	text := strings.Join(testbed.HostileNames, " ")
	quoted, err := json.Marshal(text)
	lab.Check(t, err)
	b.add("alice", `"note": `+string(quoted))
	b.must("PATCH", "/v1/users/alice", `{"max_tcp_conns": 5}`)
	b.refused("PATCH", "/v1/users/alice", `{"note": "`+strings.Repeat("x", 1025)+`"}`, 400, "bad_request", "1024")
	b.Kill()
	b.Start()
	equal(t, "note", b.User("alice").Note, text)
	b.must("PATCH", "/v1/users/alice", `{"note": null}`)
	equal(t, "note", b.User("alice").Note, "")
}
