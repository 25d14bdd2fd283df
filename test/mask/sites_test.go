package mask

import (
	"io"
	"net"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const realIP = "set_real_ip_from 127.0.0.1; set_real_ip_from ::1; set_real_ip_from unix:; real_ip_header proxy_protocol;"

func TestALocalSiteSeesTheVisitor(t *testing.T) {
	t.Parallel()
	socket := "unix:" + filepath.Join(lab.Dir(t), "site.sock")
	const door6 = "[" + lab.Edge6 + "]:443"
	for _, c := range []struct{ source, site, from, sees string }{
		{"gateway", localSite, gatewayAddr, "127.0.0.1"},
		{"transparent", localSite, gatewayAddr, lab.Client4},
		{"transparent", "[::1]:8443", door6, lab.Client6},
		{"proxy-v1", localSite, door6, lab.Client6},
		{"proxy-v2", localSite, gatewayAddr, lab.Client4},
		{"proxy-v2", socket, gatewayAddr, lab.Client4},
	} {
		t.Run(c.source, func(t *testing.T) {
			w := newRig(t)
			listen := "listen " + c.site + " ssl;"
			if strings.HasPrefix(c.source, "proxy") {
				listen = "listen " + c.site + " ssl proxy_protocol;" + realIP
			}
			w.Edge.Nginx(8444, "http { "+w.server(mt.Domain, listen+"listen 8444 ssl;")+" }")
			w.start("", `mask = "`+c.site+`"`+"\n"+`mask_source = "`+c.source+`"`)
			if got := w.visit(c.from, mt.Domain); got != mt.Domain+" "+c.sees {
				t.Errorf("the page is %q, want the address %s", got, c.sees)
			}
			w.awaitShape(mt.Options{}, w.nginxShape("127.0.0.1:8444", mt.Options{}))
		})
	}
}

func TestEachDomainHasItsOwnSite(t *testing.T) {
	const old, ours, oldSite = "old.example", "ours.example", lab.Client4 + ":443"
	w := newRig(t)
	w.nginx(w.server(mt.Domain, "listen 8443 ssl proxy_protocol; listen 8444 ssl;"+realIP))
	w.Client.Nginx(443, "http { "+w.server(old, "listen 443 ssl; ssl_prefer_server_ciphers on;", manyNames(300)...)+" }")
	w.Configure(config("", localMask+`mask_source = "proxy-v2"
domains = ["`+old+`", "`+ours+`"]`))
	hosts := w.Write("hosts", lab.Client4+" "+old+"\n"+lab.Edge4+" "+ours+"\n")
	w.Wrap = []string{"unshare", "-m", "sh", "-c", `mount -n --bind "$0" /etc/hosts && exec "$@"`, hosts}
	w.Start()

	primary := w.nginxShape("127.0.0.1:8444", mt.Options{})
	w.awaitShape(mt.Options{Domain: old}, w.nginxShape(oldSite, mt.Options{Domain: old}))
	for _, o := range []mt.Options{{}, {Domain: ours}, {Domain: "unknown.example"}, {NoSNI: true}, {BrokenExtensions: true}} {
		w.awaitShape(o, primary)
	}
	// Another's site gets no PROXY header, and a domain that points at the gateway goes to the mask.
	local := mt.Domain + " " + lab.Client4
	for name, want := range map[string]string{old: old + " " + lab.Edge4, mt.Domain: local, ours: local, "unknown.example": local, "": local} {
		if got := w.visit(gatewayAddr, name); got != want {
			t.Errorf("%q: the page is %q, want %q", name, got, want)
		}
	}
}

// forward stands for a NAT or a balancer whose other side is the gateway.
func (w *rig) forward(from string) {
	fake.Serve(w.T, w.Edge.Listen(from), func(in net.Conn) {
		out, err := w.Edge.TryDial("tcp", "", gatewayAddr)
		if err != nil {
			return
		}
		defer out.Close()
		go func() {
			_, _ = io.Copy(out, in)
			out.Close()
		}()
		_, _ = io.Copy(in, out)
	})
}

func TestAMaskThatLeadsBackMakesNoLoop(t *testing.T) {
	t.Parallel()
	for name, mask := range map[string]string{
		"our own address":    `mask = "` + gatewayAddr + `"`,
		"by name":            `mask = "localhost:443"`,
		"a forwarder":        localMask,
		"with PROXY headers": localMask + `mask_source = "proxy-v1"`,
	} {
		t.Run(name, func(t *testing.T) {
			w := newRig(t)
			w.forward(localSite)
			w.start("", mask)
			w.WaitLog("leads back to this gateway")
			for range 5 {
				if got := observe(w.Client.Dial(gatewayAddr), say([]byte("GET / HTTP/1.0\r\n\r\n"))); !got.matches(outcome{end: "EOF"}) {
					t.Errorf("a visitor got %+v", got)
				}
			}
			if n := w.Metric("mmgate_masked_total"); n != 0 {
				t.Errorf("%v connections were sent round", n)
			}
			w.connect(mt.Options{})
		})
	}
}

func TestAMaskThatBeginsToLeadBackIsDropped(t *testing.T) {
	w := newRig(t)
	nginx := w.nginx(w.server(mt.Domain, "listen 8443 ssl;"))
	w.start("", localMask+"[limits]\nmasked = 20")
	w.awaitShape(mt.Options{}, w.nginxShape(localSite, mt.Options{}))
	nginx.Kill()
	w.forward(localSite)
	visitor := w.Client.Dial(gatewayAddr)
	_, err := io.WriteString(visitor, "GET / HTTP/1.0\r\n\r\n")
	lab.Check(t, err)
	w.WaitLog("leads back to this gateway")
	visitor.Close()
	w.WaitMetric(0, "mmgate_masked_connections")
	w.connect(mt.Options{})
}

func TestIdleVisitorsKeepNoUserOut(t *testing.T) {
	const visitors, limit = 2500, 2048
	w := newRig(t)
	fake.NewSite(t, w.Edge.Listen(localSite))
	w.start("", localMask)
	early := mt.Connect(t, w.Client.Dial(gatewayAddr), mt.Options{Secret: alice})
	for i := range visitors {
		_, err := io.WriteString(w.Client.Dial(gatewayAddr), "GET / HTTP/1.1\r\n")
		lab.Check(t, err)
		if i%500 == 0 {
			lab.Check(t, early.SetDeadline(time.Now().Add(lab.Patience)))
			lab.Check(t, early.Echo(100))
		}
	}
	w.WaitMetric(visitors, "mmgate_masked_total")
	lab.Eventually(t, "the oldest to make room", func() bool {
		return w.Metric("mmgate_masked_connections") <= float64(limit+runtime.NumCPU()) &&
			w.Metric("mmgate_refused_total", `reason="too_many_masked"`) > 0
	})
	w.connect(mt.Options{})
	if got := w.visit(gatewayAddr, mt.Domain); got != "mask site\n" {
		t.Errorf("a new visitor got %q", got)
	}
}
