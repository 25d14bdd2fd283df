package front

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/handshake"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/route"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/upstream"
)

// Snapshot is one loaded config, in the form that the data path reads. It never changes, and a
// connection keeps the snapshot under which it arrived.
type Snapshot struct {
	Config    *config.Config
	Listeners []*Listener

	ports     map[string]*Listener      // by portKey
	zones     map[string]*limit.Limiter // by limit_zone
	routes    map[string]*route.Route
	verifier  handshake.Verifier
	maxConns  int64
	maxFlows  int
	verbosity int // as go-mmproxy's -v

	refs    atomic.Int64 // its connections and flows, plus one while it is in force
	routing *routing.Hold
}

func (srv *Server) newSnapshot(cfg *config.Config, pools *upstream.Plan, access *logs.AccessPlan) *Snapshot {
	s := &Snapshot{
		Config: cfg,
		ports:  map[string]*Listener{},
		zones:  map[string]*limit.Limiter{},
		routes: route.Table(cfg.Pools, pools),
		verifier: handshake.Verifier{
			Modes:      cfg.MTProto.Modes &^ mtproto.Web,
			Window:     cfg.MTProto.Clock,
			IgnoreSkew: cfg.MTProto.IgnoreTimeSkew,
			Replay:     srv.Replay, Clock: srv.Clock, Users: func() int { return srv.Users.Len() },
		},
		maxConns: int64(cmp.Or(cfg.Limits.Connections, ConnectionsThatFit(cfg, len(srv.Loops), srv.OtherDescriptors))),
		maxFlows: flowsThatFit(cfg, len(srv.Loops), srv.OtherDescriptors),
	}
	s.refs.Store(1)
	if cfg.MMProxy != nil {
		s.verbosity = cfg.MMProxy.Verbosity
	} else if cfg.Log.Level <= slog.LevelDebug {
		s.verbosity = traceSteps
	}
	for i := range cfg.Listeners {
		s.Listeners = append(s.Listeners, srv.newListener(s, &cfg.Listeners[i], access))
	}
	return s
}

func (s *Snapshot) release() {
	refs := s.refs.Add(-1)
	if refs == 0 {
		go s.routing.Release()
	}
}

// Listener is one listener of one snapshot. TCP and UDP admit clients through the same methods.
type Listener struct {
	*config.Listener
	Name    string
	Metrics *metrics.Listener // lasts across reloads, as does limiter

	snapshot *Snapshot
	to       *route.Route // nil if only a PROXY header or a rule can choose a destination
	rules    *rules.Table // nil without rules and sni
	proxies  *limit.Set   // the senders of PROXY headers
	allowed  *limit.Set   // nil allows everyone
	cdn      *limit.Set   // site.trusted_proxies, if the listener leads to the site
	limiter  *limit.Limiter
	access   *logs.Access

	tlsConfig *tls.Config // nil unless it terminates TLS

	warnUntrusted sync.Once
}

func (srv *Server) newListener(s *Snapshot, settings *config.Listener, access *logs.AccessPlan) *Listener {
	l := &Listener{
		Listener: settings, Name: settings.Addr.String(), snapshot: s, to: s.routes[settings.To],
		rules: rules.NewTable(settings.AllRules()), proxies: limit.NewSet(settings.ProxyProtocol), access: access.Log(settings.AccessLog),
	}
	if l.Protocol == config.ProtocolMTProto || l.Protocol == config.ProtocolHTTP {
		l.cdn = limit.NewSet(s.Config.Site.TrustedProxies)
	}
	if len(l.Allow)+len(l.Deny) > 0 {
		l.allowed = limit.Allowed(l.Allow, l.Deny)
	}
	old := cmp.Or(srv.Snapshot(), &Snapshot{})
	if before := old.sameListener(settings); before != nil {
		l.Metrics = before.Metrics
		if before.LimitZone == "" {
			l.limiter = before.limiter
		}
	} else {
		l.Metrics = metrics.NewListener(len(srv.Loops))
	}
	l.limiter = cmp.Or(s.zones[l.LimitZone], old.zones[l.LimitZone], l.limiter, limit.NewLimiter())
	if l.LimitZone != "" {
		s.zones[l.LimitZone] = l.limiter
	}
	return l
}

