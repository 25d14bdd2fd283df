package network

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"mmgate/gateway/api"
	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	stunAddr   = lab.Client4 + ":3478"
	askSTUN    = `stun = ["` + stunAddr + `"]`
	publicLink = "server=" + lab.Edge4 + "&"
)

// onACloud returns a bed whose edge has only a private IPv4 address, behind a 1:1 NAT at lab.Edge4,
// and a public IPv6 one.
func onACloud(t *testing.T, subnet string) (*testbed.Bed, *fake.STUN) {
	t.Parallel()
	lab.Need(t, "nft")
	internet, router := lab.Pair(t)
	edge := lab.NewHost(t)
	gate, inside := lab.Link(router, edge, subnet, "2001:db8:2::/64")
	edge.DefaultRoute(gate)
	router.Sysctl("net.ipv4.ip_forward", "1")
	router.Sh(fmt.Sprintf(`nft 'table ip nat {
		chain in { type nat hook prerouting priority -100; ip daddr %[1]s dnat to %[2]s; }
		chain out { type nat hook postrouting priority 100; ip saddr %[2]s snat to %[1]s; }
	}'`, lab.Edge4, inside.IP4))
	return testbed.On(t, internet, edge, lab.Edge4).WithTelegram(), fake.NewSTUN(internet.ListenUDP(stunAddr))
}

func withoutHost(top string) testbed.Config {
	return testbed.Config{Top: top, MTProto: `public_host = ""`, Users: testbed.Secrets("alice")}
}

// runWithLinks starts "mmgate run" with a flag, and stops it once it has printed last.
func runWithLinks(b *testbed.Bed, flag, last string) string {
	p := b.Edge.Mmgate("run", flag, "-c", b.Dir+"/mmgate.toml")
	p.WaitReady()
	p.WaitLog(last)
	p.Stop()
	return p.Log()
}

// everyLink returns the output of everything that shows a link, while the gateway is stopped and while it runs.
func everyLink(b *testbed.Bed) map[string]string {
	shown := map[string]string{
		"run --links":       runWithLinks(b, "--links", "public_host"),
		"stopped user add":  b.Try("user", "add", "bob").Output(),
		"stopped user link": b.Try("user", "link", "bob").Output(),
	}
	b.Start()
	shown["user add"] = b.Try("user", "add", "carol").Output()
	shown["user link"] = b.Try("user", "link", "carol").Output()
	shown["POST /v1/users"] = b.Call(http.MethodPost, "/v1/users", `{"username": "dave"}`)
	return shown
}

func TestLinksNameTheAddressThatSTUNSees(t *testing.T) {
	b, stun := onACloud(t, "172.31.0.0/20")
	stun.Ignore.Store(1) // a lost request is sent again
	b.Configure(withoutHost(askSTUN).String())
	for where, text := range everyLink(b) {
		if !strings.Contains(text, publicLink) || !strings.Contains(text, "learnt by STUN") {
			t.Errorf("%s shows no learnt link:\n%s", where, text)
		}
	}
	if edges, _ := testbed.Get[[]api.EdgeLinks](b, "/v1/users/alice/links"); len(edges) != 1 || !edges[0].HostLearnt {
		t.Errorf("the API gives %+v", edges)
	}

	stun.Ignore.Store(1 << 30)
	b.Cmd("reload")
	if link := b.Cmd("user", "link", "alice"); !strings.Contains(link, publicLink) {
		t.Errorf("after a reload, while STUN is down: %s", link)
	}
}

func TestInitPrintsALinkOnlyWithAPublicAddress(t *testing.T) {
	b, _ := onACloud(t, "10.0.0.0/24")
	out := b.Cmd("init", "-c", "learnt.toml", "--stun", stunAddr)
	if !strings.Contains(out, publicLink) || !strings.Contains(out, "learnt by STUN") {
		t.Errorf("with STUN:\n%s", out)
	}
	out = b.Cmd("init", "-c", "unknown.toml", "--stun=")
	if strings.Contains(out, "server=") || !strings.Contains(out, "--host") {
		t.Errorf("without STUN:\n%s", out)
	}
}

