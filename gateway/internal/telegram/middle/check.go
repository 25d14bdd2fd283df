package middle

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"mmgate/gateway/internal/telegram/egress"
)

// A Report is the outcome of Check.
type Report struct {
	// Stale holds the errors of documents for which the last good copy stood in.
	Stale []error
	// Fault says that no link could be tried, for lack of a list or the secret.
	Fault *Fault
	DCs   []DCReport // way by way
}

// A DCReport is the outcome for one listed DC and one way out.
type DCReport struct {
	Way    egress.Way
	DC     int
	Server netip.AddrPort // that completed a handshake
	Public netip.Addr     // our address as it saw it
	Fault  *Fault
}

// Check loads the lists and the secret, and opens and closes one link to each
// listed DC by each way out. It writes nothing, so it can run beside a gateway.
func Check(ctx context.Context, o Options) Report {
	var report Report
	var readings [kinds]reading
	var wg sync.WaitGroup
	for k := range kinds {
		if o.source(k) != "" {
			wg.Go(func() { readings[k] = load(ctx, &o, k) })
		}
	}
	wg.Wait()
	var s sources
	for k, r := range readings {
		if r.err != nil {
			r.doc = cached(o.StateDir, kind(k))
			if r.doc != nil {
				report.Stale = append(report.Stale, r.err)
			}
		}
		s.record(kind(k), r)
	}
	report.Fault = s.fault()
	if report.Fault != nil {
		return report
	}
	servers, d := s.merged().Servers, s.dialer(&o)
	for _, way := range o.withDirect(o.ways()) {
		for _, dc := range slices.Sorted(maps.Keys(servers)) {
			report.DCs = append(report.DCs, DCReport{Way: way, DC: dc})
		}
	}
	for i := range report.DCs {
		r := &report.DCs[i]
		wg.Go(func() {
			conn, server, err := d.race(ctx, r.Way, o.Prefer.Order(servers[r.DC]))
			if err != nil {
				r.Fault = faultOf(err)
				return
			}
			r.Server, r.Public = server, conn.public
			_ = conn.Close()
		})
	}
	wg.Wait()
	return report
}
