package fleet

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// These rows are format v1. Edges of other releases write and read them, so they never change.
const (
	userV1 = `7 user {"name":"Аня","secret":"000102030405060708090a0b0c0d0e0f","disabled":true,"period":2,"expires":2000000000,` +
		`"max_conns":0,"max_addrs":2,"quota":50000000000,"rate_up":1,"rate_down":2,"ad_tag":"ff0102030405060708090a0b0c0d0e0f"}`
	totalsV1 = `9 totals {"name":"Аня","slot":"0123456789abcdef","tag":9223372036854775807,"up":1,"down":2,"conns":3,"since":4,"used":5}`
)

func TestFormatV1(t *testing.T) {
	var c store.Changes
	check(t, decodeRow(userV1, &c))
	check(t, decodeRow(totalsV1, &c))
	if u := c.Users[0]; u.Extra != "" || u.MaxConns != record.LimitOf(0) || u.Period != record.Monthly || u.Secret[15] != 15 {
		t.Errorf("read %+v", u)
	}
	if field, value := encodeUser(&c.Users[0]); field != "u Аня" || value != userV1 {
		t.Errorf("wrote %s: %s", field, value)
	}
	if field, value := encodeTotals(&c.Totals[0]); field != "t 0123456789abcdef Аня" || value != totalsV1 {
		t.Errorf("wrote %s: %s", field, value)
	}
	usage := store.Usage{Day: 5, Name: "a\"\n", Worker: "w", Slot: "s", Traffic: store.Traffic{Up: 1, Down: 2, Connects: 3}}
	field, value := encodeUsage(&usage)
	if back, ok := decodeUsage(5, field, value); field != `["a\"\n","w","s"]` || value != "6 1 2 3" || !ok || back != usage {
		t.Errorf("wrote %s: %s", field, value)
	}
}

func TestALaterReleasesSettingsSurviveAnEditHere(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	for i, row := range [][2]string{
		{"p gold", `1 plan {"name":"gold"}`},
		{"u bad", `1 user {"name":"bad","secret":"00","period":77}`},
		{"u Аня", strings.Replace(userV1, "{", `{"plan":{"name":"gold"},`, 1)},
	} {
		check(t, s.HSet(t.Context(), "{test:v1}:rows", row[0], row[1], "#seq", i+1).Err())
		check(t, s.ZAdd(t.Context(), "{test:v1}:log", redis.Z{Score: float64(i + 1), Member: row[0]}).Err())
	}
	a := s.edge("a")
	a.stop()
	a = lone(t, a.path).join(s.url(), "a")
	_, err := a.Patch(t.Context(), "Аня", users.Patch{Edit: func(u *record.User) error { u.RateUp = 99; return nil }})
	check(t, err)
	if row := s.HGet(t.Context(), "{test:v1}:rows", "u Аня").Val(); a.Len() != 1 || !strings.Contains(row, `"rate_up":99`) || !strings.Contains(row, `"plan":{"name":"gold"}`) {
		t.Errorf("%d users; the row is %s", a.Len(), row)
	}
}

func FuzzDecodeRow(f *testing.F) {
	f.Add(userV1)
	f.Add(totalsV1)
	f.Add(`1 user {"name":"a","secret":"000102030405060708090a0b0c0d0e0f","x":[1]}`)
	f.Fuzz(func(t *testing.T, value string) {
		var c, again store.Changes
		if decodeRow(value, &c) != nil || len(c.Users) == 0 {
			return
		}
		_, value = encodeUser(&c.Users[0])
		if err := decodeRow(value, &again); err != nil || again.Users[0] != c.Users[0] {
			t.Errorf("%s does not read back: %v", value, err)
		}
	})
}

func TestURLs(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "ca.pem")
	for _, c := range []struct{ url, ca, want string }{
		{"redis://me:hunter2@127.0.0.1:1/3", "", "redis://127.0.0.1:1/3"},
		{"rediss+cluster://:hunter2@127.0.0.1:1?addr=127.0.0.1:2&tls_server_name=r", "", "rediss+cluster://127.0.0.1:1"},
		{"redis+sentinel://127.0.0.1:1?master_name=m&password=hunter2", "", "redis+sentinel://127.0.0.1:1"},
		{"redis+sentinel://127.0.0.1:1?password=hunter2", "", "add ?master_name=NAME"},
		{"redis+ring://:hunter2@127.0.0.1:1", "", "must start with"},
		{"redis://:hunter2%@127.0.0.1:1", "", "percent-encode"},
		{"redis://:hunter2@127.0.0.1:1?pasword=hunter2", "", "unexpected option: pasword"},
		{"rediss://127.0.0.1:1?skip_verify=true", "", "set fleet.ca_file"},
		{"redis://127.0.0.1:1", missing, "need TLS"},
		{"rediss://127.0.0.1:1", missing, "no such file"},
		{"rediss://127.0.0.1:1", "format_test.go", "no PEM certificate"},
		{"rediss://127.0.0.1:1", "/dev/zero", "larger than 4 MiB"},
	} {
		client, got, err := newClient(c.url, c.ca)
		if err != nil {
			got = err.Error()
		} else {
			client.Close()
		}
		if !strings.Contains(got, c.want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %q, want %q", c.url, got, c.want)
		}
	}
}
