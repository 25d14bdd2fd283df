package netsetup

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	markTablePrefix    = "mmgate_marks_"
	rewriteTablePrefix = "mmgate_udp_"
	natTablePrefix     = "mmgate_udpnat_"
	timeoutTablePrefix = "mmgate_timeout_"
	mssTablePrefix     = "mmgate_mss_"

	// keptChain is empty and has no hook. It says that its table is kept.
	keptChain = "kept"
)

var (
	tablePrefixes = []string{markTablePrefix, rewriteTablePrefix, natTablePrefix, timeoutTablePrefix, mssTablePrefix}
	ownTableName  = regexp.MustCompile("^(" + strings.Join(tablePrefixes, "|") + ")[0-9a-f_]+$")

	familyNames = map[nftables.TableFamily]string{
		nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6",
	}
)

// table is a whole nftables table. Its name spells out every value that its
// content depends on, so processes that share a name agree on the content.
type table struct {
	family      nftables.TableFamily
	name        string
	set         *nftables.Set // or nil
	setText     string
	timeout     *expr.CtTimeout // or nil
	timeoutText string
	chains      []chain
	optional    bool // most backends work without it
}

type chain struct {
	nftables.Chain
	text  string // type, hook and priority, as nft spells them
	rules [][]clause
}

// A clause is a match or a statement, as nft spells it and as the kernel takes it.
type clause struct {
	text  string
	exprs []expr.Any
}

func (t table) path() string   { return familyNames[t.family] + " " + t.name }
func (t table) String() string { return "nft table " + t.path() }

func (t table) commands() []string {
	lines := []string{"nft add table " + t.path()}
	if t.set != nil {
		lines = append(lines, fmt.Sprintf("nft add set %s %s '{ %s }'", t.path(), t.set.Name, t.setText))
	}
	if t.timeout != nil {
		lines = append(lines, fmt.Sprintf("nft add ct timeout %s %s '{ %s }'", t.path(), timeoutObject, t.timeoutText))
	}
	for _, c := range t.chains {
		lines = append(lines, fmt.Sprintf("nft add chain %s %s '{ %s }'", t.path(), c.Name, c.text))
		for _, clauses := range c.rules {
			line := "nft add rule " + t.path() + " " + c.Name
			for _, cl := range clauses {
				line += " " + cl.text
			}
			lines = append(lines, line)
		}
	}
	return append(lines, "nft add chain "+t.path()+" "+keptChain)
}

func (t table) message() *nftables.Table { return &nftables.Table{Family: t.family, Name: t.name} }

// add replaces the table in one transaction, so no packet meets half of it.
func (t table) add(kept bool) error {
	var conn nftables.Conn
	if t.chains == nil { // another process's, known by name alone: only its tag can change
		return t.tag(&conn, kept)
	}
	conn.DelTable(conn.AddTable(t.message())) // deleting alone would fail if there is none
	m := conn.AddTable(t.message())
	if t.set != nil {
		set := *t.set
		set.Table = m
		if err := conn.AddSet(&set, nil); err != nil {
			return err
		}
	}
	if t.timeout != nil {
		conn.AddObj(&nftables.NamedObj{Table: m, Name: timeoutObject, Type: nftables.ObjTypeCtTimeout, Obj: t.timeout})
	}
	for _, c := range t.chains {
		c.Table = m
		conn.AddChain(&c.Chain)
		for _, clauses := range c.rules {
			r := &nftables.Rule{Table: m, Chain: &c.Chain}
			for _, cl := range clauses {
				r.Exprs = append(r.Exprs, cl.exprs...)
			}
			conn.AddRule(r)
		}
	}
	return t.tag(&conn, kept)
}

// tag ends conn's transaction by adding or removing the chain that keeps t.
func (t table) tag(conn *nftables.Conn, kept bool) error {
	marker := conn.AddChain(&nftables.Chain{Table: t.message(), Name: keptChain})
	if !kept {
		conn.DelChain(marker)
	}
	return conn.Flush()
}

func (t table) remove(bool) error {
	var conn nftables.Conn
	conn.DelTable(t.message())
	return ignoring(conn.Flush(), unix.ENOENT)
}

// intact reports whether the installed table has each chain, with all its rules.
func (t table) intact() bool {
	var conn nftables.Conn
	for _, c := range t.chains {
		rules, err := conn.GetRules(t.message(), &c.Chain)
		if err != nil || len(rules) != len(c.rules) {
			return false
		}
	}
	return true
}

// findTables lists our tables, and checks the shape of those that are wanted.
func findTables(wanted set) ([]found, error) {
	var conn nftables.Conn
	messages, err := conn.ListTables()
	if err != nil {
		return nil, fmt.Errorf("list the nftables tables: %w", err)
	}
	var all []found
	for _, m := range messages {
		if !ownTableName.MatchString(m.Name) {
			continue
		}
		t := table{family: m.Family, name: m.Name}
		if w, ok := wanted[t.String()].(table); ok {
			t = w
		}
		_, err := conn.ListChain(m, keptChain)
		dormant := m.Flags != 0
		all = append(all, found{entry: t, kept: err == nil, damaged: dormant || !t.intact()})
	}
	return all, nil
}
