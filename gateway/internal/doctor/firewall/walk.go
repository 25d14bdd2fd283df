package firewall

import (
	"bytes"
	"cmp"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A walk is one packet's way through the rules.
type walk struct {
	*Rules
	Packet
	remarked bool // a rule may have changed a mark
	done     map[name]outcome
}

// An outcome is all that a chain may do with the packet.
type outcome struct {
	accepts, returns      bool
	droppedBy, divertedBy string
}

func (o outcome) or(other outcome) outcome {
	return outcome{
		o.accepts || other.accepts, o.returns || other.returns,
		cmp.Or(o.droppedBy, other.droppedBy), cmp.Or(o.divertedBy, other.divertedBy),
	}
}

// truth is whether a test holds. The least of several is their conjunction.
type truth uint8

const (
	no truth = iota
	maybe
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

// divert is a verdict of our own, beside the kernel's.
const divert expr.VerdictKind = 1 << 16

// chain needs no bound on its depth, since the kernel refuses loops.
func (w *walk) chain(t *nftables.Table, chain string) (o outcome) {
	self := nameIn(t, chain)
	if known, ok := w.done[self]; ok {
		return known
	}
	w.done[self] = outcome{returns: true} // for a loop made of two rule sets, read on either side of a reload
	defer func() { w.done[self] = o }()
	rules, err := w.rulesOf(t, chain)
	if err != nil {
		return outcome{accepts: true, returns: true, droppedBy: self.inWords()}
	}
	for _, rule := range rules {
		holds, v := w.rule(t, rule)
		if holds == no {
			continue
		}
		result, goesOn := w.follow(t, self, v)
		if o = o.or(result); holds == yes && !goesOn {
			return o
		}
	}
	o.returns = true
	return o
}

// follow carries a verdict out. goesOn says that the next rule may see the packet.
func (w *walk) follow(t *nftables.Table, self name, v *expr.Verdict) (o outcome, goesOn bool) {
	if v == nil { // from a map that could not be looked into
		return outcome{accepts: true, droppedBy: self.inWords()}, true
	}
	switch v.Kind {
	case expr.VerdictAccept, expr.VerdictQueue:
		o.accepts = true
	case expr.VerdictDrop:
		o.droppedBy = self.inWords()
	case divert:
		o.divertedBy = self.inWords()
	case expr.VerdictReturn:
		o.returns = true
	case expr.VerdictGoto:
		o = w.chain(t, v.Chain)
	case expr.VerdictJump:
		o = w.chain(t, v.Chain)
		goesOn, o.returns = o.returns, false
	default:
		goesOn = true
	}
	return o, goesOn
}

// rule returns whether the rule gives the packet a verdict, and which.
func (w *walk) rule(t *nftables.Table, rule *nftables.Rule) (truth, *expr.Verdict) {
	var regs registers
	holds := yes
	for _, e := range rule.Exprs {
		if setsMark(e) {
			w.remarked = true
			continue
		}
		if v := verdictOf(e); v != nil {
			return holds, v
		}
		if l, ok := e.(*expr.Lookup); ok && l.IsDestRegSet && l.DestRegister == unix.NFT_REG_VERDICT {
			found, element := w.lookUp(t, l, &regs)
			return min(holds, found), verdictIn(element)
		}
		if holds = min(holds, w.step(t, e, &regs)); holds == no {
			break
		}
	}
	return no, nil
}

func verdictOf(e expr.Any) *expr.Verdict {
	target := ""
	switch e := e.(type) {
	case *expr.Verdict:
		return e
	case *expr.Reject:
		target = "REJECT"
	case *expr.Redir:
		target = "DNAT"
	case *expr.NAT:
		if e.Type == expr.NATTypeDestNAT {
			target = "DNAT"
		}
	case *expr.Queue, *expr.SynProxy:
		target = "NFQUEUE"
	case *expr.Target:
		target = e.Name
	}
	switch target {
	case "REJECT":
		return &expr.Verdict{Kind: expr.VerdictDrop}
	case "DNAT", "REDIRECT":
		return &expr.Verdict{Kind: divert}
	case "NFQUEUE", "SYNPROXY": // something else takes the packet from here
		return &expr.Verdict{Kind: expr.VerdictAccept}
	}
	return nil
}

// step runs an expression that loads a register or tests one.
func (w *walk) step(t *nftables.Table, e expr.Any, regs *registers) truth {
	switch e := e.(type) {
	case *expr.Cmp:
		return regs.test(e.Register, len(e.Data), func(v []byte) bool { return satisfies(e.Op, bytes.Compare(v, e.Data)) })
	case *expr.Range:
		return regs.test(e.Register, len(e.FromData), func(v []byte) bool { return within(v, e.FromData, e.ToData) == (e.Op == expr.CmpOpEq) })
	case *expr.Lookup:
		found, _ := w.lookUp(t, e, regs)
		if e.IsDestRegSet {
			regs.put(e.DestRegister, nil)
		}
		if e.Invert {
			return yes - found
		}
		return found
	case *expr.Match:
		return w.match(e)
	case *expr.Limit: // one packet is within any rate, quota or count
		return truthOf(!e.Over)
	case *expr.Quota:
		return truthOf(!e.Over)
	case *expr.Connlimit:
		return truthOf(e.Flags&expr.NFT_CONNLIMIT_F_INV == 0)
	case *expr.Dynset:
		holds := yes
		for _, inner := range e.Exprs {
			holds = min(holds, w.step(t, inner, regs))
		}
		return holds
	case *expr.Objref, *expr.Exthdr:
		*regs = registers{}
		return maybe
	}
	w.load(e, regs)
	return yes
}

func satisfies(op expr.CmpOp, order int) bool {
	return map[expr.CmpOp]bool{
		expr.CmpOpEq: order == 0, expr.CmpOpNeq: order != 0, expr.CmpOpLt: order < 0,
		expr.CmpOpLte: order <= 0, expr.CmpOpGt: order > 0, expr.CmpOpGte: order >= 0,
	}[op]
}

func within(v, first, last []byte) bool {
	return bytes.Compare(first, v) <= 0 && bytes.Compare(v, last) <= 0
}
