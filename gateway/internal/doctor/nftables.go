package doctor

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// closingTable is the table with which mmgate-close-workers.service closes the workers' ports.
const closingTable = "closed_workers"

var families = map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}

// chain is a base chain that packets to or from this host pass. The chains of iptables-nft, ufw
// and firewalld are among them.
type chain struct {
	*nftables.Chain
	ufw bool // its table is managed by ufw
}

func (c chain) String() string {
	return fmt.Sprintf("chain %s of table %s %s", c.Name, families[c.Table.Family], c.Table.Name)
}

func (c chain) inbound() bool {
	return *c.Hooknum == *nftables.ChainHookInput || *c.Hooknum == *nftables.ChainHookPrerouting
}

// filters reports whether the chain sees packets of ip's family. An invalid ip stands for both.
func (c chain) filters(ip netip.Addr) bool {
	return !ip.IsValid() || c.Table.Family == nftables.TableFamilyINet || ip.Is4() == (c.Table.Family == nftables.TableFamilyIPv4)
}

// readChains lists the chains of the IP tables that are in force. It needs CAP_NET_ADMIN.
func readChains(conn *nftables.Conn) ([]*nftables.Chain, error) {
	tables, err := conn.ListTables()
	if err != nil {
		return nil, fmt.Errorf("read the nftables tables: %w", err)
	}
	chains, err := conn.ListChains()
	if err != nil {
		return nil, fmt.Errorf("read the nftables chains: %w", err)
	}
	// The library leaves the flags in network byte order.
	const dormant = unix.NFT_TABLE_F_DORMANT | unix.NFT_TABLE_F_DORMANT<<24
	return slices.DeleteFunc(chains, func(c *nftables.Chain) bool {
		return families[c.Table.Family] == "" ||
			slices.ContainsFunc(tables, func(t *nftables.Table) bool { return sameTable(t, c.Table) && t.Flags&dormant != 0 })
	}), nil
}

func sameTable(a, b *nftables.Table) bool { return a.Family == b.Family && a.Name == b.Name }

// readDroppingChains returns the chains that drop what no rule accepts.
func readDroppingChains() (dropping []chain, err error) {
	all, err := readChains(new(nftables.Conn))
	for _, c := range all {
		if c.Hooknum == nil || *c.Hooknum == *nftables.ChainHookForward || *c.Hooknum > *nftables.ChainHookPostrouting {
			continue
		}
		// firewalld's policy is to accept, and its last rule rejects.
		firewalld := c.Table.Name == "firewalld" && c.Name == "filter_INPUT"
		if firewalld || c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop {
			ufw := slices.ContainsFunc(all, func(o *nftables.Chain) bool { return sameTable(o.Table, c.Table) && strings.HasPrefix(o.Name, "ufw") })
			dropping = append(dropping, chain{c, ufw})
		}
	}
	return dropping, err
}

// readClosedPorts returns the ports that closingTable closes.
func readClosedPorts() (ports []uint16, err error) {
	conn := new(nftables.Conn)
	chains, err := readChains(conn)
	i := slices.IndexFunc(chains, func(c *nftables.Chain) bool {
		return c.Table.Family == nftables.TableFamilyINet && c.Table.Name == closingTable && c.Hooknum != nil
	})
	if i < 0 {
		return nil, err
	}
	rules, err := conn.GetRules(chains[i].Table, chains[i])
	if err != nil {
		return nil, fmt.Errorf("read table inet %s: %w", closingTable, err)
	}
	for _, rule := range rules {
		values, err := comparedValues(conn, chains[i].Table, rule)
		if err != nil {
			return nil, fmt.Errorf("read table inet %s: %w", closingTable, err)
		}
		for _, v := range values {
			if len(v) == 2 { // of the fields that its rule tests, only the port has this size
				ports = append(ports, binary.BigEndian.Uint16(v))
			}
		}
	}
	return ports, nil
}

// comparedValues returns the constants in a rule. nft stores a list of one port as a comparison,
// and a longer one as a set.
func comparedValues(conn *nftables.Conn, table *nftables.Table, rule *nftables.Rule) (values [][]byte, err error) {
	for _, e := range rule.Exprs {
		switch e := e.(type) {
		case *expr.Cmp:
			values = append(values, e.Data)
		case *expr.Lookup:
			elements, err := conn.GetSetElements(&nftables.Set{Table: table, Name: e.SetName})
			if err != nil {
				return nil, err
			}
			for _, element := range elements {
				values = append(values, element.Key)
			}
		}
	}
	return values, nil
}