func TestWithoutAPublicAddressThereIsNoLink(t *testing.T) {
	for name, c := range map[string]struct{ subnet, top string }{
		"nobody to ask":  {"100.64.0.0/24", "stun = []"},
		"a closed port":  {"10.0.0.0/24", `stun = ["` + lab.Client4 + `:9"]`},
		"a private peer": {"10.0.0.0/24", `stun = ["127.0.0.1:3478"]`},
	} {
		t.Run(name, func(t *testing.T) {
			b, _ := onACloud(t, c.subnet)
			fake.NewSTUN(b.Edge.ListenUDP("127.0.0.1:3478"))
			b.Configure(withoutHost(c.top).String())
			for where, text := range everyLink(b) {
				if strings.Contains(text, "server=") || !strings.Contains(text, "--host") {
					t.Errorf("%s shows a link, or does not ask for --host:\n%s", where, text)
				}
			}
			if list := b.Call(http.MethodGet, "/v1/users", ""); strings.Contains(list, "server=") {
				t.Errorf("the list of users has a link: %s", list)
			}
			if result := b.Try("user", "link", "alice"); result.Code != 1 {
				t.Errorf("user link exits with %d", result.Code)
			}
		})
	}
}

func TestSTUNIsAskedOnlyWhenNeeded(t *testing.T) {
	b, stun := onACloud(t, "10.0.0.0/24")
	b.Configure(withoutHost(askSTUN).String())
	if log := runWithLinks(b, "--local-links", "local link"); !strings.Contains(log, "server=10.0.0.2&") {
		t.Errorf("no local link:\n%s", log)
	}
	b.Start()
	b.Connect(testbed.Direct, "alice")

	configured := withoutHost(askSTUN)
	configured.Telegram = `public_ip = "` + lab.Edge4 + `"`
	onIPv6 := strings.Replace(withoutHost(askSTUN).String(), `":443"`, `"[2001:db8:2::2]:444"`, 1)
	for config, want := range map[string]string{configured.String(): publicLink, onIPv6: "server=2001"} {
		b.Configure(config)
		b.Cmd("reload")
		if link := b.Cmd("user", "link", "alice"); !strings.Contains(link, want) {
			t.Errorf("got %s, want %s", link, want)
		}
	}
	if n := stun.Requests.Load(); n != 0 {
		t.Errorf("STUN got %d requests", n)
	}
}

func TestASilentSTUNServerDoesNotHoldUpTheStart(t *testing.T) {
	b, stun := onACloud(t, "10.0.0.0/24")
	stun.Ignore.Store(1 << 30)
	b.Configure(withoutHost(askSTUN).String())
	_, afterReady, _ := strings.Cut(runWithLinks(b, "--links", "--host"), "\nready\n")
	if !strings.Contains(afterReady, stunAddr+": no answer") {
		t.Errorf("after the ready line: %q", afterReady)
	}
}

func TestAFleetGivesOnlyLinksThatCanWork(t *testing.T) {
	b, _ := onACloud(t, "10.0.0.0/24")
	b.Edge.Redis(6379)
	config := func(name, top, port string) string {
		c := withoutHost(top)
		c.Tables = fmt.Sprintf("[fleet]\nredis = \"redis://127.0.0.1:6379\"\nname = %q", name)
		return strings.Replace(c.String(), ":443\"", port+"\"", 1)
	}
	b.Another(b.Edge, config("learnt", askSTUN, ":444")).Start()
	b.Run(config("unknown", "", ":443"))
	b.WaitMetric(1, "mmgate_fleet_up")
	b.AddUser("bob", "")
	var links string
	lab.Eventually(t, "the other edge's link", func() bool {
		links = b.Try("user", "link", "bob").Stdout
		return strings.Contains(links, publicLink+"port=444")
	})
	status := b.Cmd("fleet", "status")
	if strings.Contains(links, "port=443") || !strings.Contains(status, lab.Edge4+":444 (learnt)") {
		t.Errorf("links:\n%s\nstatus:\n%s", links, b.Cmd("fleet", "status"))
	}
}

func TestTheLearntAddressServesTheTag(t *testing.T) {
	b, _ := onACloud(t, "10.0.0.0/24")
	middle := fakemiddle.New(t, b.Client.Listen(lab.Client4+":8888"), fakemiddle.Options{})
	b.Write("list.conf", middle.List(2))
	b.Write("secret", fakemiddle.Secret)
	b.Run(testbed.Config{
		Top: askSTUN, Users: testbed.Secrets("alice"),
		Telegram: fmt.Sprintf("ad_tag = %q\nmiddle_config = \"list.conf\"\nmiddle_secret = \"secret\"", mt.Secret("tag")),
	}.String())
	b.WaitMetric(1, "mmgate_ad_tag_on")
	if conn := b.Connect(testbed.Direct, "alice"); middle.Find(conn.LocalAddr()) == nil {
		t.Error("the client went direct")
	}
}
