package netsetup

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func tcpAt(addr string) Backend {
	a := netip.MustParseAddrPort(addr)
	return Backend{Prefix: netip.PrefixFrom(a.Addr(), a.Addr().BitLen()), Port: a.Port()}
}

func udpAt(addr string) Backend {
	b := tcpAt(addr)
	b.UDP, b.Idle = true, time.Minute
	return b
}

func planFor(backends ...Backend) Plan { return must(NewPlan(backends, 0)) }

func names(entries []entry) []string {
	list := []string{}
	for _, e := range entries {
		list = append(list, e.String())
	}
	return list
}

// pretendUserNamespace decides how wildcard UDP backends are served, until the test ends.
func pretendUserNamespace(t *testing.T, inside bool) {
	actual := inUserNamespace
	inUserNamespace = func() bool { return inside }
	t.Cleanup(func() { inUserNamespace = actual })
}

func TestPlanIsTheLeastThatServes(t *testing.T) {
	pretendUserNamespace(t, false)
	const (
		route4 = "ip route local 0.0.0.0/0 dev lo table 28013"
		route6 = "ip -6 route local ::/0 dev lo table 28013"
		tcp4   = "ip rule pref 100 from 127.0.0.1/32 ipproto tcp sport 9000 lookup 28013"
		udp4   = "ip rule pref 100 from 127.0.0.1/32 ipproto udp sport 9000 lookup 28013"
		icmp4  = "ip rule pref 101 from 127.0.0.1/32 ipproto 1 lookup 28013"
	)
	marks := []string{
		"ip rule pref 110 fwmark 0x72 iif lo lookup 28013",
		"ip rule pref 111 fwmark 0x73 iif lo lookup main",
		"ip rule pref 112 fwmark 0x73 lookup 28013",
		"nft table inet mmgate_marks_113",
	}
	specific := udpAt("127.0.0.1:9000")
	specific.Specific = true
	for name, c := range map[string]struct {
		backends []Backend
		want     []string
	}{
		"nothing":            {nil, nil},
		"loopback":           {[]Backend{tcpAt("127.0.0.1:9000")}, []string{route4, tcp4}},
		"one backend thrice": {[]Backend{tcpAt("127.0.0.1:9000"), tcpAt("0.0.0.0:9000"), tcpAt("[::ffff:127.0.0.1]:9000")}, []string{route4, tcp4}},
		"IPv6 loopback":      {[]Backend{tcpAt("[::1]:9000")}, []string{route6, "ip -6 rule pref 100 from ::1/128 ipproto tcp sport 9000 lookup 28013"}},
		"the last port":      {[]Backend{tcpAt("127.0.0.1:65535")}, []string{route4, "ip rule pref 101 from 127.0.0.1/32 ipproto tcp lookup 28013"}},
		"UDP":                {[]Backend{udpAt("127.0.0.1:9000")}, []string{route4, udp4, icmp4, "nft table ip mmgate_udp_127_0_0_1_9000_113_120"}},
		"UDP, no wildcard":   {[]Backend{specific}, []string{route4, udp4, icmp4}},
		"other hosts":        {[]Backend{tcpAt("10.0.0.2:80"), udpAt("10.0.0.3:53")}, slices.Concat([]string{route4}, marks, []string{"nft table ip mmgate_timeout_0a000003_53_113_65"})},
		"any address": {
			[]Backend{{Prefix: netip.MustParsePrefix("0.0.0.0/0"), Port: 20, LastPort: 22}},
			append([]string{route4, "ip rule pref 100 from 127.0.0.0/8 ipproto tcp sport 20-22 lookup 28013"}, marks...),
		},
	} {
		if got := names(planFor(c.backends...).entries); !slices.Equal(got, c.want) {
			t.Errorf("%s: the plan is\n%s\nwant\n%s", name, strings.Join(got, "\n"), strings.Join(c.want, "\n"))
		}
	}
}

func TestBadPlans(t *testing.T) {
	for _, mark := range []uint32{localReplyMark, remoteReplyMark} {
		if _, err := NewPlan([]Backend{tcpAt("10.0.0.2:80")}, mark); err == nil {
			t.Errorf("mark %d was accepted", mark)
		}
	}
	if _, err := NewPlan([]Backend{{Port: 80}}, 0); err == nil {
		t.Error("a backend without an address was accepted")
	}
}

func TestSocketMark(t *testing.T) {
	for _, c := range []struct {
		chosen uint32
		addr   string
		udp    bool
		want   uint32
	}{
		{0, "127.0.0.1", false, 0},
		{0, "::", false, 0},
		{0, "127.0.0.1", true, defaultSocketMark},
		{0, "10.0.0.2", false, defaultSocketMark},
		{7, "::1", false, 7},
		{7, "10.0.0.2", true, 7},
	} {
		if got := SocketMark(c.chosen, netip.MustParseAddr(c.addr), c.udp); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
