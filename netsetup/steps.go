package netsetup

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// set holds entries by name.
type set map[string]entry

func setOf(entries []entry) set {
	s := set{}
	for _, e := range entries {
		s.add(e)
	}
	return s
}

func (s set) add(e entry)      { s[e.String()] = e }
func (s set) has(e entry) bool { return s[e.String()] != nil }

// ordered lists routes, then rules, then tables.
func (s set) ordered() []entry {
	names := slices.SortedFunc(maps.Keys(s), func(a, b string) int {
		return cmp.Or(cmp.Compare(rank(s[a]), rank(s[b])), cmp.Compare(a, b))
	})
	entries := make([]entry, len(names))
	for i, name := range names {
		entries[i] = s[name]
	}
	return entries
}

func rank(e entry) int {
	switch e.(type) {
	case route:
		return 0
	case rule:
		return 1
	}
	return 2
}

// found is an entry of ours that is installed.
type found struct {
	entry
	kept    bool
	damaged bool
}

// A goal says how the installed entries should change.
type goal struct {
	want    set             // must be installed
	keep    bool            // and must stay when no process needs them
	release set             // no longer kept
	claimed map[string]bool // claim keys of what other processes need
}

type step struct {
	entry
	kept   bool
	delete bool
}

// steps returns the changes that turn installed into g. After an interruption
// it returns those that remain. Additions come first, so an entry
// that changes its tag is never absent.
func (g goal) steps(installed []found) []step {
	kept, missing := g.kept(installed), set{}
	stays := func(e entry) bool { return g.want.has(e) || kept.has(e) || g.claimed[claimKey(e)] }
	for _, f := range installed {
		if stays(f.entry) {
			missing.add(f.entry)
		}
	}
	maps.Copy(missing, g.want)

	var removals []step
	for _, f := range slices.Backward(installed) {
		_, isRule := f.entry.(rule)
		_, isRoute := f.entry.(route)
		retagged := f.kept != kept.has(f.entry)
		switch {
		case !stays(f.entry), retagged && isRule: // the rule with the other tag is a second rule
			removals = append(removals, step{entry: f.entry, kept: f.kept, delete: true})
		case isRoute, !retagged && (!f.damaged || !g.want.has(f.entry)): // a route has no tag
			delete(missing, f.String())
		}
	}
	var additions []step
	for _, e := range missing.ordered() {
		additions = append(additions, step{entry: e, kept: kept.has(e)})
	}
	return append(additions, removals...)
}

// kept returns what stays, once g is reached, though no process needs it.
func (g goal) kept(installed []found) set {
	kept := set{}
	if g.keep {
		maps.Copy(kept, g.want)
	}
	for _, f := range installed {
		if f.kept && !g.release.has(f.entry) {
			kept.add(f.entry)
		}
	}
	for _, e := range kept.ordered() {
		for _, needed := range dependencies(e, installed) {
			kept.add(needed)
		}
	}
	return kept
}

// dependencies lists the entries that e depends on. Configs share these, so they stay
// when one config goes down and another keeps e.
func dependencies(e entry, installed []found) []entry {
	if t, ok := e.(table); ok && strings.HasPrefix(t.name, natTablePrefix) {
		v6 := t.family == nftables.TableFamilyIPv6
		return []entry{route{v6}, localReplyRule(v6)}
	}
	r, ok := e.(rule)
	if !ok {
		return nil
	}
	entries := []entry{route{r.v6}}
	switch {
	case r.protocol == unix.IPPROTO_UDP:
		entries = append(entries, icmpRule(r.from))
	case r.mark == remoteReplyMark:
		entries = append(entries, localReplyRule(r.v6))
		for _, f := range installed {
			if t, ok := f.entry.(table); ok && f.kept && strings.HasPrefix(t.name, markTablePrefix) {
				entries = append(entries, t)
			}
		}
	}
	return entries
}
