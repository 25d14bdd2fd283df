package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"mmgate/balancer"
	"mmgate/gateway/internal/hop"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/sniproxy"
	"mmgate/gateway/internal/tlsconfig"
	"mmgate/gateway/internal/upstream"
)

// Pool is one [pool.NAME] table.
type Pool struct {
	upstream.Spec

	Source         Source
	Rekey          *Secret // nil: the worker gets the client's own bytes
	HopSecret      *Secret // not nil: the backends are the far ends of a hop
	Fallback       string  // "", a pool, or ToTelegram
	ConnectTimeout time.Duration
	KeepPort       bool          // dial the port that the client connected to, in place of the backend's
	MaxTries       int           // dials for one client; 0: every backend
	RetryTimeout   time.Duration // after the first dial, in which others may start; 0: no bound
	Health         Health
	TLS            *tlsconfig.Client // nil: the backends do not speak TLS
	SNIProxy       *sniproxy.Options // not nil: it has no backends, and dials the host that each client names
}

// Backend is one entry of a pool. It inherits the pool's max_fails and fail_timeout.
type Backend = upstream.Entry

// A backend's defaults, and the bound on its weight.
const (
	DefaultMaxFails    = 1
	DefaultFailTimeout = 10 * time.Second
	MaxWeight          = 1000
)

// Source is how the client's address travels to a backend.
type Source string

// The values of source and mask_source.
const (
	SourceTransparent Source = "transparent"
	SourceProxyV1     Source = "proxy-v1"
	SourceProxyV2     Source = "proxy-v2"
	SourceGateway     Source = "gateway"
)

// HeaderForm is the PROXY header that this source sends.
func (s Source) HeaderForm() proxyhdr.Form {
	switch s {
	case SourceProxyV1:
		return proxyhdr.V1
	case SourceProxyV2:
		return proxyhdr.V2
	default:
		return proxyhdr.None
	}
}

var (
	poolName    = regexp.MustCompile(`^[\pL\pN_.-]+$`) // with {1,64} it would take 1.4 MB
	parseSource = oneOf(SourceTransparent, SourceProxyV1, SourceProxyV2, SourceGateway)
)

func readPool(name string, v value) *Pool {
	p := &Pool{Spec: upstream.Spec{Name: name}}
	if _, ok := v.raw.(map[string]any); !ok {
		v.fail("a pool needs a name; start it with a line such as [pool.workers]")
		return p
	}
	if name == ToTelegram {
		v.fail("this name stands for Telegram's own servers; give the pool another")
	} else if !poolName.MatchString(name) || utf8.RuneCountInString(name) > 64 {
		v.fail(`a pool's name has up to 64 letters, digits, "_", "." and "-"; rename it`)
	}
	t := v.table()
	p.Policy = readOr(t.get("balance"), balancer.LeastConn, oneOf(balancer.LeastConn, balancer.RoundRobin, balancer.HashIP, balancer.HashUser))
	read(t.get("rekey"), &p.Rekey, text(secret))
	read(t.get("hop_secret"), &p.HopSecret, text(hopSecret))
	read(t.get("fallback"), &p.Fallback, optional(word[string]))
	read(t.get("keep_port"), &p.KeepPort, boolean)
	p.ConnectTimeout = readOr(t.get("connect_timeout"), 3*time.Second, period)
	read(t.get("max_tries"), &p.MaxTries, count(0))
	read(t.get("retry_timeout"), &p.RetryTimeout, duration)
	p.ResolveInterval = readOr(t.get("resolve_interval"), 30*time.Second, period)
	p.TLS = readPoolTLS(t)
	p.DNS, p.SNIProxy = readDNS(t), readSNIProxy(t)
	p.readBackends(t)
	p.readSource(t)
	if p.SNIProxy != nil && !t.has("source") {
		p.Source = SourceGateway
	}
	p.readHealth(t)
	p.applyHop(t)
	if p.Source == SourceTransparent && slices.ContainsFunc(p.Backends, func(b Backend) bool { return b.Unix != "" }) {
		t.peek("backends").fail(`a unix socket cannot be dialled from the client's address; set source = "proxy-v2", "proxy-v1" or "gateway"`)
	}
	return p
}

