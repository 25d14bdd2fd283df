package nginx

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/upstream"
)

// pool is an upstream, or a lone address, as one kind of server dials it.
// nginx keeps source and timeout with the server, so one upstream can give several.
type pool struct {
	config.Pool
	target string
	from   *directive
}

// poolFor returns the name of the pool that reaches target with a server's settings.
func (c *converter) poolFor(pass *directive, target string, s scope) string {
	p := &pool{target: target, from: pass, Pool: config.Pool{
		Spec:           upstream.Spec{Policy: balancer.RoundRobin},
		Source:         c.source(s),
		ConnectTimeout: c.timeout(s, "proxy_connect_timeout", connectTimeout),
	}}
	for _, known := range c.pools {
		if known.target == target && known.Source == p.Source && known.ConnectTimeout == p.ConnectTimeout {
			return known.Name
		}
	}
	block := c.upstreams[strings.ToLower(target)]
	switch {
	case len(c.pools) >= maxListeners:
		c.fail(pass, "makes more than %d pools; import fewer servers at a time", maxListeners)
		return ""
	case block != nil:
		p.from = block
		c.readUpstream(p, block)
	case strings.Contains(target, "$") || !strings.Contains(target, ":"):
		c.fail(pass, "%q is neither an upstream nor a fixed address with a port; name one", target)
	default:
		c.addBackend(p, pass, target, nil)
	}
	p.Name = c.freeName(target)
	c.pools = append(c.pools, p)
	return p.Name
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

func (c *converter) freeName(target string) string {
	const longest = 56
	base := cmp.Or(strings.Trim(notInName.ReplaceAllString(target, "_"), "_"), "pool")
	base = base[:min(len(base), longest)]
	name := base
	for n := 2; name == config.ToTelegram || slices.ContainsFunc(c.pools, func(p *pool) bool { return p.Name == name }); n++ {
		name = base + "-" + strconv.Itoa(n)
	}
	return name
}

var bindsToClient = regexp.MustCompile(`^\$\{?(remote|proxy_protocol)_addr\}?(:\$\{?(remote|proxy_protocol)_port\}?)?$`)

func (c *converter) source(s scope) config.Source {
	source := config.SourceGateway
	if s.on("proxy_protocol") {
		source = config.SourceProxyV1
	} else if d := s.one("proxy_protocol"); d != nil && !strings.EqualFold(d.arg(), "off") {
		c.fail(d, `%q is not known; write "on" or "off"`, d.arg())
	}
	switch bind := s.one("proxy_bind"); {
	case bind == nil || bind.arg() == "off":
	case !bindsToClient.MatchString(bind.arg()) || !slices.Contains(bind.args, "transparent"):
		c.note(bind, "is left out: backends are dialled from the address that the kernel picks")
	case source == config.SourceProxyV1:
		c.note(bind, "is left out: a pool has one source, and the PROXY header already carries the address")
	default:
		source = config.SourceTransparent
	}
	return source
}

func (c *converter) readUpstream(p *pool, upstream *directive) {
	for _, d := range upstream.block {
		switch {
		case d.name == "server" && len(d.args) > 0:
			c.addBackend(p, d, d.arg(), d.args[1:])
		case d.name == "zone": // all loops share a pool's state anyway
		case d.name == "least_conn":
			p.Policy = balancer.LeastConn
		case d.name == "hash" && isClientAddress(d.arg()):
			p.Policy = balancer.HashIP
			if variableName(d.arg()) != "remote_addr" || !slices.Contains(d.args, "consistent") {
				c.note(d, "an address keeps to one backend, but not always the one that nginx gave it")
			}
		case d.name == "hash":
			p.Policy = balancer.HashIP
			c.note(d, "mmgate hashes the client's address, not %s", d.arg())
		case d.name == "least_time", d.name == "random" && d.arg() == "two":
			p.Policy = balancer.LeastConn
			c.note(d, `becomes "least-conn", the nearest that mmgate has`)
		case d.name == "random":
			c.note(d, `becomes "round-robin", the nearest that mmgate has`)
		default:
			c.review([]*directive{d})
		}
	}
}

func (c *converter) addBackend(p *pool, d *directive, addr string, parameters []string) {
	if slices.Contains(parameters, "down") {
		c.note(d, "%s is marked down, so it is left out", addr)
		return
	}
	endpoint, err := config.ParseEndpoint(addr)
	if err != nil {
		c.fail(d, "%v", err)
	}
	b := config.Backend{Endpoint: endpoint, Weight: 1, MaxFails: config.DefaultMaxFails, FailTimeout: config.DefaultFailTimeout}
	for _, parameter := range parameters {
		c.backendParameter(&b, d, parameter)
	}
	if b.FailTimeout == 0 { // nginx then never takes the backend out
		b.MaxFails, b.FailTimeout = 0, config.DefaultFailTimeout
	}
	if i := slices.IndexFunc(p.Backends, func(other config.Backend) bool { return other.Endpoint == endpoint }); i < 0 {
		p.Backends = append(p.Backends, b)
	} else if first := &p.Backends[i]; first.Backup == b.Backup {
		first.Weight += b.Weight
		c.note(d, "%s is listed twice; it becomes one backend with both weights", addr)
	} else {
		c.fail(d, "%s is both a backup and not; remove one of the two", addr)
	}
}

func (c *converter) backendParameter(b *config.Backend, d *directive, parameter string) {
	switch name, value, _ := strings.Cut(parameter, "="); name {
	case "resolve": // names are always resolved again
	case "backup":
		b.Backup = true
	case "weight":
		b.Weight = c.number(d, value)
	case "max_conns":
		b.MaxConns = c.number(d, value)
	case "max_fails":
		b.MaxFails = c.number(d, value)
	case "fail_timeout":
		b.FailTimeout = c.time(d, value)
	case "slow_start":
		c.note(d, "%s is left out: a backend that recovers gets its full share at once", parameter)
	default:
		c.fail(d, `%q is not a parameter that the import knows; is a ";" missing?`, parameter)
	}
}
