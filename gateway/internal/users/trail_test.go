package users

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/audit"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// wantTrail compares the entries about a user, or all for "", oldest first.
func (d testDir) wantTrail(name string, want ...string) {
	d.t.Helper()
	check(d.t, d.Flush())
	page, err := d.Audit(d.t.Context(), audit.Query{User: name, Limit: 1000})
	check(d.t, err)
	var got []string
	for _, e := range slices.Backward(page.Entries) {
		line := fmt.Sprint(e.Via, " ", e.Action, " ", e.Name)
		if e.Name == "" {
			line += fmt.Sprint(e.Count)
		}
		for _, c := range e.Changes {
			line += fmt.Sprintf(" %s:%s>%s", c.Field, c.From, c.To)
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) {
		d.t.Fatalf("the trail of %q is\n%s\nwant\n%s", name, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestTrailHasEachChangeOnceAndNoSecret(t *testing.T) {
	d := serve(t, Options{})
	d.add("ann", func(u *record.User) { u.Quota = record.LimitOf(1000) })
	d.move("ann", "worker", 100, 200)
	once := func() {
		ctx := WithReceipt(audit.WithVia(t.Context(), api.ViaPanel), &Receipt{Key: "k"})
		_, err := d.Patch(ctx, "ann", Patch{ResetQuota: true, Edit: func(u *record.User) error { u.Expires = 4102444800; return nil }})
		check(t, err)
	}
	once()
	once()
	d.edit("ann", func(*record.User) {})
	d.edit("ann", func(u *record.User) { u.Secret, u.RateUp = secretOf("new"), 1000 })
	_, err := d.Patch(t.Context(), "ann", Patch{ResetQuota: true})
	check(t, err)
	_, err = d.Create(t.Context(), user("ann"), "")
	wantKind(t, err, ErrExists, "exists")
	_, err = d.ImportEntries(t.Context(), []Entry{{User: user("cy")}}, ImportOptions{DryRun: true})
	check(t, err)
	_, err = d.ImportEntries(t.Context(), []Entry{{User: user("bob"), Used: 7}}, ImportOptions{})
	check(t, err)
	check(t, d.Delete(t.Context(), "bob", ""))

	d.wantTrail("",
		`api added ann data_quota_bytes:>1000`,
		`panel changed ann expiration_rfc3339:null>"2100-01-01T00:00:00Z" used_bytes:300>0`,
		`api changed ann secret:> rate_limit_up_bps:null>8000`,
		`api changed ann used_bytes:0>0`,
		`import added bob used_bytes:>7`,
		`api removed bob`)
	d.wantTrail("bob", `import added bob used_bytes:>7`, `api removed bob`)
}

func TestTrailFollowsFilesAcrossRestartsAndAdoption(t *testing.T) {
	file := writeFile(t, filepath.Join(t.TempDir(), "config.py"), "ann bob.")
	opts := Options{Path: storePath(t), Sources: listFiles(file)}
	serve(t, opts).close()
	serve(t, opts).close()
	writeFile(t, file, "ann=new cy.")
	d := serve(t, opts)
	check(t, d.Flush())
	_, err := d.Adopt(t.Context(), Adoption{})
	check(t, err)
	source := fmt.Sprintf(`source:%q>"store"`, file)
	d.wantTrail("", "file added ann", "file added bob", "file changed ann secret:>", "file removed bob", "file added cy",
		"adoption adopted ann "+source, "adoption adopted cy "+source)
}

func TestTrailSummarizesALargeChange(t *testing.T) {
	listed := manyUsers(fileBatch + audit.MaxSingle + 1) // two transactions
	d := serve(t, Options{Sources: files.Sources{Inline: listed}, now: clockAt(t, "2030-01-01 00:00:00").now})
	first := fmt.Sprint("file added ", len(listed))
	d.wantTrail("", first)

	var own []record.User
	for i := range audit.MaxSingle + 1 {
		own = append(own, user(fmt.Sprint("own", i)))
		own[i].Quota = record.LimitOf(int64(i))
	}
	_, err := d.Import(t.Context(), own, false, "")
	check(t, err)
	for i := range own {
		own[i].Quota = record.LimitOf(500)
	}
	_, err = d.Import(t.Context(), own, true, "")
	check(t, err)
	d.wantTrail("own77", "import added 101", "import changed 101 data_quota_bytes:>500")
	d.wantTrail(listed[0].Name, first)
	d.wantTrail(listed[999].Name, first)
	d.wantTrail("nobody")
}

func TestTrailIsBounded(t *testing.T) {
	clock := clockAt(t, "2030-01-01 00:00:00")
	d := open(t, Options{Offline: true, now: clock.now})
	write := func(fn func(*store.Tx)) {
		check(t, d.db.lockAndWrite(func(tx *store.Tx) error { fn(tx); return nil }))
	}
	d.add("a", nil)
	d.add("b", nil)
	write(func(tx *store.Tx) {
		tx.PutAudit(&store.AuditRow{ID: store.MaxAuditRows + 1, Time: clock.now().Unix() + 60, Via: "api", Action: "added", Name: "c", Changes: "[]"})
	})
	d.wantTrail("", "api added b", "api added c")
	write(func(tx *store.Tx) { tx.ExpireAudit(clock.now().Add(store.MaxAuditAge + time.Second)) })
	d.wantTrail("", "api added c")
}
