// Package doctor tries the parts of a client's path one by one, and says how to fix each that fails.
//
// A check leaves nothing behind, and no finding holds a secret. exam.run lists the checks.
package doctor

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"sync"
	"time"

	"mmgate/gateway/internal/certs"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/skew"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/tlsconfig"
	"mmgate/gateway/internal/upstream"
	"mmgate/gateway/internal/users"
)

// Options are the operator's choices for one run.
type Options struct {
	// Timeout bounds each dial and each exchange.
	Timeout time.Duration `json:"timeout_ns"`
	// User is the user as whom workers without a rekey secret are tried in full. They count a few
	// hundred bytes for that user. With none, their modes are read from their files.
	User string `json:"user"`
}

// Limit bounds a whole run.
func (o Options) Limit() time.Duration { return 30*time.Second + 6*o.Timeout }

// Setup is the gateway to examine.
type Setup struct {
	Config  *config.Config
	Running Running // nil outside the gateway's process
	loops   int
}

// NewSetup describes a gateway that has, or would have, this config and that many event loops.
func NewSetup(cfg *config.Config, loops int) Setup { return Setup{Config: cfg, loops: loops} }

// Running is what the checks ask of the gateway in whose process they run.
type Running interface {
	// Process returns once every event loop has answered.
	Process() Process
	OpenClients() int
	// Reached reports whether a client on another host has arrived at the listener.
	Reached(*config.Listener) bool
	Kernel() string
	Backends() []upstream.Status
	Certificates() []certs.Status
	Masks() []mask.Status
	Egress() *egress.Set
	Middle() middle.Status
	ClientClock() *skew.Tracker
	Users() iter.Seq[users.View]
	Clashes() []users.Clash
	StoreHealth() error
	// Fleet returns nil if the gateway is in none.
	Fleet() *fleet.Fleet
}

// Process is the state of a running gateway.
type Process struct {
	Version   string
	Loops     int
	Accepting bool
	Panics    int64
}

// exam is one run of all the checks.
type exam struct {
	Setup
	Options
	portsHeld bool // by a gateway, whether or not that is this process
	routing   routingState

	// The first check that calls one of these waits for it.
	users       func() *userSummary
	tls         func() (*tlsconfig.Plan, error)
	chains      func() ([]chain, error)
	closedPorts func() ([]uint16, error)

	mu    sync.Mutex
	clock clockOffset // the most trusted comparison of clocks so far
}

// Examine makes the checks in the process of the gateway s.Running.
func Examine(ctx context.Context, s Setup, o Options) []Finding {
	return (&exam{Setup: s, Options: o, portsHeld: true}).run(ctx)
}

// ExamineStopped makes the checks when no gateway runs. It binds the ports for a moment, and
// installs the routing until it returns.
func ExamineStopped(ctx context.Context, s Setup, o Options) []Finding {
	f := Warning.say("none runs, so the checks have this command's rights and limits").withFix("start it with `mmgate run`, or `systemctl start mmgate`")
	f.Check = "gateway"
	return append([]Finding{f}, (&exam{Setup: s, Options: o}).run(ctx)...)
}

// ExamineUnreachable reports why a running gateway could not be asked, and makes the checks that
// leave its ports and its routing alone.
func ExamineUnreachable(ctx context.Context, s Setup, o Options, why error) []Finding {
	if errors.Is(why, fs.ErrPermission) {
		f := Failure.say("%s is closed to this user", s.Config.StateDir).withFix("run this as root, or as the gateway's own user")
		f.Check = "gateway"
		return []Finding{f}
	}
	f := Failure.say("it runs, but makes no checks: %v", why).
		withFix("read its log: it may be stopped (`kill -CONT`), out of descriptors, or older than this command (`mmgate upgrade`)")
	f.Check = "gateway"
	return append([]Finding{f}, Examine(ctx, s, o)...)
}

func (e *exam) run(ctx context.Context) []Finding {
	ctx, cancel := context.WithTimeout(ctx, e.Limit())
	defer cancel()
	e.users = sync.OnceValue(func() *userSummary { return e.readUsers(ctx) })
	e.tls = sync.OnceValues(func() (*tlsconfig.Plan, error) { return tlsconfig.Inspect(e.Config.TLSOptions()) })
	e.chains = sync.OnceValues(readDroppingChains)
	e.closedPorts = sync.OnceValues(readClosedPorts)
	var release func()
	e.routing, release = e.checkRouting()
	defer release()

	found := runChecks(ctx,
		check{"gateway", e.checkProcess},
		check{"config", e.checkConfig},
		check{"capabilities", e.checkCapabilities},
		check{"descriptors", e.checkDescriptors},
		check{"kernel", e.checkKernel},
		check{"congestion", e.checkCongestion},
		check{"store", e.checkStore},
		check{"users", e.checkUsers},
		check{"fleet", e.checkFleet},
		check{"certificate", e.checkCertificates},
		check{"ports", e.checkPorts},
		check{"firewall", e.checkFirewall},
		check{"routing", func(context.Context) []Finding { return e.routing.found }},
		check{"backend", e.checkBackends},
		check{"bypass", e.checkBypass},
		check{"dc", e.checkDCs},
		check{"middle", e.checkMiddle},
		check{"nat", e.checkLinks},
		check{"site", e.checkSite},
		check{"mask", e.checkMasks},
		check{disguiseCheck, e.checkDisguise},
	)
	// The clock is judged by the times that the other checks were told.
	return append(found, runChecks(ctx, check{"clock", e.checkClock})...)
}

// step bounds one dial or exchange.
func (e *exam) step(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, e.Timeout)
}
