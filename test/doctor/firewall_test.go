package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/lab"
)

// follow runs the command in the fix of a check's failure or warning.
func (w *world) follow(r report, check string) {
	w.T.Helper()
	for _, f := range r.Findings {
		if _, rest, ok := strings.Cut(f.Fix, "run `sudo "); ok && f.Check == check && f.Status != "ok" {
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

func TestAChainThatDropsByDefaultIsNamedUntilAClientArrives(t *testing.T) {
	w := newTCPWorld(t, "")
	w.nft(input("drop", "ct state established accept", ""))
	w.doctor().wantOnly("warn firewall", "tcp :443", "chain in of table inet wall drops by default", "unknown whether clients arrive")

	w.Start()
	w.wantShut(lab.Client4)
	w.Edge.Dial("127.0.0.1:443")
	w.follow(w.doctor().wantOnly("warn firewall", "no client on another host has arrived"), "firewall")

	w.Client.Dial(lab.Edge4 + ":443")
	lab.Eventually(t, "doctor to see the client", func() bool {
		return strings.Contains(fmt.Sprint(w.doctor().Findings), "ok firewall tcp :443: clients on other hosts have reached it")
	})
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

func TestTheFixSuitsTheFirewall(t *testing.T) {
	w := newTCPWorld(t, "")
	w.Start()
	try := func(rules string) report {
		w.nft("flush ruleset\n" + rules)
		return w.doctor()
	}
	try(input("accept", "", "chain fwd_in { type filter hook forward priority 0; policy drop; }")).wantOnly("ok firewall", "no chain drops by default", "no client")
	try(input("drop", "", "flags dormant")).wantOnly("ok firewall")
	try(input("drop", "jump ufw-user-input", "chain ufw-user-input { }")).wantOnly("warn firewall", "ufw allow 443/tcp")
	try("table inet firewalld { chain filter_INPUT { type filter hook input priority 10; iif lo accept; reject; }; }").
		wantOnly("warn firewall", "firewall-cmd --permanent --add-port=443/tcp")
	try("table ip filter { chain INPUT { type filter hook input priority 0; policy drop; iif lo accept; }; }").
		wantOnly("warn firewall", "iptables -I INPUT -p tcp --dport 443 -j ACCEPT")
}
