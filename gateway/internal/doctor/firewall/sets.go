package firewall

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

type set struct {
	interval bool
	elements []nftables.SetElement // by key, and an interval's end ahead of the next one's start
}

// setOf returns nil for a set that cannot be read.
func (r *Rules) setOf(t *nftables.Table, setName string) *set {
	if s, known := r.sets[nameIn(t, setName)]; known {
		return s
	}
	r.sets[nameIn(t, setName)] = nil
	about, err := r.conn.GetSetByName(t, setName)
	if err != nil {
		return nil
	}
	elements, err := r.conn.GetSetElements(about)
	if err != nil {
		return nil
	}
	slices.SortFunc(elements, func(a, b nftables.SetElement) int {
		if order := bytes.Compare(a.Key, b.Key); order != 0 {
			return order
		}
		return int(truthOf(b.IntervalEnd)) - int(truthOf(a.IntervalEnd))
	})
	r.sets[nameIn(t, setName)] = &set{about.Interval, elements}
	return r.sets[nameIn(t, setName)]
}

// lookUp returns the element only if it surely fits.
func (r *Rules) lookUp(t *nftables.Table, l *expr.Lookup, regs *registers) (truth, *nftables.SetElement) {
	s := r.setOf(t, l.SetName)
	if s == nil {
		return maybe, nil
	}
	if len(s.elements) == 0 {
		return no, nil
	}
	key := regs.get(l.SourceRegister, len(s.elements[len(s.elements)-1].Key))
	if key == nil {
		return maybe, nil
	}
	var found, wildcard *nftables.SetElement
	for i := range s.elements {
		switch e := &s.elements[i]; {
		case len(e.Key) == 0:
			wildcard = e
		case e.KeyEnd != nil: // ranges of several fields, whose lengths the library does not give
			return maybe, nil
		case bytes.Equal(e.Key, key), s.interval && bytes.Compare(e.Key, key) < 0:
			found = e
		}
	}
	if found == nil || found.IntervalEnd {
		found = wildcard
	}
	return truthOf(found != nil), found
}

// verdictIn returns the value of a verdict map's element, or nil.
func verdictIn(e *nftables.SetElement) (v *expr.Verdict) {
	if e == nil {
		return nil
	}
	attributes, _ := nl.ParseRouteAttr(e.Val) // with none, the verdict is unknown
	var chain string
	for _, a := range attributes {
		if a.Attr.Type == unix.NFTA_VERDICT_CODE && len(a.Value) == wordLen {
			v = &expr.Verdict{Kind: expr.VerdictKind(int32(binary.BigEndian.Uint32(a.Value)))}
		} else if a.Attr.Type == unix.NFTA_VERDICT_CHAIN {
			chain = unix.ByteSliceToString(a.Value)
		}
	}
	if v != nil {
		v.Chain = chain
	}
	return v
}