func (p *Pool) readBackends(t *table) {
	inherited := Backend{Weight: 1, MaxFails: DefaultMaxFails, FailTimeout: DefaultFailTimeout}
	readFailures(t, &inherited)
	list := t.get("backends")
	if len(list.items()) == 0 && p.SNIProxy == nil {
		list.fail(`a pool needs a backend; write backends = ["127.0.0.1:8080"]`)
	}
	seen := map[Endpoint]bool{}
	for _, item := range list.atMost(mostBackends) {
		b := inherited
		ok := readBackend(item, &b)
		if !ok {
			continue
		}
		if seen[b.Endpoint] {
			item.fail("%s is listed twice; list it once, and give it a weight for a larger share", quote(b.String()))
		}
		seen[b.Endpoint] = true
		p.Backends = append(p.Backends, b)
	}
	if p.KeepPort && slices.ContainsFunc(p.Backends, func(b Backend) bool { return b.Unix != "" }) {
		list.fail("a unix socket has no port; remove keep_port")
	}
}

func readBackend(v value, b *Backend) bool {
	if _, isTable := v.raw.(map[string]any); !isTable {
		return readBackendAddr(v, b)
	}
	t := v.table()
	if !t.has("addr") {
		t.fail(`a backend has no address; write it like { addr = "127.0.0.1:8080", weight = 2 }`)
	}
	read(t.get("weight"), &b.Weight, integer(1, MaxWeight))
	read(t.get("backup"), &b.Backup, boolean)
	read(t.get("max_conns"), &b.MaxConns, count(0))
	readFailures(t, b)
	return readBackendAddr(t.get("addr"), b)
}

func readBackendAddr(v value, b *Backend) bool {
	ok := read(v, &b.Endpoint, text(v.doc.endpoint))
	if written, _ := v.raw.(string); ok && b.Unix == "" && strings.TrimSpace(written) != b.String() {
		b.Written = strings.TrimSpace(written)
	}
	return ok
}

func readFailures(t *table, b *Backend) {
	read(t.get("max_fails"), &b.MaxFails, count(0))
	read(t.get("fail_timeout"), &b.FailTimeout, period)
}

// PoolSpecs returns the pools in the order of their names, each with the health check that suits its clients.
func (c *Config) PoolSpecs() (specs []upstream.Spec) {
	workers := c.WorkerPools()
	for _, name := range slices.Sorted(maps.Keys(c.Pools)) {
		p := c.Pools[name]
		spec := p.Spec
		spec.Check.Header, spec.Check.Domain, spec.Check.Rekey = p.Source.HeaderForm(), c.MTProto.Domain, (*mtproto.Secret)(p.Rekey)
		if p.HopSecret != nil {
			spec.Check.Hop = hop.Secret(*p.HopSecret)
		}
		switch {
		case p.Health == HealthTCP, p.Health == HealthAuto && p.HopSecret != nil:
			spec.Check.Kind = upstream.TCP
		case p.Health == HealthUDP:
			spec.Check.Kind = upstream.UDP
		case p.Health == HealthAuto && workers[name]:
			spec.Check.Kind = upstream.Hello
		}
		specs = append(specs, spec)
	}
	return specs
}

// WorkerPools names the pools of MTProto proxies that get Telegram clients.
func (c *Config) WorkerPools() map[string]bool {
	workers := map[string]bool{}
	for i := range c.Listeners {
		if l := &c.Listeners[i]; l.Protocol == ProtocolMTProto {
			for _, p := range c.Chain(l.To) {
				if p.HopSecret == nil {
					workers[p.Name] = true
				}
			}
		}
	}
	return workers
}

// Chain returns the pool called name and those that it falls back to, in order.
func (c *Config) Chain(name string) []*Pool {
	var chain []*Pool
	for p := c.Pools[name]; p != nil && len(chain) < min(len(c.Pools), longestChain); p = c.Pools[p.Fallback] {
		chain = append(chain, p)
	}
	return chain
}
