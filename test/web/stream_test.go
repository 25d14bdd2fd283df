package web

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
	"mmgate/test/internal/webapp"
)

// overWindow is more than a stream may send without new credit.
const overWindow = webapp.InitialWindow + 1<<20

func TestAStreamIsItsUsersConnection(t *testing.T) {
	forEachCarrier(t, func(t *testing.T, r *rig) {
		r.config.Listen = `access_log = "access.log"`
		r.start("")
		conn := r.connect(r.app("alice"), "alice")
		lab.Check(t, errors.Join(conn.Download(overWindow), conn.Upload(overWindow)))
		if u := r.User("alice"); u.Conns != 1 || fmt.Sprint(u.Addrs) != "["+lab.Client4+"]" {
			t.Errorf("alice has %d connections from %v", u.Conns, u.Addrs)
		}
		lab.WantText(t, r.Cmd("user", "why", "alice"), "WEB sessions")
		r.WaitMetric(1, "mmgate_web_sessions")
		r.WaitMetric(1, "mmgate_web_streams")

		conn.Close()
		r.waitEmpty()
		lab.EventuallyEqual(t, "the bill", testbed.WireBytes(conn), func() int64 { return r.User("alice").Total })
		lab.Eventually(t, "the stream's line in the access log", func() bool {
			text, _ := os.ReadFile(filepath.Join(r.Dir, "access.log")) // it may not be there yet
			return strings.Contains(string(text), "user=alice") && strings.Contains(string(text), "outcome=ok mode=web")
		})
	})
}

func TestASecretWithoutPaddingWorksToo(t *testing.T) {
	r := newRig(t).start("")
	page, err := webapp.PageOf("tg://webproxy?server=" + mt.Domain + "&secret=" + mt.Secret("alice"))
	lab.Check(t, err)
	mt.Connect(t, r.run(r.clientOver(r.transport(""), page)).Open(), mt.Options{Secret: mt.Secret("alice"), Mode: mt.Classic})
}

func TestAStreamUnderAnotherUsersSecretIsRefused(t *testing.T) {
	r := newRig(t).start("")
	r.AddUser("bob", "")
	app := r.app("alice")
	if try(app, "bob") == nil || r.DC.Visits.Len() > 0 || r.User("bob").Connects > 0 {
		t.Error("bob's secret got in through alice's session")
	}
	lab.WantText(t, r.Cmd("user", "why", "alice"), "another secret than its session")
	r.connect(app, "alice")
}

// forwarding names a visitor in each request, as a CDN would.
type forwarding struct {
	http.RoundTripper
	visitor string
}

func (f forwarding) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("X-Forwarded-For", f.visitor)
	return f.RoundTripper.RoundTrip(r)
}

func TestAStreamCountsForItsThreeDescriptors(t *testing.T) {
	r := newRig(t)
	r.config.Tables = "[limits]\nconnections = 7\n"
	app := r.start("").app("alice")
	for range 4 { // which make six, beside the visitor's own connection
		r.connect(app, "alice")
	}
	if try(app, "alice") == nil {
		t.Error("a fifth stream was served")
	}
	lab.Eventually(t, "the refusal to be counted", func() bool { return r.Refused("too_many_connections") == 1 })
}

