package middle

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"mmgate/gateway/internal/telegram"
)

// A Report is the outcome of Check.
type Report struct {
	// Stale holds the errors of documents for which the last good copy stood in.
	Stale []error
	// Fault says that no link could be tried, for lack of a list or the secret.
	Fault *Fault
	DCs   []DCReport
}

// A DCReport is the outcome for one listed DC.
type DCReport struct {
	DC     int
	Server netip.AddrPort // that completed a handshake
	Public netip.Addr     // our address as it saw it
	Fault  *Fault
}

// Check loads the lists and the secret, and opens and closes one link to each
// listed DC. It writes nothing, so it can run beside a gateway.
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
	report.DCs = make([]DCReport, len(servers))
	for i, dc := range slices.Sorted(maps.Keys(servers)) {
		wg.Go(func() {
			conn, server, err := telegram.Race(ctx, o.Prefer.Order(servers[dc]), d.dial)
			report.DCs[i] = (DCReport{DC: dc, Server: server, Public: conn.public})
			if err != nil {
				report.DCs[i].Fault = faultOf(err)
				return
			}
			_ = conn.Close()
		})
	}
	wg.Wait()
	return report
}
