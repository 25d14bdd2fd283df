// Package firewall tells what this host's nftables rules would do to the first packet of a
// connection. It reads the rules and sends nothing.
//
// Where a rule tests something that is not modelled, both of its outcomes are followed, so a packet
// is called dropped only if every way through the rules drops it.
package firewall

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Hook is a place on a packet's way.
type Hook nftables.ChainHook

// The hooks that a packet to or from this host passes.
const (
	Prerouting  Hook = unix.NF_INET_PRE_ROUTING
	Input       Hook = unix.NF_INET_LOCAL_IN
	Output      Hook = unix.NF_INET_LOCAL_OUT
	Postrouting Hook = unix.NF_INET_POST_ROUTING
)

// Fate is what becomes of a packet.
type Fate uint8

// The fates.
const (
	Passed   Fate = iota
	Dropped       // or rejected
	Diverted      // to another address or port
	Unsure        // it may be dropped
)

// Verdict is a fate and its reason. A packet that passed has none.
type Verdict struct {
	Fate    Fate
	Chain   string // that decided, in words
	Base    string // the hook's chain that led there, as nft names it: "inet filter input"
	Manager string // "ufw", "firewalld" or "iptables" if the deciding rule is theirs
}

// Rules is the rule set. Its methods may be called from any goroutine.
type Rules struct {
	chains []*nftables.Chain // by priority

	mu    sync.Mutex // guards conn, and what has been read through it on demand
	conn  nftables.Conn
	rules map[name][]*nftables.Rule
	sets  map[name]*set
}

// name is that of a chain or a set.
type name struct {
	family      nftables.TableFamily
	table, item string
}

func nameIn(t *nftables.Table, item string) name { return name{t.Family, t.Name, item} }

var families = map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}

func (n name) String() string { return families[n.family] + " " + n.table + " " + n.item }

func (n name) inWords() string {
	return fmt.Sprintf("chain %s of table %s %s", n.item, families[n.family], n.table)
}

// Read lists the chains, which needs CAP_NET_ADMIN.
func Read() (*Rules, error) {
	r := &Rules{rules: map[name][]*nftables.Rule{}, sets: map[name]*set{}}
	tables, err := r.conn.ListTables()
	if err == nil {
		r.chains, err = r.conn.ListChains()
	}
	if err != nil {
		return nil, fmt.Errorf("read the nftables rules: %w", err)
	}
	r.chains = slices.DeleteFunc(r.chains, func(c *nftables.Chain) bool {
		return families[c.Table.Family] == "" || slices.ContainsFunc(tables, func(t *nftables.Table) bool {
			return nameIn(t, "") == nameIn(c.Table, "") && dormant(t)
		})
	})
	slices.SortStableFunc(r.chains, func(a, b *nftables.Chain) int { return cmp.Compare(priority(a), priority(b)) })
	return r, nil
}

// dormant takes the flag in either byte order, since the library leaves it in the network's.
func dormant(t *nftables.Table) bool {
	return t.Flags&(unix.NFT_TABLE_F_DORMANT|unix.NFT_TABLE_F_DORMANT<<24) != 0
}

func priority(c *nftables.Chain) nftables.ChainPriority {
	if c.Priority == nil {
		return 0
	}
	return *c.Priority
}

// Judge takes p through the hooks in order.
func (r *Rules) Judge(p Packet, hooks ...Hook) (verdict Verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := walk{Rules: r, Packet: p, done: map[name]outcome{}}
	for _, hook := range hooks {
		for _, c := range r.chains {
			if c.Hooknum == nil || Hook(*c.Hooknum) != hook || !p.passes(c.Table.Family) {
				continue
			}
			switch v := w.base(c); v.Fate {
			case Dropped, Diverted:
				return v
			case Unsure:
				verdict = cmp.Or(verdict, v)
			case Passed:
			}
		}
	}
	return verdict
}

const policyOf = "the policy of "

func (w *walk) base(c *nftables.Chain) Verdict {
	self := nameIn(c.Table, c.Name)
	o := w.chain(c.Table, c.Name)
	if o.returns && c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop {
		o.droppedBy = cmp.Or(o.droppedBy, policyOf+self.inWords())
	} else if o.returns {
		o.accepts = true
	}
	v := Verdict{Fate: Unsure, Chain: o.droppedBy, Base: self.String(), Manager: w.manager(c, o.droppedBy)}
	switch {
	case o.divertedBy != "" && !o.accepts:
		v.Fate, v.Chain = Diverted, o.divertedBy
	case o.droppedBy == "":
		return Verdict{}
	case !o.accepts:
		v.Fate = Dropped
	}
	return v
}

func (r *Rules) manager(base *nftables.Chain, droppedBy string) string {
	hasUFW := slices.ContainsFunc(r.chains, func(c *nftables.Chain) bool {
		return nameIn(c.Table, "") == nameIn(base.Table, "") && strings.HasPrefix(c.Name, "ufw")
	})
	switch {
	case base.Table.Name == "firewalld":
		return "firewalld"
	case hasUFW && strings.HasPrefix(droppedBy, policyOf), strings.HasPrefix(droppedBy, "chain ufw"):
		return "ufw"
	case base.Table.Family != nftables.TableFamilyINet && base.Table.Name == "filter" && (base.Name == "INPUT" || base.Name == "OUTPUT"):
		return "iptables"
	}
	return ""
}

func (r *Rules) rulesOf(t *nftables.Table, chain string) (rules []*nftables.Rule, err error) {
	rules, known := r.rules[nameIn(t, chain)]
	if !known {
		if rules, err = r.conn.GetRules(t, &nftables.Chain{Name: chain, Table: t}); err == nil {
			r.rules[nameIn(t, chain)] = rules
		}
	}
	return rules, err
}

// SetsEveryMark names a hook's chain that sets the packet's or the connection's mark with no
// condition, or returns "". Tables whose names start with except are passed over.
func (r *Rules) SetsEveryMark(except string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.chains {
		if c.Hooknum == nil || strings.HasPrefix(c.Table.Name, except) {
			continue
		}
		rules, _ := r.rulesOf(c.Table, c.Name) // a chain that cannot be read is no suspect
		if slices.ContainsFunc(rules, alwaysMarks) {
			return nameIn(c.Table, c.Name).inWords()
		}
	}
	return ""
}

func alwaysMarks(rule *nftables.Rule) bool {
	for _, e := range rule.Exprs {
		switch e.(type) {
		case *expr.Cmp, *expr.Range, *expr.Lookup, *expr.Match:
			return false
		}
		if setsMark(e) {
			return true
		}
	}
	return false
}

func setsMark(e expr.Any) bool {
	switch e := e.(type) {
	case *expr.Meta:
		return e.SourceRegister && e.Key == expr.MetaKeyMARK
	case *expr.Ct:
		return (e.SourceRegister || e.Register == 0) && e.Key == expr.CtKeyMARK // the library drops a source register
	case *expr.Target:
		return e.Name == "MARK" || e.Name == "CONNMARK"
	}
	return false
}
