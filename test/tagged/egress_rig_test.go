package tagged

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/api"
	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// How a proxy treats new connections.
const (
	passing    = "passing"
	refusing   = "refusing"    // the target
	hanging    = "hanging"     // it never answers the request
	dropping   = "dropping"    // it reports success, and drops everything, on older connections too
	closing    = "closing"     // it reports success, and hangs up at the first bytes
	blockPage  = "block page"  // it answers in the DC's place
	answerLate = "answer late" // it delivers, and holds the answers back for two seconds
)

// A proxy is a SOCKS5 server on the internet, which connects from an address of its own.
type proxy struct {
	name, way, source string // as status has it, as the config has it, and as servers see it
	mode              atomic.Value
	reports           atomic.Value // a netip.Addr in place of its true bound address

	mu       sync.Mutex
	openings []string // the key material of each connection to the DC
}

func (w *rig) newProxy(n int) *proxy {
	addr := lab.Addr(lab.Client4, 1080+n)
	p := &proxy{name: "socks5 " + addr, way: `{ socks5 = "socks5://me:swordfish@` + addr + `" }`, source: fmt.Sprint("192.0.2.", n)}
	p.mode.Store(passing)
	w.Client.Own(p.source)
	fake.Serve(w.T, w.Client.Listen(addr), func(conn net.Conn) { p.serve(w.Client, conn) })
	return p
}

func (p *proxy) serve(host *lab.Host, conn net.Conn) {
	target, mode := readSOCKSRequest(conn), p.mode.Load()
	if mode == hanging {
		_, _ = io.Copy(io.Discard, conn)
		return
	}
	if mode == refusing || target.Addr().String() != lab.Client4 {
		_, _ = io.WriteString(conn, "\x05\x05\x00\x01\x00\x00\x00\x00\x00\x00")
		return
	}
	far, err := host.TryDial("tcp", p.source, target.String())
	if err != nil {
		return
	}
	defer far.Close()
	bound := netip.MustParseAddrPort(far.LocalAddr().String())
	reported, lies := p.reports.Load().(netip.Addr)
	if !lies {
		reported = bound.Addr()
	}
	_, _ = conn.Write(binary.BigEndian.AppendUint16(append([]byte{5, 0, 0, 1}, reported.AsSlice()...), bound.Port()))
	var up io.Reader = conn
	if target.Port() == 4430 {
		opening := make([]byte, 64)
		if _, err := io.ReadFull(conn, opening); err != nil {
			return
		}
		p.mu.Lock()
		p.openings = append(p.openings, string(opening[8:56]))
		p.mu.Unlock()
		up = io.MultiReader(strings.NewReader(string(opening)), conn)
	}
	switch mode {
	case closing:
		return
	case blockPage:
		_, _ = io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\n\r\n")
		return
	}
	go func() {
		if mode == answerLate {
			time.Sleep(2 * time.Second)
		}
		_, _ = io.Copy(unlessDropping{p, conn}, far)
		conn.Close()
	}()
	_, _ = io.Copy(unlessDropping{p, far}, up)
}

type unlessDropping struct {
	proxy *proxy
	to    io.Writer
}

func (w unlessDropping) Write(b []byte) (int, error) {
	if w.proxy.mode.Load() == dropping {
		return len(b), nil
	}
	return w.to.Write(b)
}

func (p *proxy) keys() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.openings)
}

func egress(ways ...string) string { return "egress = [" + strings.Join(ways, ", ") + "]\n" }

// startWithProxies starts with two proxies as the ways out, and waits until both have been probed.
func (w *rig) startWithProxies(more string) (first, second *proxy) {
	first, second = w.newProxy(1), w.newProxy(2)
	w.start(files + more + egress(first.way, second.way))
	lab.Eventually(w.T, "both ways to reach DCs 1 to 5", func() bool { return w.Metric("mmgate_egress_up") >= 2*5 })
	return first, second
}

func (w *rig) way(name string) api.EgressStatus {
	w.T.Helper()
	status, err := api.Get[api.Status](w.T.Context(), w.Admin(), "/v1/status")
	lab.Check(w.T, err)
	i := slices.IndexFunc(status.Egress, func(s api.EgressStatus) bool { return s.Name == name })
	if i < 0 {
		w.T.Fatalf("no way is named %q: %+v", name, status.Egress)
	}
	return status.Egress[i]
}

// waitDC2 waits for the verdict on the DC that the clients ask for.
func (w *rig) waitDC2(name string, up bool) {
	w.T.Helper()
	lab.Eventually(w.T, fmt.Sprintf("DC 2 to be up by %s: %v", name, up), func() bool {
		s := w.way(name)
		return up && slices.Contains(s.Up, 2) || !up && slices.Contains(s.Down, 2)
	})
}

func (w *rig) took(name string) float64 {
	return w.Metric("mmgate_egress_clients_total", `way="`+name+`"`)
}

// waitTaken connects clients until one goes by the named way.
func (w *rig) waitTaken(name string) {
	w.T.Helper()
	before := w.took(name)
	lab.Eventually(w.T, "a client to go by "+name, func() bool {
		w.connect(mt.Options{}).Close()
		return w.took(name) > before
	})
}

// A tunnel is a second interface of the edge, behind a NAT of its own:
//
//	edge 10.9.0.2 -- 10.9.0.1 router 203.0.113.2 -- 203.0.113.1 internet
type tunnel struct {
	router    *lab.Host
	name, way string
}

const tunnelPublic = "203.0.113.2"

func (w *rig) newTunnel() *tunnel {
	router := lab.NewHost(w.T)
	gate, inside := lab.Link(router, w.Edge, "10.9.0.0/24")
	far, _ := lab.Link(w.Client, router, "203.0.113.0/24")
	router.DefaultRoute(far)
	router.Sysctl("net.ipv4.ip_forward", "1")
	router.Nft(`table ip nat { chain out { type nat hook postrouting priority 100; ip saddr 10.9.0.0/24 snat to ` + tunnelPublic + `; }; }
		table ip wall { chain through { type filter hook forward priority 0; }; }`)
	w.Edge.Sysctl("net.ipv4.conf."+inside.Dev+".rp_filter", "2")
	w.Edge.Sh("ip route add default via " + gate.IP4 + " metric 100")
	return &tunnel{router, "device " + inside.Dev, `{ device = "` + inside.Dev + `" }`}
}

// block replaces the router's rule; "" is none.
func (t *tunnel) block(rule string) {
	script := "flush chain ip wall through\n"
	if rule != "" {
		script += "add rule ip wall through " + rule
	}
	t.router.Nft(script)
}

// startWithSTUN is start with a STUN server on the internet.
func (w *rig) startWithSTUN(telegram string) {
	stun := lab.Addr(lab.Client4, 3478)
	fake.NewSTUN(w.Client.ListenUDP(stun))
	w.Run(testbed.Config{
		Top: `stun = ["` + stun + `"]`, MTProto: `mask = ""`, DCs: testbed.EveryDC(w.DC.Addr()), Telegram: telegram, Users: testbed.Secrets("alice"),
	}.String())
}

// dcSaw reports whether the DC has had a connection from ip.
func (w *rig) dcSaw(ip string) bool {
	return slices.ContainsFunc(w.DC.Visits.All(), func(v fake.Visit) bool { return strings.HasPrefix(v.Peer, ip+":") })
}
