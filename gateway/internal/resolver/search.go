package resolver

import (
	"net/netip"
	"slices"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver/internal/kernel"
	"mmgate/gateway/internal/sni"
)

// Searcher holds the buffers for one goroutine's searches. Give each event loop its own.
type Searcher struct {
	resolver *Resolver
	settings *settings
	probe    *kernel.Probe
	likely   []mtproto.Secret // the hints tried so far
	search   search
	onLoop   *loopWorker // nil until Submit needs it
}

// search is the progress made on one handshake.
type search struct {
	Result
	kind Kind
	from netip.Addr

	// An opening's tag has only 32 bits, so among a million secrets a wrong one fits one opening in
	// 1,400. A fit that names an unknown DC is therefore held back until no better one can turn up.
	doubtful    mtproto.Secret
	hasDoubtful bool
}

// NewSearcher returns a Searcher of r's secrets.
func (r *Resolver) NewSearcher() *Searcher {
	return &Searcher{resolver: r, probe: new(kernel.Probe)}
}

// Try answers Found, Stranger or NeedsScan within some tens of microseconds. It tries the users whose
// domain the hello names, the secrets last seen at this address, and then all users without a domain
// if they are few, or else the prefix's and the most recent secrets. While no user has a domain, it
// does not allocate once its buffers have grown.
func (s *Searcher) Try(h Handshake) Result {
	s.begin(h)
	domain, inUse := s.domainTable(h)
	if !s.fitsLoop(domain) {
		domain = table{}
	}
	switch {
	case inUse && s.scan(domain, 0, domain.len):
		s.search.ByDomain = true
	case s.tryLikelyUsers(h.From):
	case !inUse:
		s.scan(domain, 0, domain.len)
	}
	return s.search.Result
}

func (s *Searcher) tryLikelyUsers(from netip.Addr) bool {
	ts, span := s.resolver.secrets.current.Load(), s.probe.Span()
	limit := max(2, span)
	exact, prefix := placesOf(from)
	t := ts.get(noDomain)
	switch {
	case s.tryPlace(exact, limit):
		return true
	case t.len > span:
		return s.tryPlace(prefix, limit) || s.tryLikely(s.resolver.recent.appendTo(s.likely), limit)
	case s.scan(t, 0, t.len):
		return true
	case t.len < ts.secrets:
		return false
	}
	s.conclude()
	return true
}

// domainTable is secretSet.forName for a handshake's server name. The table is empty if it has none.
func (s *Searcher) domainTable(h Handshake) (t table, inUse bool) {
	if h.Kind != Hello || s.resolver.secrets.current.Load().withDomain() == 0 {
		return table{}, false
	}
	name, _ := sni.ServerName(h.Bytes) // a malformed hello names no domain
	return s.resolver.secrets.forName(name)
}

// fitsLoop reports whether a domain's table is small enough for an event loop to scan in one go.
func (s *Searcher) fitsLoop(t table) bool { return t.len <= min(smallDomain, 8*s.probe.Span()) }

func (s *Searcher) begin(h Handshake) {
	s.settings = s.resolver.settings.Load()
	s.likely = s.likely[:0]
	s.search = search{kind: h.Kind, from: h.From}
	if h.Kind == Hello {
		s.probe.Hello(s.settings.kernels, h.Bytes)
	} else {
		s.probe.Opening(s.settings.kernels, h.Bytes)
	}
}

// tryPlace tries the secrets seen at p. Like the methods below, it reports whether the search is over.
func (s *Searcher) tryPlace(p place, limit int) bool {
	return s.tryLikely(s.settings.hints.appendAt(s.likely, p), limit)
}

// tryLikely takes s.likely with more secrets appended, and tries the new ones until it has tried limit in all.
func (s *Searcher) tryLikely(likely []mtproto.Secret, limit int) bool {
	old := len(s.likely)
	s.likely = likely[:old]
	for _, secret := range likely[old:] {
		if len(s.likely) >= limit || slices.Contains(s.likely[:old], secret) {
			continue
		}
		s.likely = append(s.likely, secret)
		s.search.Tried++
		// Among so few secrets a fit is no accident, whatever its DC.
		if _, ok := s.probe.Try(secret); ok {
			s.settle(secret)
			return true
		}
	}
	return false
}

// scan tries t's secrets at positions from to to.
func (s *Searcher) scan(t table, from, to int) bool {
	for from < to {
		base := from - from%kernel.ChunkLen
		end := min(to, base+kernel.ChunkLen)
		at, dc := s.probe.Next(t.chunks[base/kernel.ChunkLen], from-base, end-base)
		if at >= 0 {
			end = base + at + 1
		}
		s.search.Tried += end - from
		if at >= 0 && s.consider(t.at(base+at), dc) {
			return true
		}
		from = end
	}
	return false
}

// consider weighs a secret that a scan found to fit.
func (s *Searcher) consider(secret mtproto.Secret, dc int16) bool {
	if known := s.settings.knownDC; s.search.kind == Opening && known != nil && !known(dc) {
		if !s.search.hasDoubtful && s.resolver.secrets.has(secret) {
			s.search.doubtful, s.search.hasDoubtful = secret, true
		}
		return false
	}
	if s.settle(secret); s.search.Verdict == Stranger {
		// A removed customer: the next retry from there costs one try.
		exact, _ := placesOf(s.search.from)
		s.settings.hints.put(hint{exact, secret})
	}
	return true
}

// settle ends the search with the secret that made the handshake.
func (s *Searcher) settle(secret mtproto.Secret) {
	s.search.Verdict = Stranger
	if s.resolver.secrets.has(secret) {
		s.search.Verdict, s.search.Secret = Found, secret
	}
}

// conclude ends a search that has tried every secret.
func (s *Searcher) conclude() {
	s.search.Verdict = Stranger
	if s.search.hasDoubtful {
		s.settle(s.search.doubtful)
	}
}
