package netsetup

import (
	"encoding/binary"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Registers of 16 bytes: the kernel numbers the same space by words too.
const (
	register     = unix.NFT_REG_1
	registerWord = unix.NFT_REG32_00
)

// markTable tags each connection that we dial, and marks its replies for the
// rules of markEntries. Conntrack also ties ICMP errors and fragments to it.
func markTable(mark uint32) table {
	ours := match("ct mark", &expr.Ct{Key: expr.CtKeyMARK, Register: register}, localReplyMark)
	original, reply := direction("original", 0), direction("reply", 1)
	setCtMark := &expr.Ct{Key: expr.CtKeyMARK, Register: register, SourceRegister: true}
	fromOutside := clause{"iif != " + loopbackName, []expr.Any{
		&expr.Meta{Key: expr.MetaKeyIIF, Register: register},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: word(loopbackIndex)},
	}}
	return table{
		family: nftables.TableFamilyINet,
		name:   fmt.Sprint(markTablePrefix, mark),
		chains: []chain{
			outputChain("mangle", nftables.ChainPriorityMangle,
				[]clause{original, marked(mark), assign("ct mark", setCtMark, localReplyMark)},
				[]clause{reply, ours, setMark(localReplyMark)}),
			{
				Chain: nftables.Chain{Name: "pre", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle},
				text:  "type filter hook prerouting priority mangle;",
				rules: [][]clause{{fromOutside, reply, ours, setMark(remoteReplyMark)}},
			},
		},
	}
}

// outputChain is of type route: the kernel routes a packet again if it changes.
func outputChain(priorityName string, priority *nftables.ChainPriority, rules ...[]clause) chain {
	return chain{
		Chain: nftables.Chain{Name: "out", Type: nftables.ChainTypeRoute, Hooknum: nftables.ChainHookOutput, Priority: priority},
		text:  "type route hook output priority " + priorityName + ";",
		rules: rules,
	}
}

func word(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

func equals(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: data} }

func match(name string, load expr.Any, v uint32) clause {
	return clause{fmt.Sprintf("%s %#x", name, v), []expr.Any{load, equals(word(v))}}
}

func assign(name string, store expr.Any, v uint32) clause {
	return clause{fmt.Sprintf("%s set %#x", name, v), []expr.Any{&expr.Immediate{Register: register, Data: word(v)}, store}}
}

func marked(mark uint32) clause {
	return match("meta mark", &expr.Meta{Key: expr.MetaKeyMARK, Register: register}, mark)
}

func setMark(mark uint32) clause {
	return assign("meta mark", &expr.Meta{Key: expr.MetaKeyMARK, Register: register, SourceRegister: true}, mark)
}

func direction(name string, v byte) clause {
	return clause{"ct direction " + name, []expr.Any{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: register}, equals([]byte{v})}}
}
