package web

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
	"mmgate/test/internal/webapp"
)

// siteLog is the operator's server. It keeps all of each request, and answers with it.
type siteLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *siteLog) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a cut body shows in the answer
	line := fmt.Sprintf("%s: %s %s %v %x\n", siteText, r.Method, r.RequestURI, r.Header, body)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.WriteString(line)
	_, _ = io.WriteString(w, line)
}

func (l *siteLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func capabilityOf(page string) string { return page[strings.Index(page, "=")+1:] }

// misuses sends a credential everywhere but where it belongs.
func misuses(c *webapp.Client, word string) (answers []webapp.Answer) {
	const root = "https://" + mt.Domain
	address := root + "/?bridge=" + word
	for _, request := range [][]string{
		{"GET", root + "/other?bridge=" + word},
		{"GET", address + "&utm=1"},
		{"HEAD", address},
		{"POST", address},
		{"GET", root + "/" + word},
		{"GET", root + "/favicon.ico", "Referer", address},
		{"GET", root + "/login?next=" + url.QueryEscape(address)},
		{"GET", root + "/", "Cookie", "a=b; last=" + word},
		{"GET", root + "/api/v1/up", "Authorization", "Bearer " + word},
		{"POST", root + "/api/v1/down", "Authorization", "bearer " + word},
		{"POST", root + "/api/v1/stream", "Authorization", "Bearer " + word},
		{"GET", root + "/api/v1/ws", "Sec-WebSocket-Protocol", "tproxy-lane-v1." + word + ".1"},
	} {
		answers = append(answers, c.Do(request[0], request[1], nil, request[2:]...))
	}
	return answers
}

// uses sends a credential where each kind belongs.
func uses(c *webapp.Client, word string) []webapp.Answer {
	c.Bootstrap, c.Token = word, word
	return []webapp.Answer{
		c.Do("GET", "https://"+mt.Domain+"/?bridge="+word, nil), c.Create(), c.Up(1, 1, webapp.Frame(webapp.Open, 1)), c.Down(1, 0), c.Delete(),
		c.Do("GET", c.Route("ws"), nil, "Sec-WebSocket-Protocol", "tproxy-v1."+word),
	}
}

func TestAStrangerGetsWhatThePlainSiteGives(t *testing.T) {
	r := newRig(t)
	r.config.MTProto = `modes = ["tls"]`
	r.start("")
	real, err := webapp.PageOf("tg://webproxy?server=" + mt.Domain + "&secret=dd" + mt.Secret("alice"))
	lab.Check(t, err)
	nobody, err := webapp.PageOf("tg://webproxy?server=" + mt.Domain + "&secret=dd" + mt.Secret("nobody"))
	lab.Check(t, err)
	almost := capabilityOf(real)[:17] + rand.Text()
	probe := func() (answers []webapp.Answer) {
		c := r.clientOver(r.transport(""), nobody)
		for _, word := range []string{capabilityOf(nobody), almost, "", "short"} {
			answers = append(append(answers, misuses(c, word)...), uses(c, word)...)
		}
		for _, a := range answers {
			r.wantStatus("a stranger", a, http.StatusOK)
			a.Header.Del("Date")
		}
		return answers
	}
	off := probe()
	r.config.MTProto = `modes = ["tls", "web"]`
	r.configure()
	r.Cmd("reload")
	lab.Check(t, r.clientOver(r.transport(""), real).Login())
	for i, on := range probe() {
		if !reflect.DeepEqual(on, off[i]) {
			t.Errorf("with the mode on:\n%v %s\nand with it off:\n%v %s", on.Header, on.Body, off[i].Header, off[i].Body)
		}
	}
}

func TestCredentialsReachNeitherTheSiteNorALog(t *testing.T) {
	r := newRig(t)
	r.config.Listen, r.config.Tables = `access_log = "access.log"`, "[log]\nlevel = \"debug\"\n"
	r.start("")
	r.AddUser("bob", "")
	r.AddUser("carol", "")
	alice, bob, carol := r.login("alice"), r.login("bob"), r.login("carol")
	var words []string
	refuse := func(when string, send func(*webapp.Client, string) []webapp.Answer, credentials ...string) {
		t.Helper()
		words = append(words, credentials...)
		for _, word := range credentials {
			for i, a := range send(r.client("alice"), word) {
				if a.Status != http.StatusNotFound || a.Header.Get("Cache-Control") != "no-store" {
					t.Errorf("%s, request %d: %v %s", when, i, a, a.Body)
				}
			}
		}
	}
	refuse("misused", misuses, capabilityOf(alice.Page), alice.Bootstrap, alice.Token)
	r.wantStatus("deleting", alice.Delete(), http.StatusNoContent)
	refuse("after the session's end", uses, alice.Token)

	r.Cmd("user", "set", "bob", "--disable")
	r.Cmd("user", "rm", "carol")
	r.Stop()
	log := r.Log()
	r.Start()
	refuse("after a restart", uses, alice.Token)
	refuse("disabled", uses, capabilityOf(bob.Page), bob.Bootstrap, bob.Token)
	refuse("removed", uses, carol.Bootstrap, carol.Token)
	lab.WantText(t, r.Cmd("user", "why", "bob"), "disabled", "with a WEB link")

	// Another edge has the user, and a key of its own.
	r.Stop()
	lab.Check(t, os.Remove(filepath.Join(r.StateDir, "web.key")))
	log += r.Log()
	r.Start()
	refuse("at another edge", uses, alice.Token)

	r.Stop()
	access, err := os.ReadFile(filepath.Join(r.Dir, "access.log"))
	lab.Check(t, err)
	for _, word := range words {
		if all := log + r.Log() + string(access) + r.seen.String(); strings.Contains(all, word) {
			t.Errorf("%s is in:\n%s", word, all)
		}
	}
}

func TestTheModeAloneOpensNoOther(t *testing.T) {
	r := newRig(t)
	r.config.MTProto = "modes = [\"web\"]\npublic_host = \"\""
	r.start("")
	for _, mode := range mt.Modes {
		if _, err := r.Dial(testbed.Path{Name: mode.String(), Port: 443, Mode: mode}, "", mt.Secret("alice")); err == nil {
			t.Errorf("a %v client was served", mode)
		}
	}
	if n := r.DC.Visits.Len(); n > 0 {
		t.Errorf("%d clients reached the DC", n)
	}
	r.connect(r.app("alice"), "alice")
	if got := r.Try("user", "link", "alice"); got.Output() != "tg://webproxy?server="+mt.Domain+"&secret=dd"+mt.Secret("alice")+"\n" {
		t.Errorf("user link: %s", got.Output())
	}
}
