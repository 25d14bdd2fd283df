package admin

import (
	"io"
	"runtime"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"mmgate/gateway/internal/reason"
)

// maxScrapes is how many scrapes run at once on TCP, and again on the socket. Others wait.
const maxScrapes = 4

func (s *Server) newRegistry() *prometheus.Registry {
	g := s.opts.Gateway
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		g.Metrics.HandshakeSeconds, g.Metrics.SecretsTried, collector{s},
	)
	registry.MustRegister(g.Collectors...)
	return registry
}

func (s *Server) metrics(r *Request) (any, error) {
	release, err := take(r.Context(), s.scrapes[r.local])
	if err != nil {
		return nil, err
	}
	return Raw{"text/plain; version=0.0.4; charset=utf-8", func(w io.Writer) error {
		defer release()
		families, err := s.registry.Gather()
		if err != nil {
			s.opts.Log.Warn("some metrics are missing", "error", err)
		}
		for _, family := range families {
			if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
				return err
			}
		}
		return s.writeBilling(w)
	}}, nil
}

// collector reads the gateway's own counters at each scrape. It describes
// nothing beforehand, so that each metric is spelled out in one place.
type collector struct{ *Server }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	e := emitter{out: out}
	c.collectConnections(e)
	c.collectUsers(e)
	c.collectListeners(e)
	c.collectBackends(e)
}

func (c collector) collectConnections(e emitter) {
	t := c.opts.Gateway.Metrics
	gauge := func(name, help string, n *atomic.Int64) { e.gauge(name, help, float64(n.Load())) }
	gauge("connections", "Open TCP clients, in any state.", &t.Open)
	gauge("waiting_connections", "Clients that have yet to finish a handshake.", &t.Waiting)
	gauge("tls_handshakes", "Clients whose TLS handshake has been answered and is not over.", &t.TLSHandshakes)
	gauge("masked_connections", "Clients that are connected to the mask site.", &t.Masked)
	e.count("masked_total", "Clients sent to the mask site.", &t.MaskedTotal)
	e.count("moved_ports_total", "Transparent dials from another port than the client's.", &t.MovedPorts)
	e.count("own_address_total", "Transparent dials that could not show the client's address.", &t.OwnAddress)
	e.count("unknown_dcs_total", "Clients that asked for an unknown DC and got the default one.", &t.UnknownDCs)
	e.count("fallbacks_total", "Clients sent to a pool's fallback.", &t.Fallbacks)
	e.count("accept_errors_total", "Failures to accept a client, usually for lack of descriptors.", &t.AcceptErrors)
	e.count("panics_total", "Connections ended by a bug in the gateway.", &t.Panics)
	const reloads = "Reloads of the config."
	e.with("result", "ok").count("reloads_total", reloads, &t.Reloads)
	e.with("result", "failed").count("reloads_total", reloads, &t.BadReloads)
}

func (c collector) collectUsers(e emitter) {
	directory, scan := c.opts.Users, c.opts.Gateway.Resolver.Stats()
	e.with("version", c.opts.Version).with("go", runtime.Version()).with("kernel", scan.Kernel).
		gauge("build_info", "Always 1. The labels name the release and the scan kernel.", 1)
	e.gauge("users", "Users from all sources.", float64(directory.Len()))
	e.gauge("users_online", "Users with a connection to this process.", float64(directory.Online()))
	e.gauge("store_ok", "0 while the store is failing and changes are refused.", one(directory.StoreHealth() == nil))
	e.gauge("user_files_failing", "User files whose last good users are served in their place.", float64(len(directory.FileErrors())))
	e.gauge("hints", "Hints held about which user is at which address.", float64(scan.Hints))
	e.gauge("scan_queue", "Handshakes that wait for a scan of all secrets.", float64(scan.Queued))
	e.counter("scans_total", "Handshakes answered from the scan queue.", float64(scan.Scans))
	e.counter("scans_shed_total", "Handshakes dropped from a full scan queue.", float64(scan.Shed))
	e.counter("scans_skipped_total", "Scans that left out the users with a domain, to stay within their share of the CPU.", float64(scan.Skipped))
}

func (c collector) collectListeners(all emitter) {
	for _, l := range c.opts.Gateway.Listeners() {
		e, totals := all.with("listener", l.Addr).with("protocol", l.Protocol), l.Metrics.Totals()
		e.counter("listener_accepted_total", "Connections or UDP flows accepted.", float64(totals.Accepted))
		e.gauge("listener_connections", "Open connections or UDP flows.", float64(totals.Open))
		e.bytes("listener_bytes_total", "Bytes from clients (up) and to them (down).", float64(totals.Up), float64(totals.Down))
		for _, why := range reason.All() {
			e.with("reason", why.String()).count("refused_total", "Clients that were refused, masked or cut.", &l.Metrics.Refused[why])
		}
	}
}

func (c collector) collectBackends(all emitter) {
	for _, b := range c.opts.Gateway.Pools.Snapshot() {
		e := all.with("pool", b.Pool).with("backend", b.Addr)
		e.gauge("backend_up", "1 while the backend is healthy.", one(b.Healthy))
		e.gauge("backend_drained", "1 while the operator keeps new clients from the backend.", one(b.Drained))
		e.gauge("backend_connections", "Open connections to the backend.", float64(b.Active))
		e.counter("backend_accepted_total", "Clients given to the backend.", float64(b.Total))
		e.counter("backend_failures_total", "Clients that did not get through to the backend.", float64(b.Failures))
		e.bytes("backend_bytes_total", "Bytes to the backend (up) and from it (down).", float64(b.BytesUp), float64(b.BytesDown))
	}
}

func one(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}

// emitter sends metrics that share some labels.
type emitter struct {
	out           chan<- prometheus.Metric
	names, values []string
}

func (e emitter) with(name, value string) emitter {
	n := len(e.names)
	return emitter{e.out, append(e.names[:n:n], name), append(e.values[:n:n], value)}
}

func (e emitter) emit(kind prometheus.ValueType, name, help string, value float64) {
	desc := prometheus.NewDesc("mmgate_"+name, help, e.names, nil)
	metric, err := prometheus.NewConstMetric(desc, kind, value, e.values...)
	if err != nil { // a label that is not UTF-8
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	e.out <- metric
}

func (e emitter) gauge(name, help string, value float64) {
	e.emit(prometheus.GaugeValue, name, help, value)
}

func (e emitter) counter(name, help string, value float64) {
	e.emit(prometheus.CounterValue, name, help, value)
}

func (e emitter) count(name, help string, n *atomic.Int64) { e.counter(name, help, float64(n.Load())) }

func (e emitter) bytes(name, help string, up, down float64) {
	e.with("direction", "up").counter(name, help, up)
	e.with("direction", "down").counter(name, help, down)
}
