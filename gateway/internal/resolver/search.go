package resolver

import (
	"net/netip"
	"slices"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver/internal/kernel"
)

// Searcher holds the buffers for one goroutine's searches. Give each event loop its own.
type Searcher struct {
	resolver *Resolver
	settings *settings
	probe    *kernel.Probe
	likely   []mtproto.Secret // the hints looked up so far
	search   search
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

// Try answers Found, Stranger or NeedsScan within some tens of microseconds, and does not allocate
// once its buffers have grown. It tries the secrets last seen at this address, and then the whole
// table if that costs less than handing it to a worker, or else the prefix's and the most recent secrets.
func (s *Searcher) Try(h Handshake) Result {
	s.begin(h)
	live, span := s.resolver.secrets.current.Load().live, s.probe.Span()
	limit := max(2, span)
	exact, prefix := placesOf(h.From)
	switch {
	case s.tryPlace(exact, limit):
	case live.len <= span:
		if !s.scan(live, 0, live.len) {
			s.conclude()
		}
	case s.tryPlace(prefix, limit):
	default:
		s.tryLikely(s.resolver.recent.appendTo(s.likely), limit)
	}
	return s.search.Result
}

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

// tryLikely takes s.likely with more secrets appended, and tries the new ones until the search has tried limit.
func (s *Searcher) tryLikely(likely []mtproto.Secret, limit int) bool {
	old := s.likely
	s.likely = likely
	for _, secret := range likely[len(old):] {
		if s.search.Tried >= limit || slices.Contains(old, secret) {
			continue
		}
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
