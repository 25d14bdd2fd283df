package rules

import (
	"slices"
	"strings"
)

// ShadowedBy returns the position of an earlier rule that takes the clients of rule i, if none is
// left for it. It compares rule with rule and name with name, so it misses a rule that only several
// subnets or regular expressions cover between them. It never reports a rule that can match.
func (t *Table) ShadowedBy(i int) (earlier int, shadowed bool) {
	r := &t.rules[i]
	names := r.patterns()
	if len(r.Names) == 0 {
		names = slices.Values([]string{"*"})
	}
	for pattern := range names {
		earlier = t.firstCovering(i, pattern)
		if earlier == i {
			return 0, false
		}
	}
	return earlier, true
}

// firstCovering returns the first rule that takes all whom rule i would take by this pattern, or else i.
func (t *Table) firstCovering(i int, pattern string) int {
	covers := func(r *compiled) bool { return r.coversButForName(&t.rules[i]) }
	first := t.firstBefore(i, t.prefixes[""], covers)
	if !IsRegexp(pattern) {
		// No pattern has the label "*" where it is indexed, so a wildcard fits only wider wildcards.
		t.eachIndexed(pattern, func(positions []int) { first = t.firstBefore(first, positions, covers) })
	}
	isName := !IsRegexp(pattern) && !strings.Contains(pattern, "*")
	return t.firstBefore(first, t.unindexed, func(r *compiled) bool {
		return covers(r) && (len(r.Names) == 0 || slices.Contains(r.Names, pattern) || isName && matchesAny(r.nameRegexps, pattern))
	})
}

func (r *compiled) coversButForName(later *compiled) bool {
	coversPorts := func(q Ports) bool {
		return slices.ContainsFunc(r.Ports, func(p Ports) bool { return p.Contains(q.First) && p.Contains(q.Last) })
	}
	return later.sends&^r.sends == 0 &&
		(r.clients == nil || all(later.Clients, r.clients.ContainsPrefix)) &&
		(len(r.Ports) == 0 || all(later.Ports, coversPorts)) &&
		coversList(r.Versions, later.Versions) && coversList(r.ALPN, later.ALPN)
}

func coversList[T comparable](wide, narrow []T) bool {
	return len(wide) == 0 || all(narrow, func(entry T) bool { return slices.Contains(wide, entry) })
}

// all is false for no entries, since such a condition fits every client.
func all[T any](entries []T, covered func(T) bool) bool {
	return len(entries) > 0 && !slices.ContainsFunc(entries, func(entry T) bool { return !covered(entry) })
}
