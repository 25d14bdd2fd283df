// Package admin is how programs look into a gateway and steer it: the HTTP API,
// the Prometheus metrics, and the verify service. It opens no listening socket itself.
package admin

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/certs"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/customer"
	"mmgate/gateway/internal/health"
	"mmgate/gateway/internal/manage"
	"mmgate/gateway/internal/metrics"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telemt"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// Options are the parts that a Server shows. They last as long as it does.
type Options struct {
	Version string
	Log     *slog.Logger
	Users   *users.Directory
	Fleet   func() Fleet // returns nil while the host runs alone

	// Gateway is nil when a command has opened the store and no gateway runs.
	Gateway *Gateway
}

// Gateway is what only a running gateway has.
type Gateway struct {
	Metrics      *metrics.Gateway
	Pools        *upstream.Set
	Resolver     *resolver.Resolver
	Listeners    func() []Listener
	Accepting    func() bool
	Tag          func() (status api.TagStatus, fix string)
	Egress       func() []api.EgressStatus
	FleetStatus  func() *api.FleetStatus // nil for a gateway that runs alone
	ClockAhead   func() time.Duration    // of the time that clients agree on
	Certificates func() []certs.Status
	WebSessions  func(mtproto.Secret) int   // may be nil
	Blocks       BlockDetector              // may be nil
	Webhooks     func() []api.WebhookStatus // may be nil
	Collectors   []prometheus.Collector

	// These are for telemt's routes.
	Ways          func() []egress.Status
	Middle        func() middle.Status
	TaggedClients func() int
}

// Listener is one [[listen]] table's counters.
type Listener struct {
	Addr, Protocol string
	Metrics        *metrics.Listener
}

// Fleet answers for all edges.
type Fleet interface {
	Edges(context.Context) ([]Edge, error)
	Usage(context.Context, store.Query) ([]store.Usage, error)
}

// Edge is one member of a fleet, with what its EdgeInfo last returned.
type Edge struct {
	Name        string
	Self, Alive bool
	Seen        time.Time
	Info        []byte
}

// Settings are what a reload may change.
type Settings struct {
	Admin   config.Admin
	Metrics config.Metrics
	Verify  config.Verify

	Entry    Entry
	Wildcard string // new users get a domain below it; "" for none
	Direct   bool   // clients can go straight to Telegram, with no backend
	Pools    []health.Pool
	Unkeyed  string // a pool whose workers get the client's own handshake, and so must know its secret
	Edge     string // this gateway's name in a fleet; "" outside one

	CustomerPage customer.Settings
	Telemt       telemt.Settings
}

// Server answers requests about one gateway.
type Server struct {
	opts     Options
	manage   manage.Users
	started  time.Time
	settings atomic.Pointer[Settings]
	routes   []Route
	registry *prometheus.Registry
	requests atomic.Uint64
	scrapes  map[bool]chan struct{} // a place for each scrape under way, by Request.local
	importer chan struct{}          // a place for the import under way
	services sync.WaitGroup

	upgrading sync.RWMutex // locked through an upgrade, which puts off the stopGrace of every service

	edgesCache edgesCache
}

// New returns a Server that serves nothing yet.
func New(opts Options) *Server {
	s := &Server{opts: opts, started: time.Now(), importer: make(chan struct{}, 1)}
	s.scrapes = map[bool]chan struct{}{false: make(chan struct{}, maxScrapes), true: make(chan struct{}, maxScrapes)}
	s.manage = manage.Users{Directory: opts.Users, Log: opts.Log}
	s.Configure(Settings{})
	s.routes = append(s.publicRoutes(), s.telemtRoutes()...)
	if opts.Gateway != nil {
		s.registry = s.newRegistry()
	}
	return s
}

// Configure applies to the requests that follow.
func (s *Server) Configure(settings Settings) {
	s.opts.Users.SetWildcard(settings.Wildcard)
	s.settings.Store(&settings)
}

// newUsersDomain is the domain of a new user whose request names none.
func (s *Server) newUsersDomain() string {
	if s.settings.Load().Wildcard == "" {
		return ""
	}
	return record.AutoDomain
}

// Wait returns when every service has been stopped and has finished its requests.
func (s *Server) Wait() { s.services.Wait() }

// take waits for a free place, and returns the function that gives it back.
func take(ctx context.Context, places chan struct{}) (release func(), err error) {
	select {
	case places <- struct{}{}:
		return func() { <-places }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
