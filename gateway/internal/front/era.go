package front

import (
	"cmp"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/sni"
	"mmgate/gateway/internal/upstream"
)

// era is one loaded config, in the form that the data path reads. It never changes, and a connection
// keeps the era in which it arrived.
type Snapshot struct {
	Config    *config.Config
	Listeners []*Listener
	routes    map[string]*route // by a pool's name, and config.ToTelegram

	modes     mtproto.Mode
	window    mtproto.Window
	maxConns  int64
	verbosity int // as go-mmproxy's -v

	holders        atomic.Int64 // its connections, and one while it is in force
	releaseRouting func()
}

// Listener is one listener in one era.
type Listener struct {
	*config.Listener
	era *Snapshot

	Name    string
	to      *route     // nil: only a header or a server name leads anywhere
	names   *sni.Table // nil without sni
	proxies *limit.Set // the senders of PROXY headers
	allowed *limit.Set // nil: everyone
	access  *logs.Access

	warnUntrusted sync.Once // of the first sender that go-mmproxy mode's default refuses

	// These two pass from era to era.
	Metrics *metrics.Listener
	limiter *limit.Limiter
}

// route is a destination, and through fallback those that stand in for it.
type route struct {
	name     string
	settings *config.Pool // nil: Telegram
	pool     *upstream.Pool
	fallback *route
}

func (g *Server) newEra(cfg *config.Config, pools *upstream.Plan, access *logs.AccessPlan) *Snapshot {
	e := &Snapshot{
		Config:   cfg,
		routes:   map[string]*route{config.ToTelegram: {name: config.ToTelegram}},
		modes:    Modes(cfg.MTProto.Modes),
		window:   mtproto.Window{Ahead: cfg.MTProto.ClockAhead, Behind: cfg.MTProto.ClockBehind},
		maxConns: int64(cmp.Or(cfg.Limits.Connections, ConnectionsThatFit(len(g.Loops), g.OtherDescriptors))),
	}
	e.holders.Store(1)
	if cfg.MMProxy != nil {
		e.verbosity = cfg.MMProxy.Verbosity
	} else if cfg.Log.Level <= slog.LevelDebug {
		e.verbosity = traceSteps
	}
	for name, p := range cfg.Pools {
		e.routes[name] = &route{name: name, settings: p, pool: pools.Pool(name)}
	}
	for name, p := range cfg.Pools {
		e.routes[name].fallback = e.routes[p.Fallback]
	}
	for i := range cfg.Listeners {
		e.Listeners = append(e.Listeners, g.newEntrance(e, &cfg.Listeners[i], access))
	}
	return e
}

func (g *Server) newEntrance(e *Snapshot, l *config.Listener, access *logs.AccessPlan) *Listener {
	in := &Listener{
		Listener: l, era: e, Name: l.Addr.String(), to: e.routes[l.To],
		names: sni.NewTable(l.SNI), proxies: limit.NewSet(l.ProxyProtocol), access: access.Log(l.AccessLog),
	}
	if len(l.Allow)+len(l.Deny) > 0 {
		in.allowed = limit.Allowed(l.Allow, l.Deny)
	}
	if old := g.era.Load(); old != nil {
		for _, before := range old.Listeners {
			if PortKey(before.Listener) == PortKey(in.Listener) {
				in.Metrics, in.limiter = before.Metrics, before.limiter
				return in
			}
		}
	}
	in.Metrics, in.limiter = metrics.NewListener(len(g.Loops)), limit.NewLimiter()
	return in
}

// enter keeps the era's routing in place until leave. The caller got the era from a port, which holds it too.
func (e *Snapshot) enter() { e.holders.Add(1) }

func (e *Snapshot) leave() {
	if e.holders.Add(-1) == 0 {
		go e.releaseRouting()
	}
}

func Modes(m config.Modes) (set mtproto.Mode) {
	for mode, on := range map[mtproto.Mode]bool{mtproto.Classic: m.Classic, mtproto.Secure: m.Secure, mtproto.TLS: m.TLS} {
		if on {
			set |= mode
		}
	}
	return set
}

// ConnectionsThatFit is how many clients, at two descriptors each, leave room for everything else.
func ConnectionsThatFit(loops, other int) int {
	const reserved = 128 // listeners, the store, logs, probes, middle proxy links
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	all := int(min(limit.Cur, math.MaxInt32))
	return (all - min(reserved+other+loops*relay.SpareDescriptors, all/2)) / 2
}
