package hop

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
	"mmgate/test/internal/webapp"
)

func TestEveryModeTakesTheHopAndOnlyTheInnerEdgeBills(t *testing.T) {
	r := newRig(t).start()
	var wire int64
	for i, mode := range mt.Modes {
		c := r.connect("alice", mode)
		lab.Check(t, errors.Join(c.Download(2<<20), c.Upload(1<<20), c.Echo(100)))
		wire += testbed.WireBytes(c)
		c.Close()
		lab.WantText(t, r.farLog(i + 1)[i], "user=alice", "client="+c.LocalAddr().String(), "mode=hop")
	}
	lab.EventuallyEqual(t, "alice's bill", wire, func() int64 { return r.User("alice").Total })
	if users := r.far.Call("GET", "/v1/users", ""); strings.Contains(users, "alice") {
		t.Errorf("the far end lists %s", users)
	}

	page, err := webapp.PageOf(r.User("alice").Links.Web[0])
	lab.Check(t, err)
	transport := webapp.Transport(r.Client, "", inner443, r.ca.Pool)
	defer transport.CloseIdleConnections()
	client := webapp.NewClient(transport, page)
	defer client.Stop()
	app, err := client.Start()
	lab.Check(t, err)
	c := mt.Connect(t, app.Open(), mt.Options{Secret: mt.Secret("alice"), Mode: mt.Secure, Coalesce: true})
	lab.Check(t, c.Download(200_000))
	c.Close()
	lab.WantText(t, r.farLog(len(mt.Modes) + 1)[len(mt.Modes)], "user=alice", "client="+lab.Client4)
}

func TestTheMiddleProxyGetsTheCustomerAndTheRightTag(t *testing.T) {
	r := newRig(t)
	farTag, innerTag, bobTag := mt.Secret("far tag"), mt.Secret("inner tag"), mt.Secret("bob's tag")
	r.farConfig.Telegram += fmt.Sprintf("\nad_tag = %q", farTag)
	r.start()
	r.AddUser("bob", fmt.Sprintf(`"user_ad_tag": %q`, bobTag))
	r.far.WaitMetric(1, "mmgate_ad_tag_on")
	wantTag := func(name, tag string) {
		t.Helper()
		c := r.connect(name, mt.TLS)
		lab.Check(t, errors.Join(c.Download(1<<20), c.Upload(1<<20)))
		if v := r.middle.Find(c.LocalAddr()); v == nil || v.Tag != tag || v.Proxy.String() != inner443 {
			t.Errorf("for %s the middle proxy saw %+v, want the tag %s", name, v, tag)
		}
	}
	wantTag("alice", farTag)
	r.innerConfig.Telegram = fmt.Sprintf("ad_tag = %q", innerTag)
	r.configureInner()
	r.Cmd("reload")
	wantTag("alice", innerTag)
	wantTag("bob", bobTag)

	before := len(r.middle.Visits())
	if result := r.Client.TDLib(lab.Edge4, 443, mt.TLS.LinkSecret(mt.Secret("alice"))); result.Code != 0 {
		t.Fatal(result.Output())
	}
	if v := r.middle.Visits()[before:]; len(v) == 0 || v[0].Tag != innerTag || v[0].Client.Addr().String() != lab.Client4 {
		t.Errorf("for TDLib the middle proxy saw %+v", v)
	}
}

func TestTheFarEndUsesItsOwnWaysOutAndShaping(t *testing.T) {
	r := newRig(t)
	r.farConfig.MTProto += "\nsplit_reply = 92"
	r.farConfig.Telegram += "\negress = [{ socks5 = \"socks5://127.0.0.1:1\" }, { from = \"127.0.0.7\" }]"
	r.start()
	lab.Check(t, r.connect("alice", mt.TLS).Download(300_000))
	lab.WantText(t, r.far.DC.Visits.Last(t).Peer, "127.0.0.7:")
}

func TestTheFarEndsLimitsSpareAnInnerEdge(t *testing.T) {
	r := newRig(t)
	r.farConfig.Listen += "\nmax_conns_per_ip = 2\nmax_rate_per_ip = 2"
	r.farConfig.Tables = "[limits]\nmasked = 1\n"
	r.pool += `health = "off"`
	r.start()
	first := r.connect("alice", mt.TLS)
	const crowd = 40
	results := make(chan error)
	for range crowd {
		go func() { results <- r.Visit(inner443, mt.Options{Secret: mt.Secret("alice")}) }()
	}
	for range crowd {
		if err := <-results; err != nil {
			t.Error(err)
		}
	}
	lab.Check(t, first.Echo(100))
	if n := r.far.Metric("mmgate_refused_total"); n != 1 {
		t.Errorf("the far end counts %v strangers or refusals, want only the connection that first proved the secret", n)
	}
}

