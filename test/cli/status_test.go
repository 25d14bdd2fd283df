package cli

import (
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// waitStatus waits until `mmgate status` exits with the code and prints the pattern, and returns all that it printed.
func (o operator) waitStatus(code int, pattern string) (text string) {
	o.t.Helper()
	lab.Eventually(o.t, "mmgate status to say "+pattern, func() bool {
		result := o.Try("status")
		text = result.Stdout
		return result.Code == code && has(text, pattern)
	})
	return text
}

// wantNamed checks that /v1/health and `user why` both name a problem, and that the customer's link is not given as the cause.
func (o operator) wantNamed(words string) {
	o.t.Helper()
	matches(o.t, o.Call("GET", "/v1/health", ""), words)
	why := o.run("user why alice")
	if matches(o.t, why, words, `^ Fix: `); strings.Contains(why, "wrong secret") {
		o.t.Errorf("the customer's link is given as the cause:\n%s", why)
	}
}

func TestStatusFollowsTheWorkersAndTheProcess(t *testing.T) {
	t.Parallel()
	o := operator{testbed.New(t).WithTelegram(), t}
	first := fake.NewWorker(t, o.Edge.Listen("127.0.0.1:8080"), mt.Secret("alice"))
	second := fake.NewWorker(t, o.Edge.Listen("127.0.0.1:8081"), mt.Secret("alice"))
	o.Configure(testbed.Config{
		Top: `drain_timeout = "10m"`, To: "workers", Users: testbed.Secrets("alice", "bob"),
		Tables: testbed.Pool("workers", "health_interval = \"100ms\"\nhealth_timeout = \"20s\"", "127.0.0.1:8080", "127.0.0.1:8081"),
	}.String())
	o.waitStatus(3, `^Outage: the gateway is not running`)
	matches(t, o.Try("status", "--json").Stdout, `"serving": false`, `"kind": "not_running"`)

	o.Start()
	c := o.Connect(testbed.Direct, "alice")
	matches(t, o.waitStatus(0, `^state serving`), `^listening :443 \(mtproto\)`, `^clients 1 connection; 1 of 2 users online`, `^backends workers: 2 of 2 up`,
		`^store ok`, `^fleet none`, `^ad tag unused`, `^address `+lab.Edge4+`:443, from the config`, `^clock `, `^Nothing is wrong`)
	matches(t, o.run("status --json"), `"serving": true`, `"problems": \[\]`)
	c.Close()

	first.Close()
	o.waitStatus(1, `^Problem: pool "workers" has 1 of 2 backends down \(127.0.0.1:8080: `)
	second.Close()
	matches(t, o.waitStatus(3, `^Outage: every backend`), `^state not serving`, `^ Fix: start`)
	o.wantNamed(`every backend of pool .*workers.* is down`)

	fake.NewWorker(t, o.Edge.Listen("127.0.0.1:8081"), mt.Secret("alice"))
	o.waitStatus(1, `^state serving`)
	o.Connect(testbed.Direct, "alice")
	o.Signal(syscall.SIGTERM)
	o.waitStatus(3, `^Outage: the gateway is stopping`)
}

func TestStatusNamesATagThatIsOffAndAFleetOutOfTouch(t *testing.T) {
	t.Parallel()
	o := operator{testbed.New(t).WithTelegram(), t}
	o.Write("list.conf", "proxy_for 2 127.0.0.1:8888;\n")
	o.Write("secret", strings.Repeat("secret! ", 16))
	o.Run(testbed.Config{
		Telegram: "ad_tag = \"0123456789abcdef0123456789abcdef\"\nmiddle_config = \"list.conf\"\nmiddle_secret = \"secret\"\npublic_ip = \"" + lab.Edge4 + "\"",
		Tables:   "[fleet]\nredis = \"redis://127.0.0.1:6379\"\nname = \"one\"", Users: testbed.Secrets("alice"),
	}.String())
	matches(t, o.waitStatus(1, `^ad tag off`), `^state serving`, `^fleet edge one, out of touch`, `^Problem: this edge is out of touch`)
	o.wantNamed(`the ad tag is off .*refused`)
}

func TestWhyCountsTheNetworksThatUseALink(t *testing.T) {
	o := running(t, "")
	o.add("alice", "")
	o.Client.Own("203.0.113.0/24")
	for _, from := range []string{lab.Client4, "203.0.113.1", "203.0.113.2"} {
		_, err := o.Dial(testbed.Direct, from, mt.Secret("alice"))
		lab.Check(t, err)
	}
	matches(t, o.run("user why alice"), `^networks 2 in the last day, 2 in the last week$`)
}
