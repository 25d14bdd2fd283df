package config

import (
	"net/netip"
	"strings"
	"testing"
	"time"
)

func flags(change func(*MMProxyFlags)) MMProxyFlags {
	f := MMProxyFlags{
		Listen: "0.0.0.0:8443", Target4: "127.0.0.1:443", Target6: "[::1]:443",
		Protocol: "tcp", Listeners: 1, CloseAfter: 60, Routing: "auto",
	}
	change(&f)
	return f
}

func TestFlagsBuildOneListenerAndOnePool(t *testing.T) {
	cfg, err := flags(func(f *MMProxyFlags) {
		f.Protocol, f.CloseAfter, f.Mark, f.AllowedSubnets = "udp", 5, 0x7b, "testdata/subnets.txt"
		f.Target4 = ":22"
	}).Config()
	if err != nil {
		t.Fatal(err)
	}
	l := cfg.Listeners[0]
	same(t, "settings", []any{cfg.StateDir, cfg.Mark, l.Addr, l.Protocol, l.IdleTimeout, l.HeaderOnly, l.ProxyProtocol},
		[]any{"", uint32(123), ListenAddr{Port: 8443}, ProtocolUDP, 5 * time.Second, true, prefixes("198.51.100.7/32", "2001:db8::/32")})
	targets := cfg.Pools[l.To].Backends
	same(t, "targets", []Endpoint{targets[0].Endpoint, targets[1].Endpoint}, []Endpoint{endpoint("127.0.0.1:22"), endpoint("[::1]:443")})
}

func TestTargetOfTheWrongFamilyIsLeftOut(t *testing.T) {
	cfg, err := flags(func(f *MMProxyFlags) { f.Target6 = "127.0.0.1:22" }).Config()
	if err != nil {
		t.Fatal(err)
	}
	same(t, "backends and warnings", []int{len(cfg.Pools["targets"].Backends), len(cfg.Warnings)}, []int{1, 1})
}

func TestBadFlagValues(t *testing.T) {
	for want, change := range map[string]func(*MMProxyFlags){
		"-p: ":                    func(f *MMProxyFlags) { f.Protocol = "sctp" },
		"-l: ":                    func(f *MMProxyFlags) { f.Listen = "8443" },
		"-4: ":                    func(f *MMProxyFlags) { f.Target4 = "127.0.0.1:70000" },
		"-v: ":                    func(f *MMProxyFlags) { f.Verbosity = -1 },
		"-mark: ":                 func(f *MMProxyFlags) { f.Mark = -1 },
		"-routing: ":              func(f *MMProxyFlags) { f.Routing = "on" },
		"-listeners: ":            func(f *MMProxyFlags) { f.Listeners = 0 },
		"-close-after: ":          func(f *MMProxyFlags) { f.CloseAfter = -1 },
		"-allowed-subnets: ":      func(f *MMProxyFlags) { f.AllowedSubnets = "testdata" },
		"-dynamic-destination ":   func(f *MMProxyFlags) { f.DynamicDestination = true },
		"-allowed-destinations ":  func(f *MMProxyFlags) { f.AllowedDestinations = "10.0.0.1" },
		"-allowed-destinations: ": func(f *MMProxyFlags) { f.AllowedDestinations = "10.0.0.1:9-1" },
		"no target":               func(f *MMProxyFlags) { f.Target4, f.Target6 = "", "" },
	} {
		if _, err := flags(change).Config(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %q…", err, want)
		}
	}
}

func TestHeaderSteersOnlyToListedDestinations(t *testing.T) {
	cfg, err := flags(func(f *MMProxyFlags) {
		f.DynamicDestination, f.AllowedDestinations = true, "127.0.0.1:22, 0.0.0.0/1:8000-8099,[2001:db8::/32]:443,::1"
	}).Config()
	if err != nil {
		t.Fatal(err)
	}
	for addr, want := range map[string]bool{
		"127.0.0.1:22": true, "[::ffff:127.0.0.1]:22": true, "127.0.0.1:23": false, "127.0.0.2:22": false,
		"10.0.0.1:8000": true, "10.0.0.1:8099": true, "10.0.0.1:8100": false, "0.0.0.0:8000": false,
		"[2001:db8::1]:443": true, "[2001:db9::1]:443": false, "[::1]:9": true, "[::1]:0": false,
	} {
		same(t, addr, cfg.Listeners[0].AllowsDestination(netip.MustParseAddrPort(addr)), want)
	}
}