func TestClientsGoToAnotherFarEndAndThenToTheFallback(t *testing.T) {
	r := newRig(t)
	r.DC = fake.NewDC(t, r.Edge.Listen(testbed.DCAddr))
	r.backends = []string{farIP + ":444", far443}
	r.pool += "health = \"off\"\nbalance = \"round-robin\"\nfallback = \"telegram\""
	r.start()
	r.connect("alice", mt.TLS)
	r.connect("alice", mt.Secure)
	if far, own := r.far.DC.Visits.Len(), r.DC.Visits.Len(); far != 2 || own != 0 {
		t.Fatalf("%d clients took the hop and %d the fallback, want 2 and 0", far, own)
	}
	r.farSecrets = []string{otherSecret}
	r.configureFar()
	r.far.Cmd("reload")
	r.connect("alice", mt.TLS)
	if far, own := r.far.DC.Visits.Len(), r.DC.Visits.Len(); far != 2 || own != 1 {
		t.Errorf("%d clients took the hop and %d the fallback, want 2 and 1", far, own)
	}
}

func TestTheSecretChangesWithoutAnOutage(t *testing.T) {
	r := newRig(t).start()
	open := r.connect("alice", mt.TLS)
	for _, step := range []func(){
		func() { r.farSecrets = []string{secret, otherSecret} },
		func() { r.pool = hopSecret(otherSecret) },
		func() { r.farSecrets = []string{otherSecret} },
	} {
		step()
		r.configureFar()
		r.configureInner()
		r.far.Cmd("reload")
		r.Cmd("reload")
		r.connect("alice", mt.TLS)
		lab.Check(t, open.Echo(100))
	}
}

func TestEachFailureSaysWhatToDo(t *testing.T) {
	r := newRig(t)
	r.pool += `health_interval = "200ms"`
	r.start()
	lab.WantText(t, r.Try("doctor").Stdout, "the far end has the pool's hop_secret", "Telegram answers through it")
	var shown string
	wantAdvice := func(advice string) {
		t.Helper()
		lab.Eventually(t, "the advice in backend ls", func() bool { return strings.Contains(r.Try("backend", "ls").Stdout, advice) })
		for _, command := range []string{"status", "doctor"} {
			output := r.Try(command).Output()
			lab.WantText(t, strings.Join(strings.Fields(output), " "), advice)
			shown += output
		}
	}
	for _, secrets := range [][]string{{otherSecret}, nil} {
		r.farSecrets = secrets
		r.configureFar()
		r.far.Cmd("reload")
		wantAdvice("put this pool's hop_secret in secrets under [hop]")
	}
	r.far.Stop()
	wantAdvice("start mmgate on the far end")
	shown += r.Log() + r.far.Log() + r.Metrics() + r.Call("GET", "/v1/status", "") + r.Call("GET", "/v1/backends", "")
	if strings.Contains(shown, secret) || strings.Contains(shown, otherSecret) {
		t.Errorf("a secret is shown:\n%s", shown)
	}
}

func TestAnUpgradeOfEitherSideClosesCleanly(t *testing.T) {
	r := newRig(t)
	r.start()
	r.AddUser("bob", fmt.Sprintf(`"user_ad_tag": %q`, mt.Secret("tag")))
	for _, side := range []*testbed.Bed{r.far, r.Bed} {
		lab.Eventually(t, "a link for bob", func() bool {
			c := r.connect("bob", mt.TLS)
			defer c.Close()
			return r.middle.Find(c.LocalAddr()) != nil
		})
		conns := []*mt.Conn{r.connect("alice", mt.TLS), r.connect("alice", mt.Secure), r.connect("bob", mt.TLS)}
		ends := make(chan error, len(conns))
		for _, c := range conns {
			go func() {
				_, err := io.Copy(io.Discard, c.Conn)
				c.Close()
				ends <- err
			}()
		}
		side.Cmd("upgrade")
		for range conns {
			lab.Check(t, <-ends)
		}
		lab.EventuallyEqual(t, "processes", 1, func() int { return len(side.Pids()) })
		r.connect("alice", mt.TLS).Close()
	}
}

func TestTheCommandPrintsConfigsThatWork(t *testing.T) {
	r := newRig(t)
	r.farSecrets = nil
	r.configureFar()
	r.far.Start()
	printed := r.far.Cmd("hop")
	if again := r.far.Cmd("hop"); again != printed {
		t.Errorf("the second run printed\n%s\nafter\n%s", again, printed)
	}
	r.far.Cmd("reload")
	r.Run(strings.Replace(printed, "[mtproto]\n", "[mtproto]\nmask = \"\"\n", 1))
	r.AddUser("alice", "")
	r.connect("alice", mt.TLS)

	_, digits, _ := strings.Cut(printed, "hop_secret = ")
	another := r.Cmd("hop")
	lab.WantText(t, another, "secrets = ["+strings.TrimSpace(digits)+"]", mt.Domain)
	r.far.Configure(another)
	lab.WantText(t, r.far.Cmd("hop"), "hop_secret = "+digits)
}
