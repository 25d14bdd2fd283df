package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/google/nftables"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/hostaddr"
)

// checkFirewall says of each listener whether a client on another host has reached it. Until one
// has, it names the chains that drop by default. It does not evaluate their rules.
func (e *exam) checkFirewall(context.Context) (found []Finding) {
	for i := range e.Config.Listeners {
		l := &e.Config.Listeners[i]
		found = append(found, about(listenerName(l), e.reachability(l)...)...)
	}
	return found
}

func (e *exam) reachability(l *config.Listener) (found []Finding) {
	if l.Addr.IP.IsLoopback() {
		return []Finding{OK.say("it listens for this host alone")}
	}
	arrivals := "with no gateway to ask, it is unknown whether clients arrive"
	if e.Running != nil {
		if e.Running.Reached(l) {
			return []Finding{OK.say("clients on other hosts have reached it")}
		}
		arrivals = "no client on another host has arrived yet"
	}
	chains, err := e.chains()
	if errors.Is(err, os.ErrPermission) {
		return []Finding{Skipped.say("reading the rules needs CAP_NET_ADMIN, and %s", arrivals).withFix("see that `sudo nft list ruleset` lets clients in")}
	} else if err != nil {
		return []Finding{Skipped.say("%v", err)}
	}
	for _, c := range chains {
		if c.inbound() && c.filters(l.Addr.IP) {
			found = append(found, Warning.say("%v drops by default, and %s", c, arrivals).
				withFix("unless a rule opens the port already, %s", c.openPort(l.Addr, l.Protocol == config.ProtocolUDP)))
		}
	}
	switch {
	case len(found) > 0:
		return found
	case hasLegacyRules():
		return []Finding{Skipped.say("the rules of iptables-legacy are not read, and %s", arrivals).withFix("see that `sudo iptables-legacy -S` lets clients in")}
	}
	return []Finding{OK.say("no chain drops by default, and %s", arrivals)}
}

// hasLegacyRules reports whether iptables-legacy has a filter table.
func hasLegacyRules() bool {
	names, _ := os.ReadFile("/proc/net/ip_tables_names") // absent without the module
	return strings.Contains(string(names), "filter")
}

// withFirewallHint adds to the finding of a failed dial the chains on its way that drop by default.
func (e *exam) withFirewallHint(f Finding, to netip.AddrPort, udp bool) Finding {
	chains, _ := e.chains() // checkFirewall reports the error
	for _, c := range chains {
		var command string
		switch {
		case !c.filters(to.Addr()):
			continue
		case hostaddr.IsOwn(to.Addr()) && c.inbound():
			command = c.accept("iif lo", "-i lo") // the port need not be open to the world
		case !c.inbound():
			command = c.openPort(config.ListenAddr{Port: to.Port()}, udp)
		default:
			continue
		}
		f.Fix += fmt.Sprintf("; %v drops by default, so unless a rule lets this through already, %s", c, command)
	}
	return f
}

// openPort says how to make the chain accept packets to a port.
func (c chain) openPort(addr config.ListenAddr, udp bool) string {
	protocol := network(udp)
	dashed := config.ListenAddr{Port: addr.Port, LastPort: addr.LastPort}.String()[1:]
	withColon := strings.Replace(dashed, "-", ":", 1) // as ufw and iptables write a range
	switch {
	case c.inbound() && c.Table.Name == "firewalld":
		return fmt.Sprintf("run `sudo firewall-cmd --permanent --add-port=%s/%s && sudo firewall-cmd --reload`", dashed, protocol)
	case c.inbound() && c.ufw:
		return fmt.Sprintf("run `sudo ufw allow %s/%s`", withColon, protocol)
	}
	return c.accept(fmt.Sprintf("%s dport %s", protocol, dashed), fmt.Sprintf("-p %s --dport %s", protocol, withColon))
}

// accept says how to add a rule, whose condition is given as nft writes it and as iptables does.
func (c chain) accept(nft, iptables string) string {
	command := fmt.Sprintf("nft insert rule %s %s %s %s accept", families[c.Table.Family], c.Table.Name, c.Name, nft)
	// iptables refuses to work on a table of its own that nft has changed.
	program := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "iptables", nftables.TableFamilyIPv6: "ip6tables"}[c.Table.Family]
	if program != "" && c.Table.Name == "filter" && (c.Name == "INPUT" || c.Name == "OUTPUT") {
		command = fmt.Sprintf("%s -I %s %s -j ACCEPT", program, c.Name, iptables)
	}
	return "run `sudo " + command + "`, and add that to the firewall's own config"
}