// sameListener returns the listener that has the same address and first port as one of another config, or nil.
func (s *Snapshot) sameListener(other *config.Listener) *Listener {
	for _, l := range s.Listeners {
		if l.Addr.IP == other.Addr.IP && l.Addr.Port == other.Addr.Port && network(l.Listener) == network(other) {
			return l
		}
	}
	return nil
}

// Destinations names the listener's pool and its fallbacks, in order.
func (l *Listener) Destinations() (names []string) {
	for r := l.to; r != nil; r = r.Fallback {
		names = append(names, r.Name)
	}
	return names
}

// opened counts a new connection or flow, which holds the snapshot until closed.
func (l *Listener) opened(loop int, peer netip.Addr) {
	l.snapshot.refs.Add(1)
	traffic := l.Metrics.Loop(loop)
	traffic.Accepted.Add(1)
	traffic.Open.Add(1)
	if !l.Metrics.Outside.Load() && !peer.IsLoopback() && !hostaddr.IsOwn(peer) {
		l.Metrics.Outside.Store(true)
	}
}

func (l *Listener) closed(loop int) {
	l.Metrics.Loop(loop).Open.Add(-1)
	l.snapshot.release()
}

func (l *Listener) routeClient(addr netip.Addr, user string, anonymous bool) route.Client {
	return route.Client{Addr: addr, User: user, Anonymous: anonymous, OnlyFamily: l.snapshot.Config.MMProxy != nil}
}

// hasManySites reports whether the server name chooses among mask sites.
func (l *Listener) hasManySites() bool {
	cfg := l.snapshot.Config
	return l.Protocol == config.ProtocolMTProto && (len(cfg.MTProto.Domains) > 0 || cfg.MTProto.Wildcard && cfg.Site.Enabled())
}

// trusts reports whether sender must name its client in a header, and is believed.
func (l *Listener) trusts(sender netip.Addr) bool {
	return l.proxies.Contains(sender) || l.OwnSenders && hostaddr.IsOwnNow(sender)
}

// warnOfSender tells of the first sender that go-mmproxy would have served and we refuse. Scanners
// would fill the log with any more.
func (l *Listener) warnOfSender(log *slog.Logger, sender netip.Addr) {
	if !l.OwnSenders {
		return
	}
	l.warnUntrusted.Do(func() {
		log.Warn("refused a sender outside this host and the private networks; if it is your load balancer, list it in a file for -allowed-subnets",
			"sender", sender.String())
	})
}

// denies reports whether the access lists keep a client out.
func (l *Listener) denies(client netip.Addr) bool {
	return l.allowed != nil && !l.allowed.Contains(client)
}

// admit applies the access lists and the limits for each address.
func (l *Listener) admit(client netip.Addr) (slot limit.Slot, why reason.Reason) {
	if l.denies(client) {
		return slot, reason.Denied
	}
	if l.cdn.Contains(client) { // its connections carry many visitors
		return slot, reason.None
	}
	slot, verdict := l.limiter.Admit(client, limit.Limits{Conns: l.MaxConnsPerIP, Rate: l.MaxRatePerIP})
	return slot, [...]reason.Reason{limit.TooMany: reason.AddressConns, limit.TooFast: reason.AddressRate}[verdict]
}

// ConnectionsThatFit returns how many clients fit the descriptor limit, at two each, beside so many other descriptors.
func ConnectionsThatFit(cfg *config.Config, loops, other int) int {
	const reserved = 128 // single ports, the store, logs, probes, middle proxy links
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	all := max(int(min(limit.Cur, math.MaxInt32))-cfg.RangeSockets(loops), 0)
	return (all - min(reserved+other+loops*relay.SpareDescriptors, all/2)) / 2
}
