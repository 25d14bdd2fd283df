package panel

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/api"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/operator"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

const ok = http.StatusOK

// customers returns a CSV of user_1 and so on. Every tenth has expired.
func customers(n int) string {
	text := "name,secret,data_quota_bytes,used_bytes,expiration_rfc3339,note\n"
	for i := 1; i <= n; i++ {
		name, days, quota := fmt.Sprint("user_", i), 1+i*37%90, []int{50e9, 20e9, 100e9}[i%3]
		if i%10 == 0 {
			days = -3
		}
		note := []string{"", "monthly plan", "", "family, 3 phones", "trial"}[i%5]
		text += fmt.Sprintf("%s,%s,%d,%d,%s,%q\n", name, mt.Secret(name), quota, quota/97*(i*29%100), time.Now().AddDate(0, 0, days).Format(time.RFC3339), note)
	}
	return text
}

func TestErrorsStandBesideTheirField(t *testing.T) {
	b, o := start(t)
	b.AddUser("alice", "")
	for _, c := range []struct{ field, typed, message string }{
		{"data_quota_bytes", "50", "no unit"}, {"expiration_rfc3339", "1405/10/11", "Solar Hijri"}, {"rate_limit_up_bps", "10M", "bits or bytes"},
		{"username", "alice", "alice"}, {"username", "", "empty"}, {"secret", mt.Secret("alice"), "belongs to"}, {"secret", "abc", "32"},
		{"note", strings.Repeat("n", 1025), "1024"}, {"user_ad_tag", "tag", "32 hex"}, {"domain", "a b", "host name"}, {"domain", "auto", "wildcard"},
	} {
		page := o.Get("/panel/add").Submit("username", "bob", "max_unique_ips", "3", c.field, c.typed)
		equal(t, "the marked fields for "+c.message, fmt.Sprint(page.Values("name", "aria-invalid", "true")), "["+c.field+"]")
		lab.WantText(t, page.Text(c.field+"-about"), c.message)
		_, kept := page.Form()
		equal(t, "what was typed", kept.Get(c.field)+kept.Get("max_unique_ips"), c.typed+"3")
	}
	equal(t, "the refused user", b.User("bob").Name, "")
}

func TestAnEditChangesOnlyWhatWasTyped(t *testing.T) {
	b, o := start(t)
	b.AddUser("alice", `"data_quota_bytes": 12345678901, "expiration_rfc3339": "2100-01-01T00:00:07Z", "max_tcp_conns": 9, "note": "\none\r\ntwo"`)
	form := o.Get("/panel/edit?name=alice")
	b.Call("PATCH", "/v1/users/alice", `{"extend_secs": 86400}`) // a bot renews meanwhile
	form.Submit("max_unique_ips", "2", "max_tcp_conns", "").Want(ok, "Saved", "addresses no limit → 2")
	u := b.User("alice")
	equal(t, "the user", fmt.Sprint(*u.Quota, u.Expires.Format(" 2006-01-02 05 "), *u.MaxAddrs, u.MaxConns, u.Note), "12345678901 2100-01-02 07 2 <nil>\none\r\ntwo")
	audit, _ := testbed.Get[api.Audit](b, api.AuditPath)
	equal(t, "what the change came through", audit.Entries[0].Via, api.ViaPanel)
	o.Get("/panel/changes?name=alice").Want(ok, "addresses no limit → 2", "panel")
}

func TestNamesAndNotesStayText(t *testing.T) {
	b, o := start(t)
	const markup = `</textarea><img src=x>`
	for _, name := range testbed.HostileNames {
		body, _ := json.Marshal(map[string]string{"username": name, "note": markup})
		b.Call("POST", "/v1/users", string(body))
	}
	list := o.Get("/panel/users")
	paths := append(list.Values("href", "class", "name"), "/panel/users", "/panel/changes", "/panel/edit?name=%3Cscript%3E", "/panel/users?search="+url.QueryEscape(markup))
	equal(t, "pages", len(paths), len(testbed.HostileNames)+4)
	for _, path := range paths {
		if html := o.Get(path).Want(ok, markup).HTML; strings.Contains(html, "<script>") || strings.Contains(html, "<img src=x") {
			t.Errorf("%s has a user's markup", path)
		}
	}
	o.Post("/panel/change", url.Values{"action": {"remove"}, "ticked": list.Values("value", "name", "ticked")}).Submit().Want(ok, "14 users removed", "No users yet")
}

