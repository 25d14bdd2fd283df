package nginx

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/draft"
)

// upstream is the backends of a pool, and how one is chosen.
type upstream struct {
	backends []backend
	policy   balancer.Policy // "": round robin
	keepPort bool
	merged   bool       // a backend was listed twice
	resolves *directive // one with a name that nginx looks up as it runs, or nil
	resolver *directive // the upstream's own, or nil
}

type backend struct {
	written  string // the consistent hash goes by this text
	endpoint config.Endpoint

	weight, maxConns, maxFails int
	failTimeout                time.Duration
	backup                     bool
}

func (s *session) readUpstream(block *directive) (u upstream) {
	s.spend(len(block.block) * len(block.block) / 64)
	var method *directive
	for _, d := range block.block {
		switch d.name {
		case "server":
			s.addBackend(&u, d, d.arg(), d.args[min(1, len(d.args)):])
		case "least_conn", "least_time", "hash", "random":
			method = d
		case "resolver":
			u.resolver = d
		case "zone":
		default:
			s.review([]*directive{d})
		}
	}
	switch {
	case len(named(block.block, "server")) == 0:
		s.fail(block, "has no server")
	case len(u.backends) == 0:
		s.note(block, "has no server that is up, so its clients are refused")
	case !slices.ContainsFunc(u.backends, func(b backend) bool { return !b.backup }):
		for i := range u.backends {
			u.backends[i].backup = false
		}
	}
	if method != nil {
		u.policy = s.policy(method, u)
	}
	if len(named(block.block, "zone")) == 0 {
		s.multiplyLimits(block, u)
	}
	return u
}

// multiplyLimits keeps the total of max_conns, which each of nginx's workers counts alone unless they share a zone.
func (c *converter) multiplyLimits(block *directive, u upstream) {
	for i := range u.backends {
		if b := &u.backends[i]; b.maxConns > 0 && c.workers > 1 {
			b.maxConns *= c.workers
			c.note(block, "has no zone, so each of nginx's %d workers counts max_conns alone; this config has their total", c.workers)
		}
	}
}

func (s *session) policy(d *directive, u upstream) balancer.Policy {
	warn := s.warn
	if len(u.backends) == 1 && u.backends[0].endpoint.Host == "" { // every method picks the same
		warn = func(*directive, string, ...any) {}
	}
	switch {
	case d.name == "least_conn":
		return balancer.LeastConn
	case d.name == "least_time", d.name == "random" && d.arg() == "two":
		warn(d, `becomes "least-conn", the nearest that mmgate has`)
		return balancer.LeastConn
	case d.name == "random":
		warn(d, `becomes "round-robin", the nearest that mmgate has`)
		return balancer.RoundRobin
	}
	key := variableName(d.arg())
	byText := key == "remote_addr" || key == "proxy_protocol_addr" && s.socket.proxyProtocol
	s.uses.peer = s.uses.peer || strings.HasSuffix(key, "remote_addr") && len(u.backends) > 1
	switch {
	case key == "proxy_protocol_addr" && !byText: // nginx takes turns when the key is empty
		return balancer.RoundRobin
	case !byText && key != "binary_remote_addr":
		warn(d, "mmgate hashes the client's address, not %s", d.arg())
	case !byText || !slices.Contains(d.args, "consistent") || s.socket.addr.DualStack() || u.merged:
		warn(d, "an address keeps to one backend, but not always the one that nginx gave it")
	}
	return balancer.HashIP
}

func (s *session) addBackend(u *upstream, d *directive, addr string, parameters []string) {
	if slices.Contains(parameters, "down") {
		s.note(d, "%s is marked down, so it is left out", addr)
		return
	}
	b := backend{written: addr, weight: 1, maxFails: config.DefaultMaxFails, failTimeout: config.DefaultFailTimeout}
	if port, unspecified := strings.CutPrefix(addr, "0.0.0.0:"); unspecified { // Linux dials loopback for it
		b.written = "127.0.0.1:" + port
	}
	for _, parameter := range parameters {
		s.backendParameter(&b, d, parameter)
	}
	var err error
	hasService := slices.ContainsFunc(parameters, func(p string) bool { return strings.HasPrefix(p, "service=") })
	if b.endpoint, err = config.ParseEndpoint(b.written); err != nil && !hasService {
		s.fail(d, "%v", err)
	}
	if slices.Contains(parameters, "resolve") {
		u.resolves = d
	}
	if b.failTimeout == 0 { // nginx then never takes the backend out
		b.maxFails, b.failTimeout = 0, config.DefaultFailTimeout
	}
	i := slices.IndexFunc(u.backends, func(other backend) bool { return other.endpoint == b.endpoint })
	switch {
	case i < 0:
		u.backends = append(u.backends, b)
	case u.backends[i].backup != b.backup:
		s.fail(d, "%s is both a backup and not; remove one of the two", addr)
	default:
		u.backends[i].absorb(b)
		u.merged = true
		s.note(d, "%s is listed twice; it becomes one backend with both weights", addr)
	}
}

func (b *backend) absorb(twin backend) {
	b.weight += twin.weight
	if b.maxConns == 0 || twin.maxConns == 0 {
		b.maxConns = 0
	} else {
		b.maxConns += twin.maxConns
	}
}

func (c *converter) backendParameter(b *backend, d *directive, parameter string) {
	switch name, value, _ := strings.Cut(parameter, "="); name {
	case "resolve":
	case "backup":
		b.backup = true
	case "weight":
		b.weight = c.number(d, value)
	case "max_conns":
		b.maxConns = c.number(d, value)
	case "max_fails":
		b.maxFails = c.number(d, value)
	case "fail_timeout":
		b.failTimeout = c.time(d, value)
	case "slow_start":
		c.warn(d, "%s is left out: a backend that recovers gets its full share at once", parameter)
	case "service":
		c.fail(d, "mmgate looks up no SRV records; list the hosts with their ports")
	default:
		c.fail(d, `%q is not a parameter that the import knows; is a ";" missing?`, parameter)
	}
}

func (u upstream) settings() (list settings) {
	backends := make([]draft.Raw, len(u.backends))
	for i, b := range u.backends {
		backends[i] = b.format()
	}
	list.add("backends", draft.List(backends), nil)
	list.addIf(u.keepPort, "keep_port", true, nil)
	list.add("balance", cmp.Or(u.policy, balancer.RoundRobin), nil)
	return list
}

func (b backend) format() draft.Raw {
	var list settings
	list.addIf(b.weight != 1, "weight", b.weight, nil)
	list.addIf(b.backup, "backup", true, nil)
	list.addIf(b.maxConns > 0, "max_conns", b.maxConns, nil)
	list.addIf(b.maxFails != config.DefaultMaxFails, "max_fails", b.maxFails, nil)
	list.addIf(b.failTimeout != config.DefaultFailTimeout, "fail_timeout", formatDuration(b.failTimeout), nil)
	if len(list) == 0 {
		return draft.Value(b.written)
	}
	return "{ addr = " + draft.Value(b.written) + ", " + draft.Raw(list.text()) + " }"
}
