// Package blocks puts a censor, made of nftables rules, between customers and the gateway.
//
//	10.N.0.0/16, a network for each N ── client host ── rules ── edge ── DC
package blocks

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mmgate/gateway/api"
	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
	"mmgate/test/internal/webapp"
)

const (
	edge443  = lab.Edge4 + ":443"
	silentDC = 4

	// An app gives each connection this long, and then opens another.
	turn = 6 * time.Second
	// media is more than the first bytes in which a flow can freeze.
	media = 160 << 10
)

type rig struct {
	*testbed.Bed
	ca     *pki.CA
	middle *fakemiddle.Server
	page   string // of the WEB link of "shared"

	stopped context.Context
	apps    sync.WaitGroup
}

// newRig starts a gateway with the users "shared" and "tagged", whose secrets many people have, and "other".
func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Bed: testbed.New(t), ca: pki.NewCA(t)}
	r.Client.Own("10.0.0.0/8")
	r.DC = fake.NewDC(t, r.Edge.Listen(testbed.DCAddr))
	silent := r.Edge.Listen("127.0.0.1:4431") // the kernel accepts, and nobody answers
	r.middle = fakemiddle.New(t, r.Edge.Listen(lab.Edge4+":8888"), fakemiddle.Options{})
	r.Write("list.conf", r.middle.List(2))
	r.Write("secret", fakemiddle.Secret)
	r.Write("www/index.html", "a site")
	config := testbed.Config{
		Top: "loops = 2\ndrain_timeout = \"1s\"", MTProto: `modes = ["tls", "secure", "web"]`,
		DCs:      fmt.Sprintf("2 = [%q]\n%d = [%q]", testbed.DCAddr, silentDC, silent.Addr()),
		Telegram: "middle_config = \"list.conf\"\nmiddle_secret = \"secret\"",
		Tables:   fmt.Sprintf("[tls]\ncerts = [%s]\n[site]\nroot = \"www\"\n", r.ca.For(mt.Domain).TOML()),
	}
	r.Run(strings.Replace(config.String(), `mask = "`+testbed.SiteAddr+`"`, "", 1))
	r.AddUser("shared", "")
	r.AddUser("other", "")
	r.AddUser("tagged", `"user_ad_tag": "000102030405060708090a0b0c0d0e0f"`)
	r.Connect(testbed.Direct, "tagged").Close() // the links open for the first client who has a tag
	r.WaitMetric(1, "mmgate_ad_tag_on")
	var err error
	r.page, err = webapp.PageOf(r.User("shared").Links.Web[0])
	lab.Check(t, err)

	r.stopped = t.Context()
	t.Cleanup(r.apps.Wait)
	return r
}

// A visit uses one connection from an address until ctx ends.
type visit func(ctx context.Context, from string) error

// dial returns a connection that is closed when ctx ends.
func (r *rig) dial(ctx context.Context, from string) (net.Conn, error) {
	conn, err := r.Client.TryDial("tcp", from, edge443)
	if err == nil {
		context.AfterFunc(ctx, func() { conn.Close() })
	}
	return conn, err
}

// app returns the visit of a Telegram app.
func (r *rig) app(user string, o mt.Options, use func(*mt.Conn) error) visit {
	o.Secret = mt.Secret(user)
	return func(ctx context.Context, from string) error {
		conn, err := r.dial(ctx, from)
		if err != nil {
			return err
		}
		c, err := mt.Handshake(conn, o)
		if err != nil {
			return err
		}
		return use(c)
	}
}

// phone returns a connection that has worked, and stays open until the test ends.
func (r *rig) phone(from string) *mt.Conn {
	r.T.Helper()
	return mt.Connect(r.T, r.Client.DialFrom(from, edge443), mt.Options{Secret: mt.Secret("shared"), Mode: mt.TLS})
}

func chat(c *mt.Conn) error     { return c.Echo(500) }
func download(c *mt.Conn) error { return c.Download(media) }

func (r *rig) webApp(ctx context.Context, from string) error {
	transport := webapp.Transport(r.Client, from, edge443, r.ca.Pool)
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return r.dial(ctx, from) }
	client := webapp.NewClient(transport, r.page)
	context.AfterFunc(ctx, client.Stop)
	app, err := client.Start()
	if err != nil {
		return err
	}
	stream := app.Open()
	context.AfterFunc(ctx, func() { stream.Close() }) // a read must not outlast the turn
	c, err := mt.Handshake(stream, mt.Options{Secret: mt.Secret("shared"), Mode: mt.Secure, Coalesce: true})
	if err != nil {
		return err
	}
	return download(c)
}

func address(network, host int) string { return fmt.Sprintf("10.%d.%d.7", network, host) }

func prefix(network int) string { return fmt.Sprintf("10.%d.0.0/16", network) }

// once makes one visit from each of a network's first addresses, which must work. Its connection stays for a turn.
func (r *rig) once(network, customers int, v visit) {
	r.T.Helper()
	for host := range customers {
		ctx, cancel := context.WithCancel(r.stopped)
		lab.Check(r.T, v(ctx, address(network, host)))
		time.AfterFunc(turn, cancel)
	}
}

// repeat visits from one address in every turn, whatever comes of it.
func (r *rig) repeat(from string, v visit) {
	r.apps.Go(func() {
		for r.stopped.Err() == nil {
			ctx, cancel := context.WithTimeout(r.stopped, turn)
			_ = v(ctx, from) // the censor makes it fail
			<-ctx.Done()
			cancel()
		}
	})
}

func (r *rig) populate(network, customers int, v visit) {
	for host := range customers {
		r.repeat(address(network, host), v)
	}
}

// filter applies rules to the packets that arrive at a host, until lift is called or the test ends.
func filter(t testing.TB, host *lab.Host, table string, rules ...string) (lift func()) {
	host.Nft(fmt.Sprintf("table ip %s {\nchain in {\ntype filter hook input priority filter;\n%s\n}\n}", table, strings.Join(rules, "\n")))
	lift = sync.OnceFunc(func() { host.Nft("delete table ip " + table) })
	t.Cleanup(lift)
	return lift
}

func (r *rig) blocks() []api.Block {
	r.T.Helper()
	found, err := api.Get[api.Blocks](context.Background(), r.Admin(), "/v1/blocks")
	lab.Check(r.T, err)
	return found.Blocks
}

// waitAlarms waits until there are these alarms, each as "network mode stage", and logs when each came.
// It fails at any block, even one that has ended, that is not among those allowed.
func (r *rig) waitAlarms(want, allowed []string) {
	r.T.Helper()
	const limit = 2 * time.Minute
	began, seen := time.Now(), map[string]bool{}
	for {
		var alarms []string
		for _, b := range r.blocks() {
			name := b.Network + " " + b.Mode + " " + b.Stage
			if !slices.Contains(allowed, name) {
				r.T.Fatalf("a false alarm: %s", b.Message)
			}
			if b.Alarm {
				alarms = append(alarms, name)
			}
			if b.Alarm && !seen[name] && len(want) > 0 {
				seen[name] = true
				r.T.Logf("after %.0f s: %s", time.Since(began).Seconds(), b.Message)
			}
		}
		if len(alarms) == len(want) {
			return
		}
		if time.Since(began) > limit {
			r.T.Fatalf("after %v the alarms are %q, want %q", limit, alarms, want)
		}
		time.Sleep(500 * time.Millisecond)
	}
}
