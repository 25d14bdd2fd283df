package panel

import (
	"crypto/tls"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/operator"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

const loginPath = "/panel/login"

func oneTimeAddress(b *testbed.Bed) string {
	return regexp.MustCompile(`http\S+`).FindString(b.Cmd("panel"))
}

func TestNothingWithoutASession(t *testing.T) {
	b, in := start(t)
	b.AddUser("alice", "")
	out := operator.New(t, b.Edge)
	for _, path := range []string{"", "users", "user?name=alice", "edit?name=alice", "usage", "usage.csv?by=user", "changes", "import", "nowhere"} {
		equal(t, "GET "+path, out.Get("/panel/"+path).Request.URL.Path, loginPath)
	}
	remove := url.Values{"action": {"remove"}, "ticked": {"alice"}, "confirmed": {"key"}}
	for _, path := range []string{"change", "add", "edit?name=alice", "export", "import", "backend"} {
		equal(t, "POST "+path, out.Post("/panel/"+path, remove).Request.URL.Path, loginPath)
	}
	in.Get("/v1/users").Want(http.StatusUnauthorized) // a session is no token
	in.Get("/panel/change?action=remove&name=alice&confirmed=key").Want(http.StatusOK, "Remove alice?")
	in.Header.Set("Sec-Fetch-Site", "same-site") // as from another port of localhost
	in.Post("/panel/change", remove).Want(http.StatusForbidden)
	equal(t, "the user", b.User("alice").Name, "alice")

	out.Header.Set("Host", "rebound.example.org:9091")
	out.Post(loginPath, url.Values{"token": {operator.Token}}).Want(http.StatusMisdirectedRequest, "localhost")
}

func TestLoginAndItsEnd(t *testing.T) {
	b, first := start(t)
	page := first.Get("/")
	equal(t, "Cache-Control", page.Header.Get("Cache-Control"), "no-store")
	lab.WantText(t, page.Header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")

	o := operator.New(t, b.Edge)
	page = o.Get("/panel/users?filter=online%3Dtrue").Submit("token", operator.Token).Want(http.StatusOK, "Nobody matches")
	cookie := page.Request.Response.Cookies()[0]
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteStrictMode || cookie.Path != "/panel/" {
		t.Errorf("the cookie is %v", cookie)
	}
	o.Post("/panel/logout", nil)
	o.Header.Set("Cookie", cookie.Name+"="+cookie.Value)
	equal(t, "after logging out", o.Get("/panel/").Request.URL.Path, loginPath)
	o.Header.Del("Cookie")
	for _, next := range []string{"//example.org", `/panel/../\example.org`, "https://example.org/panel/"} {
		equal(t, "after a login for "+next, o.Post(loginPath, url.Values{"token": {operator.Token}, "next": {next}}).Request.URL.String(), operator.Base+"/panel/")
	}

	b.Cmd("reload")
	equal(t, "after a reload", first.Get("/panel/").Request.URL.Path, "/panel/")
	b.Configure(testbed.EveryPathConfig(strings.Replace(operator.Table, "0123", "new!", 1)))
	b.Cmd("reload")
	equal(t, "after a new token", first.Get("/panel/").Request.URL.Path, loginPath)
}

func TestWrongTokensWaitAndAOneTimeAddressDoesNot(t *testing.T) {
	b, _ := start(t)
	lab.WantText(t, b.Cmd("panel"), "ssh -N -L 9091:127.0.0.1:9091 ")
	path, code, _ := strings.Cut(strings.TrimPrefix(oneTimeAddress(b), operator.Base), "#")
	o := operator.New(t, b.Edge)
	o.Get(path).Want(http.StatusOK) // as a link preview does
	lab.WantText(t, o.Post(loginPath, url.Values{"token": {""}}).Want(http.StatusForbidden).Text("token-about"), "not the token")
	lab.Eventually(t, "wrong tries to be slowed", func() bool {
		return o.Post(loginPath, url.Values{"token": {"wrong"}}).StatusCode == http.StatusTooManyRequests
	})
	o.Post(loginPath, url.Values{"code": {code}}).Want(http.StatusOK, "Overview")
	operator.New(t, b.Edge).Post(loginPath, url.Values{"code": {code}}).Want(http.StatusForbidden, "has been used")
	b.WaitLog("one-time address")
	equal(t, "a secret is in the log", strings.Contains(b.Log(), code) || strings.Contains(b.Log(), operator.Token), false)
}

func TestOffLoopbackThePanelNeedsTLS(t *testing.T) {
	t.Parallel()
	b, ca := testbed.New(t).WithTelegram(), pki.NewCA(t)
	open := strings.Replace(operator.Table, "127.0.0.1", "", 1)
	b.Run(testbed.Config{}.String())
	lab.WantText(t, b.Try("panel").Stderr, "[admin]")

	b.Configure(testbed.Config{Tables: open}.String())
	b.Cmd("reload")
	lab.WantText(t, b.Try("panel").Stderr, "tls = true")
	o := operator.New(t, b.Client)
	o.Base = "http://" + lab.Addr(b.EdgeIP, 9091)
	o.Get(loginPath).Want(http.StatusUnauthorized, "admin.token")
	o.Header.Set("Authorization", operator.Token)
	o.Get("/v1/users").Want(http.StatusOK)

	b.Configure(testbed.Config{Tables: open + "tls = true"}.String())
	lab.WantText(t, b.Try("reload").Stderr, "admin.tls", "needs a certificate")
	b.Configure(testbed.Config{Tables: open + "tls = true\n[tls]\ncerts = " + ca.For("panel.example.org").TOML()}.String())
	b.Cmd("reload")
	lab.WantText(t, oneTimeAddress(b), "https://panel.example.org:9091/panel/login#")
	o.Base = strings.Replace(o.Base, "http", "https", 1)
	o.Client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: ca.Pool, ServerName: "panel.example.org"}
	o.Get("/v1/users").Want(http.StatusOK)
	page := o.Get("/").Submit("token", operator.Token).Want(http.StatusOK, "Overview")
	equal(t, "the cookie is Secure", page.Request.Response.Cookies()[0].Secure, true)
}

func TestThePublicSiteCannotLeadToThePanel(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	for key, config := range map[string]testbed.Config{
		"mtproto.mask":  {MTProto: `mask = "localhost:9091"`, Tables: operator.Table},
		"site.upstream": {Tables: operator.Table + "[site]\nupstream = \"http://127.0.0.1:9091\""},
	} {
		b.Configure(config.String())
		lab.WantText(t, b.Try("check").Output(), key+": is admin.listen")
	}
}