func TestListingAgreesWithAWholeSort(t *testing.T) {
	b, o := start(t)
	b.Cmd("user", "import", b.Write("users.csv", customers(230)))
	for sort, query := range map[string]string{"": "", "-name": "reverse=true", "used": "sort=used", "-expires": "sort=expires&reverse=true"} {
		rows, _ := testbed.Get[[]api.UserRow](b, "/v1/selection?"+query)
		var got []string
		for next := []string{"/panel/users?sort=" + sort}; len(next) > 0; {
			page := o.Get(next[0]).Want(ok, "of 230")
			got, next = append(got, page.Values("value", "name", "ticked")...), page.Values("href", "rel", "next")
		}
		if !slices.EqualFunc(got, rows, func(name string, u api.UserRow) bool { return name == u.Name }) {
			t.Errorf("sorted by %q, the pages have %v", sort, got)
		}
	}
	page := o.Get("/panel/users?search=USER_2&filter=status%3Dexpired&page=9")
	equal(t, "the expired who match", fmt.Sprint(page.Values("value", "name", "ticked")), "[user_20 user_200 user_210 user_220 user_230]")
}

func TestChangesAskFirst(t *testing.T) {
	b, o := start(t)
	b.Cmd("user", "import", b.Write("users.csv", customers(30)))
	b.AddUser("forever", "")
	before := b.User("user_1")
	question := o.Post("/panel/change", url.Values{"action": {"renew"}, "ticked": {"user_1", "user_2", "forever"}}).Want(ok, "Renew 2 users?", "no expiry to extend")
	lab.WantText(t, question.Submit("length", "1m").Text("length-about"), "minutes or months")
	question.Submit("length", "10d").Want(ok, "2 users renewed")
	question.Submit("length", "10d").Want(ok) // sent twice
	equal(t, "the extension", b.User("user_1").Expires.Sub(*before.Expires), 10*api.Day)
	equal(t, "used", b.User("user_1").Used, 0)
	o.Post("/panel/change", url.Values{"action": {"remove"}, "confirmed": {"key"}}).Want(ok, "Tick the users first", "of 31")

	question = o.Post("/panel/change?filter=status%3Dexpired", url.Values{"action": {"remove"}, "everyone": {"on"}}).Want(ok, "Remove 3 users?")
	b.Call("PATCH", "/v1/users/user_3", `{"expiration_rfc3339": "2001-01-01T00:00:00Z"}`)
	question.Submit().Want(http.StatusConflict, "nothing was changed", "Remove 4 users?").Submit().Want(ok, "4 users removed")
	o.Get("/panel/users").Want(ok, "of 27")

	for _, action := range []string{"kick", "disable", "secret"} {
		conn := b.Connect(testbed.Direct, "forever")
		question = o.Get("/panel/change?name=forever&action=" + action)
		lab.Check(t, conn.Echo(100))
		question.Submit().Want(ok, "1 user ")
		testbed.WantCut(t, conn)
		if action == "disable" {
			b.WantRefused(testbed.Direct, "", "forever", "disabled")
			page := o.Get("/panel/user?name=forever").Want(ok, "Cannot connect: disabled")
			lab.WantText(t, page.Text("why"), "disabled · from")
			o.Get("/panel/change?name=forever&action=enable").Submit().Want(ok, "1 user enabled")
		}
	}
	equal(t, "the old secret serves", b.Serves(mt.Secret("forever")), false)
}

func TestImportShowsWhatWillChange(t *testing.T) {
	b, o := start(t)
	b.AddUser("alice", `"data_quota_bytes": 10000000000`)
	lab.WantText(t, o.Upload([]byte("name,quota\n"), nil).Want(http.StatusBadRequest).Text("file-about"), "lists no users")
	file := []byte("\ufeffname;quota;shoe\r\nalice;20GB;38\r\nbob;5GB;44\r\n")
	page := o.Upload(file, nil).Want(http.StatusBadRequest)
	lab.WantText(t, page.Text("file-about"), `"shoe" is not understood`)
	_, form := page.Form()
	form.Set("skip_column", "shoe\r\n")
	o.Upload(nil, form).Want(http.StatusConflict, "overwrite")
	form.Set("overwrite", "on")
	_, form = o.Upload(nil, form).Want(ok, "Quota: 10.0 GB → 20.0 GB", "bob New", "Quota: 5.00 GB").Form()
	equal(t, "bob after the preview", b.User("bob").Name, "")
	o.Upload(nil, form).Want(ok, "1 added, 1 updated")
	equal(t, "alice's quota", *b.User("alice").Quota, 20e9)
	o.Upload(nil, form).Want(http.StatusBadRequest, "choose it again")
	equal(t, "the export", o.Post("/panel/export", nil).HTML, b.Cmd("user", "export"))
}