func TestEveryDestination(t *testing.T) {
	const tag = "000102030405060708090a0b0c0d0e0f"
	exercise := func(r *rig) {
		conn := r.connect(r.app("alice"), "alice")
		lab.Check(r.T, errors.Join(conn.Download(1<<20), conn.Upload(1<<20), conn.Echo(900<<10)))
	}
	t.Parallel()
	for name, secret := range map[string]string{"worker": mt.Secret("alice"), "rekeyed": mt.Secret("gate")} {
		t.Run(name, func(t *testing.T) {
			r, settings := newRig(t), "health = \"off\"\n"
			if name == "rekeyed" {
				settings += fmt.Sprintf("rekey = %q", secret)
			}
			worker := fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8080"), secret)
			r.config.To, r.config.Tables = "workers", testbed.Pool("workers", settings, worker.Addr())
			exercise(r.start(""))
			if v := worker.Visits.Last(t); !strings.HasPrefix(v.Peer, lab.Client4+":") || v.Mode != mt.Secure {
				t.Errorf("the worker saw %+v", v)
			}
			if warned := strings.Contains(r.Log(), "as dd clients"); warned != (name == "worker") {
				t.Errorf("the log is:\n%s", r.Log())
			}
		})
	}
	t.Run("tagged", func(t *testing.T) {
		r := newRig(t)
		middle := fakemiddle.New(t, r.Client.Listen(lab.Client4+":8888"), fakemiddle.Options{})
		r.config.Telegram = fmt.Sprintf("ad_tag = %q\nmiddle_config = %q\nmiddle_secret = %q",
			tag, r.Write("list.conf", middle.List(2, 1)), r.Write("secret", fakemiddle.Secret))
		r.start("").WaitMetric(1, "mmgate_ad_tag_on")
		exercise(r)
		if v := middle.Visits(); len(v) != 1 || v[0].Tag != tag || v[0].Client.Addr().String() != lab.Client4 || v[0].Proxy.String() != edge443 {
			t.Errorf("the middle proxy saw %+v", v)
		}
		// A forwarded address has no port, and gets none.
		r.site = fmt.Sprintf("trusted_proxies = [%q]", lab.Client4)
		r.configure()
		r.Cmd("reload")
		r.connect(r.run(r.clientOver(forwarding{r.transport(""), "192.0.2.7"}, r.page("alice"))), "alice")
		if v := middle.Visits(); len(v) != 2 || v[1].Client.String() != "192.0.2.7:0" {
			t.Errorf("the middle proxy saw %+v", v)
		}
		r.Cmd("upgrade")
		r.WaitMetric(0, "mmgate_tagged_clients")
	})
}

func TestLosingAccessCutsStreams(t *testing.T) {
	forEachCarrier(t, func(t *testing.T, r *rig) {
		r.start("")
		for reason, command := range map[string]string{"kicked": "kick", "disabled": "set --disable", "secret_changed": "set --new-secret", "removed": "rm"} {
			r.AddUser(reason, "")
			client := r.client(reason)
			app := r.run(client)
			conn := r.connect(app, reason)
			r.Cmd(strings.Fields("user " + command + " " + reason)...)
			testbed.WantCut(t, conn)
			if served, want := try(app, reason) == nil, reason == "kicked"; served != want || (r.clientOver(r.transport(""), client.Page).Login() == nil) != want {
				t.Errorf("%s: a new stream or session is served: %v", reason, !want)
			}
			lab.Eventually(t, reason+" to be counted", func() bool { return r.Refused(reason) > 0 })
		}
		lab.Check(t, r.client("secret_changed").Login())
	})
}

func TestAQuotaEndsADownload(t *testing.T) {
	const quota = 1 << 20
	r := newRig(t).start(fmt.Sprintf(`"data_quota_bytes": %d`, quota))
	conn := r.connect(r.app("alice"), "alice")
	lab.Check(t, conn.AskDownload(3*quota))
	if got := testbed.WantCut(t, conn); got > quota {
		t.Errorf("%d bytes came", got)
	}
	r.WaitRefused(1, "quota")
}

func TestASlowReaderIsHeldBackAndBilledForWhatItGot(t *testing.T) {
	forEachCarrier(t, func(t *testing.T, r *rig) {
		r.start("")
		app := r.app("alice")
		stream := app.Open()
		conn := mt.Connect(t, stream, options("alice"))
		lab.Check(t, conn.AskDownload(64<<20))
		// The echo's credit may not have been sent yet.
		lab.Eventually(t, "the window to fill", func() bool { return stream.Unread() > webapp.InitialWindow-1000 })
		lab.Check(t, r.connect(app, "alice").Download(1<<20))
		lab.Eventually(t, "the batches to be freed", func() bool { return r.Metric("mmgate_web_held_bytes") < 1000 })

		r.Cmd("user", "kick", "alice")
		r.waitEmpty()
		lab.Check(t, app.Err())
		// The kernel counts its own overhead as unread, and a partly read packet too.
		const got, slack = webapp.InitialWindow + 1<<20, 100 << 10
		if billed := r.User("alice").Down; billed > got+2000 || billed < got-slack {
			t.Errorf("%d bytes were billed, and about %d came", billed, got)
		}
	})
}

