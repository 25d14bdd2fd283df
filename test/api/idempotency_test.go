package api

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/testbed"
)

const (
	farExpiry = `"expiration_rfc3339": "2100-01-01T00:00:00Z"`
	renewal   = `{"extend_secs": 86400, "reset_quota": true}`
)

func (b *bot) withKey(key string) *bot {
	keyed := *b
	keyed.header = b.header.Clone()
	keyed.header.Set("Idempotency-Key", key)
	return &keyed
}

func replayed(a answer) bool { return a.header.Get("Idempotent-Replayed") == "true" }

func TestRetriedRenewalRenewsOnce(t *testing.T) {
	b := startBot(t, "")
	b.add("alice", farExpiry)
	payment := b.withKey("payment-1")
	answers := make([]answer, 8)
	var retries sync.WaitGroup
	for i := range answers {
		retries.Go(func() { answers[i] = payment.do("PATCH", "/v1/users/alice", renewal) })
	}
	retries.Wait()
	var applied int
	for _, a := range answers {
		equal(t, "the expiry in an answer", data[user](t, a).Expires, "2100-01-02T00:00:00Z")
		if !replayed(a) {
			applied++
		}
	}
	equal(t, "answers that are not marked as replayed", applied, 1)

	c := b.Connect(testbed.Direct, "alice")
	b.waitTotal("alice", testbed.WireBytes(c))
	retry := func(when string) user {
		u := data[user](t, payment.must("PATCH", "/v1/users/alice", renewal))
		equal(t, "the expiry "+when, u.Expires, "2100-01-02T00:00:00Z")
		return u
	}
	equal(t, "used bytes after a retry", retry("after some traffic").Used, testbed.WireBytes(c))
	b.Cmd("upgrade")
	retry("after an upgrade")
	b.Kill()
	b.Start()
	retry("after a kill")

	b.withKey("payment-2").must("PATCH", "/v1/users/alice", renewal)
	equal(t, "the expiry after the next payment", b.user("alice").Expires, "2100-01-03T00:00:00Z")
}

func TestEveryChangeOfUsersCanBeRetried(t *testing.T) {
	b := startBot(t, "")
	b.add("alice", farExpiry)
	for i, request := range [][3]string{
		{"POST", "/v1/users", `{"username": "bob"}`},
		{"POST", "/v1/users/bob/rotate-secret", ""},
		{"POST", "/v1/users/bob/disable", ""},
		{"POST", "/v1/users/bob/enable", ""},
		{"POST", "/v1/users/bob/reset-quota", ""},
		{"DELETE", "/v1/users/bob", ""},
		{"POST", "/v1/import", "name\ncarol\n"},
		{"PATCH", "/v1/selection?search=alice", renewal},
		{"DELETE", "/v1/selection?search=carol", ""},
	} {
		keyed := b.withKey(fmt.Sprint("key-", i))
		keyed.header.Set("If-Match", b.must("GET", "/v1/users", "").Revision) // stale by the time of the retry
		first, second := keyed.must(request[0], request[1], request[2]), keyed.must(request[0], request[1], request[2])
		if replayed(first) || !replayed(second) || first.Status != second.Status || first.Revision != second.Revision || string(first.Data) != string(second.Data) {
			t.Errorf("%s %s:\nfirst %d %v %s\nthen  %d %v %s", request[0], request[1], first.Status, first.header, first.body, second.Status, second.header, second.body)
		}
	}
	equal(t, "removals in the log", strings.Count(b.Log(), "user removed") <= 1, true)
}

func TestKeyBelongsToOneRequest(t *testing.T) {
	b := startBot(t, "")
	keyed := b.withKey("payment-1")
	keyed.refused("PATCH", "/v1/users/alice", renewal, 404, "not_found", "alice") // a refusal does not use the key up
	b.add("alice", farExpiry)
	b.add("bob", farExpiry)
	keyed.must("PATCH", "/v1/users/alice", renewal)
	b.withKey(`"payment-1"`).must("PATCH", "/v1/users/alice", renewal)
	equal(t, "the expiry", b.User("alice").Expires.Format(time.DateOnly), "2100-01-02")

	revision := b.must("GET", "/v1/users", "").Revision
	keyed.refused("PATCH", "/v1/users/bob", renewal, 422, "idempotency_key_reused", "another request")
	keyed.refused("PATCH", "/v1/users/alice", `{"extend_secs": 60}`, 422, "idempotency_key_reused", "another request")
	keyed.refused("DELETE", "/v1/users/alice", "", 422, "idempotency_key_reused", "another request")
	for _, bad := range []string{"", strings.Repeat("k", 256)} {
		b.withKey(bad).refused("PATCH", "/v1/users/alice", renewal, 400, "bad_request", "Idempotency-Key")
	}
	equal(t, "revision", keyed.must("GET", "/v1/users", "").Revision, revision)
}
