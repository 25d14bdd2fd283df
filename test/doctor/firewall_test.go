package doctor

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

// follow runs the command in the cure of a check's failure.
func (w *world) follow(r report, check string) {
	w.T.Helper()
	for _, f := range r.Findings {
		if _, rest, ok := strings.Cut(f.Cure, "`sudo "); ok && f.Check == check && f.Status == "fail" {
			command, _, _ := strings.Cut(rest, "`")
			w.Edge.Sh(command)
			return
		}
	}
	w.T.Fatalf("no command to run among:\n%v", r.Findings)
}

// input is a table whose input chain has the policy and, behind one for loopback, the rules.
func input(policy, rules, more string) string {
	return "table inet wall {\n" + more + "\nchain in {\ntype filter hook input priority 0; policy " + policy + "\niif lo accept\n" + rules + "\n}\n}"
}

// Each verdict is held against what the kernel does to a real client.
func TestFirewallsAreReadAsTheKernelReadsThem(t *testing.T) {
	const stranger = "11.22.33.44" // owned by the lab's other host
	for name, c := range map[string]struct{ rules, status string }{
		"policy":          {input("drop", "ct state established,related accept\ntcp dport 22 accept\nudp dport 443 accept", ""), "fail"},
		"reject":          {input("accept", "tcp dport 400-500 counter reject with tcp reset", ""), "fail"},
		"set":             {input("drop", "ct state invalid drop\nip protocol icmp accept\ntcp dport { 22, 443 } ct state new accept", ""), "ok"},
		"ranges":          {input("drop", "tcp dport { 1-442, 444-1000 } accept", ""), "fail"},
		"in a range":      {input("drop", "tcp dport { 22, 100-442, 443-500 } limit rate 10/second accept", ""), "ok"},
		"verdict maps":    {input("drop", "ct state vmap { established : accept, invalid : drop }\ntcp dport vmap { 22 : drop, 443 : jump web }", "chain web { accept; }"), "ok"},
		"return":          {input("drop", "jump web", "chain web { tcp dport 443 return; accept; }"), "fail"},
		"goto":            {input("accept", "goto web\ndrop", "chain web { tcp flags & (syn|ack) != syn drop; }"), "ok"},
		"device":          {input("drop", "iifname \"wg*\" accept\niifname != \"lo\" tcp dport 80 accept", ""), "fail"},
		"block list":      {input("accept", "ip saddr @bad drop", "set bad { type ipv4_addr; flags interval; elements = { 10.0.0.0/8, 12.0.0.0/8 }; }"), "ok"},
		"allow list":      {input("drop", "ip saddr 10.0.0.0/8 tcp dport 443 accept", ""), "fail"},
		"concatenation":   {input("drop", "meta l4proto . th dport { udp . 443, tcp . 22 } accept", ""), "fail"},
		"reverse path":    {input("accept", "fib daddr type != local drop", "chain pre { type filter hook prerouting priority 0; fib saddr . iif oif missing drop; }"), "ok"},
		"a second table":  {input("accept", "tcp dport 443 accept", "") + "\ntable inet later { chain in { type filter hook input priority 9; tcp dport 443 drop; }; }", "fail"},
		"a dormant table": {input("drop", "", "flags dormant"), "ok"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newTCPWorld(t, "")
			w.Client.Own(stranger)
			w.nft(c.rules)
			r := w.doctor().wantOnly(c.status+" firewall", "tcp :443")
			fake.NewEcho(t, w.Edge.Listen(":443"))
			if c.status == "fail" {
				w.wantShut(stranger)
				w.follow(r, "firewall")
				w.doctor().want("ok firewall")
			}
			w.Client.DialFrom(stranger, lab.Edge4+":443")
		})
	}
}

func (w *world) wantShut(from string) {
	w.T.Helper()
	ctx, cancel := context.WithTimeout(w.T.Context(), 300*time.Millisecond)
	defer cancel()
	lab.Check(w.T, w.Client.Do(func() error {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).DialContext(ctx, "tcp", lab.Edge4+":443")
		if err != nil {
			return nil
		}
		return errors.Join(errors.New("the kernel lets the client in"), conn.Close())
	}))
}

func TestFirewallsThatStopSomeClients(t *testing.T) {
	w := newTCPWorld(t, "")
	w.Start()
	try := func(rules string) report {
		w.nft("flush ruleset\n" + rules)
		return w.doctor()
	}
	try(input("accept", "meta nfproto ipv6 tcp dport 443 drop", "")).wantOnly("warn firewall", "drops IPv6 clients", "nft insert rule inet wall in")
	try(input("accept", "ip ttl < 5 drop", "")).wantOnly("skip firewall", "may drop", "from another host")
	try("table ip nat { chain pre { type nat hook prerouting priority -100; tcp dport 443 redirect to :8443; }; }").wantOnly("warn firewall", "elsewhere", "NAT rule")
	try(input("drop", "jump ufw-user-input", "chain ufw-user-input { }")).wantOnly("fail firewall", "ufw allow 443/tcp")
	try(strings.Replace(input("drop", "", ""), "wall", "firewalld", 1)).wantOnly("fail firewall", "firewall-cmd --permanent --add-port=443/tcp")
	try("table ip filter { chain INPUT { type filter hook input priority 0; tcp dport 443 drop; }; chain ufw-user-input { }; }").
		want("warn firewall", "iptables -I INPUT -p tcp --dport 443 -j ACCEPT")

	w.configure(strings.Replace(tcp(backend), "to =", "proxy_protocol = [\"10.1.0.0/16\"]\nto =", 1))
	w.Cmd("reload")
	try(input("drop", "ip saddr 10.0.0.0/8 accept", "")).wantOnly("ok firewall")
}