func TestAUserFromAFileWithAPageOfTheirOwn(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	site := "[site]\nupstream = \"http://127.0.0.1:3000\"\n[tls]\ncerts = " + pki.NewCA(t).For(mt.Domain).TOML() + "\n[customer_page]\nurl = \"https://" + mt.Domain + "/my\"\n"
	config := testbed.Config{MTProto: `modes = ["tls", "web"]`, Tables: operator.Table + site, Users: testbed.Secrets("alice")}.String()
	b.Run(strings.Replace(config, `mask = "`+testbed.SiteAddr+`"`, "", 1))
	o, u := operator.New(t, b.Edge).LogIn("/panel/"), b.User("alice")
	page := o.Get("/panel/user?name=alice").Want(ok, "mmgate user adopt", "Their own page")
	equal(t, "what is copied", fmt.Sprint(page.Values("data-copy", "class", "primary")), fmt.Sprint([]string{u.Links.TLS[0], u.Page, u.Links.Web[0]}))
	o.Get("/panel/change?action=remove&name=alice").Want(ok, "Nothing to change", "listed in a file")
}

func TestAFleet(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	redis := b.Edge.Redis(6379)
	b.Run(testbed.Config{Tables: operator.Table + "[fleet]\nname = \"edge-1\"\nredis = \"redis://127.0.0.1:6379\""}.String())
	b.WaitMetric(1, "mmgate_fleet_up")
	o := operator.New(t, b.Edge).LogIn("/panel/")
	o.Header.Set("X-Refresh", "all")
	lab.Check(t, b.Visit(lab.Addr(b.EdgeIP, 443), b.AddUser("alice", "")))
	lab.Eventually(t, "the edge's row", func() bool { return strings.Contains(o.Get("/panel/?fleet").Want(ok).Text("edges"), "edge-1Up") })
	lab.Eventually(t, "the fleet's usage", func() bool { return strings.Contains(o.Get("/panel/usage.csv?by=day").HTML, "\nday,") })
	o.Get("/panel/usage").Want(ok, "Fleet", "alice")

	// The pages that an outage calls for need no Redis.
	redis.Kill()
	o.Header.Del("X-Refresh")
	o.Get("/panel/user?name=alice").Want(ok, "tg://proxy")
	o.Get("/panel/?fleet").Want(ok, "Redis")
	o.Get("/panel/change?action=disable&name=alice").Submit().Want(http.StatusConflict, "Nothing was changed", "Disable alice?")
}

func TestUsageAndBackends(t *testing.T) {
	b, o := start(t)
	o.Header.Set("X-Refresh", "all") // so that a page waits for its report
	o.Get("/panel/usage").Want(ok, "No traffic in this period")
	lab.WantText(t, o.Get("/panel/usage?period=soon").Want(http.StatusBadRequest).Text("period-about"), "2030-01")
	b.AddUser("=idle", "")
	lab.Check(t, b.Visit(lab.Addr(b.EdgeIP, 443), b.AddUser("alice", "")))
	b.WaitMetric(0, "mmgate_connections")
	lab.WantText(t, o.Get("/panel/usage?period=7d").Text("report"), "alice", "100.0%")
	equal(t, "the CSV", o.Get("/panel/usage.csv?by=user&period=7d").HTML, b.Cmd("stats", "--csv", "--period", "7d"))

	drain := "/panel/backend?pool=rekeyed&addr=127.0.0.1:8090"
	page := o.Get(drain).Want(ok, "No other backend").Submit()
	lab.WantText(t, page.Text("problems"), "Outage", "rekeyed")
	lab.WantText(t, page.Text("backends"), "8090 Drained")
	lab.WantText(t, o.Post(drain, url.Values{"resume": {""}}).Text("backends"), "8090 Up")
}
