// Package config reads the gateway's TOML file into values that are ready to
// use: addresses parsed, paths absolute, defaults filled in and references
// checked. A Config is never changed once it has been loaded.
package config

import (
	"log/slog"
	"net/netip"
	"time"
)

// ToTelegram is the destination that stands for Telegram's own servers,
// wherever a pool's name is expected.
const ToTelegram = "telegram"

// Config is the whole configuration.
type Config struct {
	Path           string // absolute; empty in go-mmproxy mode
	StateDir       string // absolute; empty in go-mmproxy mode: no store, no admin socket
	Routing        Routing
	Mark           uint32 // SO_MARK of transparent dials; 0 lets the routing set-up choose
	Loops          int    // 0: one per core
	DrainTimeout   time.Duration
	UpgradeTimeout time.Duration // how long an old process keeps its connections
	STUN           []string      // "host:port" of the servers that tell us our public address; empty: none is asked

	Log       Log
	Listeners []Listener
	Pools     map[string]*Pool
	MTProto   MTProto
	Users     Users
	Telegram  Telegram
	Admin     Admin
	Metrics   Metrics
	Verify    Verify
	Fleet     Fleet
	Limits    Limits

	// MMProxy is set when go-mmproxy's flags built this Config.
	MMProxy *MMProxy
	// Warnings are about settings that load but are probably not what was meant.
	Warnings []string
}

// MMProxy holds what only go-mmproxy's flags can say.
type MMProxy struct {
	Verbosity int    // -v: 0 silent about connections, 1 their errors, 2 every step
	ListenAdr string // -l as typed, for the log field of that name
}

// Log is the [log] table.
type Log struct {
	Level  slog.Level
	Format LogFormat
}

// Listener is one [[listen]] table.
type Listener struct {
	Addr     ListenAddr
	Protocol Protocol
	To       string // a pool, or ToTelegram; empty only with AllowedDestinations or SNI

	// ProxyProtocol lists the senders that must send a PROXY header.
	ProxyProtocol []netip.Prefix
	// HeaderOnly refuses every sender outside ProxyProtocol, instead of taking
	// it for a client.
	HeaderOnly bool
	// OwnSenders adds this host's addresses, as they are at the time, to ProxyProtocol.
	// go-mmproxy mode sets it when there is no -allowed-subnets.
	OwnSenders bool
	// SNI maps lower-case names and patterns ("*.example.org", ".example.org",
	// "www.example.*") to pools.
	SNI map[string]string

	// Allow and Deny judge the client's address: the most specific prefix wins,
	// and with any Allow the rest is refused. Allow includes AllowFile's entries.
	Allow, Deny []netip.Prefix
	AllowFile   string

	MaxConnsPerIP    int   // 0: no limit, as for the three below
	MaxRatePerIP     int   // new connections a second
	RateUp, RateDown int64 // bytes a second, per connection

	FirstByteTimeout time.Duration
	HandshakeTimeout time.Duration
	IdleTimeout      time.Duration // 0: none; never 0 for UDP
	Keepalive        time.Duration // 0: off
	AccessLog        string        // "" none, "stdout", "stderr", or an absolute path

	Transparent bool // accept TPROXY traffic
	// AllowedDestinations, when not empty, makes the listener dial the PROXY
	// header's destination if it is listed. See AllowsDestination.
	AllowedDestinations []Destination
}

// AllowsDestination reports whether a PROXY header may steer a client to addr.
func (l *Listener) AllowsDestination(addr netip.AddrPort) bool {
	for _, d := range l.AllowedDestinations {
		if d.Contains(addr) {
			return true
		}
	}
	return false
}

// Pool is one [pool.NAME] table.
type Pool struct {
	Name     string
	Backends []Backend
	Balance  Balance
	Source   Source
	Rekey    *Secret // nil: the worker gets the client's own bytes
	Fallback string  // "", a pool, or ToTelegram

	ConnectTimeout  time.Duration
	Health          Health
	HealthInterval  time.Duration
	HealthTimeout   time.Duration
	ResolveInterval time.Duration
}

// Backend is one entry of a pool. It inherits the pool's max_fails and fail_timeout.
type Backend struct {
	Endpoint
	Weight      int // at least 1
	Backup      bool
	MaxConns    int // 0: no limit
	MaxFails    int // 0: failures are not counted
	FailTimeout time.Duration
}

// MTProto is the [mtproto] table.
type MTProto struct {
	Modes      Modes
	Domain     string   // goes into ee links
	Domains    []string // older domains still served, each masked by its own site
	Mask       Endpoint // IsZero: none
	MaskSource Source
	MaskGroup  string // "auto", "x25519" or "mlkem"
	PublicHost string // empty: the gateway has to guess
	PublicPort uint16 // the first MTProto listener's port unless set

	ClockAhead, ClockBehind time.Duration
	IgnoreTimeSkew          bool   // accept a hello whatever its time
	Kernel                  string // "auto", or a scan kernel's name, which the resolver checks
}

// Modes says which kinds of MTProto client are served.
type Modes struct{ Classic, Secure, TLS bool }

// Users is the [users] table.
type Users struct {
	Files   []string
	Python  string
	Secrets []NamedSecret // in the file's order
}

// NamedSecret is one line of [users.secrets].
type NamedSecret struct {
	Name   string
	Secret Secret
}

// Telegram is the [telegram] table.
type Telegram struct {
	AdTag      *Secret    // nil: no middle proxies
	PublicIP   netip.Addr // IPv4, or invalid
	PublicIPv6 netip.Addr // public_ip takes one address, or a list with one of each family
	// Each of these is an http(s) URL, an absolute path, or empty for Telegram's own.
	MiddleConfig, MiddleConfigV6, MiddleSecret string

	SOCKS5 Hidden // a checked socks5:// URL, or empty
	Prefer Family
	Links  int // to the middle proxies of each DC; 0: the built-in number
	DC     map[int][]netip.AddrPort
}

// Admin is the [admin] table. The socket in StateDir is always there.
type Admin struct {
	Listen ListenAddr // IsZero: off
	Token  Hidden     // without "Bearer "
}

// Metrics is the [metrics] table.
type Metrics struct {
	Listen  ListenAddr // IsZero: off
	PerUser bool
	Token   Hidden // without "Bearer "; empty: none is asked for
}

// Verify is the [verify] table.
type Verify struct {
	Listen ListenAddr     // IsZero: off
	Allow  []netip.Prefix // who may ask, besides loopback
}

// Fleet is the [fleet] table.
type Fleet struct {
	Redis      Hidden // a URL; empty: this box runs alone
	Name       string // the host's name unless set
	Prefix     string
	ReplayWait time.Duration
	CAFile     string
}

// Limits is the [limits] table.
type Limits struct {
	Connections  int // 0: from the descriptor limit
	Waiting      int
	Masked       int
	MaskedBytes  int64 // for each address and hour; 0: no bound
	UDPFlows     int
	Hints        int   // 0: the built-in bound, as for the three below
	Replay       int   // entries
	ScanQueue    int   // handshakes
	TaggedMemory int64 // bytes
}

// ServesMTProto reports whether any listener speaks MTProto.
func (c *Config) ServesMTProto() bool {
	for i := range c.Listeners {
		if c.Listeners[i].Protocol == ProtocolMTProto {
			return true
		}
	}
	return false
}

// Chain returns the pool called name and those that it falls back to, in order.
func (c *Config) Chain(name string) []*Pool {
	var chain []*Pool
	for p := c.Pools[name]; p != nil && len(chain) < min(len(c.Pools), longestChain); p = c.Pools[p.Fallback] {
		chain = append(chain, p)
	}
	return chain
}
