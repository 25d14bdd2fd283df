package cli

import (
	"encoding/hex"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// wantDomain checks the user's domain, "" for none, and that their link has it.
func (o operator) wantDomain(name, want string) {
	o.T.Helper()
	inLink, got := mt.Domain, ""
	if want != "" {
		inLink = want
	}
	if own := o.User(name).Domain; own != nil {
		got = *own
	}
	if got != want {
		o.T.Errorf("%s has the domain %q, want %q", name, got, want)
	}
	lab.WantText(o.T, o.run("user link "+name), "ee"+mt.Secret(name)+hex.EncodeToString([]byte(inLink))+"\n")
}

func TestUsersGetDomainsBelowAWildcard(t *testing.T) {
	o := stopped(t, "")
	o.add("early", "")
	o.fails(1, "user set early --domain auto", "wildcard")
	o.Configure(testbed.Config{MTProto: `domain = "*.` + mt.Domain + `"`, Users: testbed.Secrets("listed")}.String())
	o.add("alice", "") // on the stopped host
	o.Start()
	o.add("bob", "")
	o.add("own", "--domain CDN.Example.net.")
	o.add("plain", "--domain none")
	for _, bad := range []string{"https://example.net", "192.0.2.1", "*.example.net", "localhost", strings.Repeat("abcdefghi.", 19) + "net"} {
		o.fails(1, "user set own --domain "+bad, "domain")
	}
	o.Write("new.csv", "name,secret\ncarol,"+mt.Secret("carol")+"\n")
	lab.WantText(t, o.Try("user", "import", "new.csv").Output(), "1 added", "new links")
	o.Write("kept.csv", "name,secret,domain\ndave,"+mt.Secret("dave")+",\n")
	o.run("user import kept.csv")
	o.run("user adopt")

	shared := o.User("alice").Domain
	if shared == nil || !strings.HasSuffix(*shared, "."+mt.Domain) {
		t.Fatalf("alice has the domain %v", shared)
	}
	domains := map[string]string{
		"early": "", "listed": "", "plain": "", "dave": "", "own": "cdn.example.net", "alice": *shared, "bob": *shared, "carol": *shared,
	}
	for name, domain := range domains {
		o.wantDomain(name, domain)
	}
	addr := lab.Addr(o.EdgeIP, testbed.Direct.Port)
	lab.Check(t, o.Visit(addr, mt.Options{Secret: mt.Secret("bob"), Domain: *shared}))
	if scans := o.Metric("mmgate_scans_total"); scans != 0 {
		t.Errorf("a user under their own name took %v scans", scans)
	}
	lab.Check(t, o.Visit(addr, mt.Options{Secret: mt.Secret("carol")})) // with the link that she had before

	o.run("user export users.csv")
	o.run("user rm --all --yes")
	o.run("user import users.csv")
	for name, domain := range domains {
		o.wantDomain(name, domain)
	}
	o.run("user set --all --domain auto --yes")
	o.wantDomain("early", *shared)
	o.wantDomain("bob", *shared)
}