func TestADeadSessionGivesUpItsPlace(t *testing.T) {
	forEachCarrier(t, func(t *testing.T, r *rig) {
		const old = "10.0.0.1"
		r.Client.Own("10.0.0.0/24")
		r.start(`"max_tcp_conns": 1`)
		r.AddUser("bob", `"max_tcp_conns": 1`)

		r.connect(r.run(r.clientOver(r.transport(old), r.page("alice"))), "alice")
		r.Client.Vanish(old)
		r.connect(r.app("alice"), "alice")
		r.WaitRefused(1, "displaced")

		live := r.connect(r.app("bob"), "bob")
		if try(r.app("bob"), "bob") == nil {
			t.Error("a live session lost its place, or the limit was passed")
		}
		lab.Check(t, live.Echo(100))
	})
}

// roamer sends each request from the network that the phone is on.
type roamer struct{ networks chan http.RoundTripper }

func (r roamer) RoundTrip(request *http.Request) (*http.Response, error) {
	current := <-r.networks
	r.networks <- current
	return current.RoundTrip(request)
}

func TestASessionOutlivesAChangeOfNetwork(t *testing.T) {
	r := newRig(t)
	r.Client.Own("10.0.0.0/24")
	r.start(`"max_unique_ips": 1`)
	phone := roamer{make(chan http.RoundTripper, 1)}
	phone.networks <- r.transport("10.0.0.1")
	app := r.run(r.clientOver(phone, r.page("alice")))
	conn := r.connect(app, "alice")

	<-phone.networks
	phone.networks <- r.transport("")
	lab.Check(t, conn.Echo(100))
	r.connect(app, "alice")
	if got := fmt.Sprint(r.User("alice").Addrs); got != "["+lab.Client4+"]" {
		t.Errorf("alice is at %s", got)
	}
}

func TestBehindAWebServerUnderAPath(t *testing.T) {
	forEachCarrier(t, func(t *testing.T, r *rig) {
		r.web += `path = "/app/updates/"`
		r.site = `trusted_proxies = ["127.0.0.1"]`
		r.config.Tables = "[[listen]]\naddr = \"127.0.0.1:8080\"\nprotocol = \"http\"\n"
		r.start("")
		r.Edge.Nginx(8443, fmt.Sprintf(`http { server {
			listen 8443 ssl http2; ssl_certificate %s; ssl_certificate_key %s; client_max_body_size 2m;
			location /app/updates/ {
				proxy_pass http://127.0.0.1:8080; proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
				proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
				proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
			}
		} }`, r.cert.CertFile, r.cert.KeyFile))
		lab.WantText(t, r.Cmd("user", "link", "alice"), "tg://webproxy?server=example.org%2Fapp%2Fupdates&secret=c")
		conn := r.connect(r.run(r.clientOver(webapp.Transport(r.Client, "", lab.Edge4+":8443", r.ca.Pool), r.page("alice"))), "alice")
		lab.Check(t, errors.Join(conn.Download(1<<20), conn.Upload(1<<20)))
		if got := fmt.Sprint(r.User("alice").Addrs); got != "["+lab.Client4+"]" {
			t.Errorf("alice is at %s", got)
		}
	})
}

func TestAReloadKeepsSessionsAndAnUpgradeClosesThem(t *testing.T) {
	forEachCarrier(t, func(t *testing.T, r *rig) {
		r.start("")
		app := r.app("alice")
		conn := r.connect(app, "alice")
		r.Cmd("reload")
		lab.Check(t, conn.Download(100_000))
		second := r.connect(app, "alice")

		r.Cmd("upgrade")
		testbed.WantCut(t, conn)
		if app.Err() == nil {
			t.Error("the app was not told that its session has closed")
		}
		lab.Eventually(t, "the old process to end", func() bool { return len(r.Pids()) == 1 })
		lab.EventuallyEqual(t, "the bill", testbed.WireBytes(conn)+testbed.WireBytes(second), func() int64 { return r.User("alice").Total })
		r.connect(r.app("alice"), "alice")
	})
}
