// Package config reads the gateway's TOML file into values that are ready to
// use: addresses parsed, paths absolute, defaults filled in and references
// checked. A Config is never changed once it has been loaded.
//
// Where a part has a type for its options, Config holds that type. A key is one line in its table's
// read function, which gives its name, its default and its parser. That line also makes the key
// known to the check for misspelt keys.
package config

import (
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"mmgate/gateway/internal/acme"
	"mmgate/gateway/internal/blocks"
	"mmgate/gateway/internal/customer"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/site"
	"mmgate/gateway/internal/webhook"
	"mmgate/gateway/internal/webproxy"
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
	TLS       TLS
	MTProto   MTProto
	Web       webproxy.Settings
	Site      site.Settings
	Hop       Hop
	ACME      acme.Settings // from [tls]
	Users     Users
	Telegram  Telegram
	Admin     Admin
	Metrics   Metrics
	Verify    Verify
	Blocks    blocks.Settings
	Fleet     fleet.Options
	Webhooks  []webhook.Endpoint
	Limits    Limits
	Scan      resolver.Options // from mtproto.kernel, limits.hints, limits.scan_queue and loops

	CustomerPage customer.Settings

	// MMProxy is set when go-mmproxy's flags built this Config.
	MMProxy *MMProxy
	// Warnings are about settings that load but are probably not what was meant.
	Warnings []string
	// Faults are mistakes that shut out only some clients. `mmgate check` fails on them, while the
	// gateway logs them and serves the others.
	Faults []error
}

// Routing says who installs rules and routes.
type Routing string

// The values of routing.
const (
	RoutingAuto Routing = "auto"
	RoutingOff  Routing = "off"
)

// MaxLoops bounds the number of event loops.
const MaxLoops = 1024

func readConfig(t *table) *Config {
	c := &Config{Pools: map[string]*Pool{}}
	c.StateDir = readOr(t.get("state_dir"), "/var/lib/mmgate", text(t.doc.path))
	c.Routing = readOr(t.get("routing"), RoutingAuto, oneOf(RoutingAuto, RoutingOff))
	read(t.get("mark"), &c.Mark, integer[uint32](0, math.MaxUint32))
	read(t.get("loops"), &c.Loops, integer(0, MaxLoops))
	c.DrainTimeout = readOr(t.get("drain_timeout"), 30*time.Second, duration)
	c.UpgradeTimeout = readOr(t.get("upgrade_timeout"), time.Hour, duration)
	c.STUN = []string{"stun.l.google.com:19302", "stun.cloudflare.com:3478"}
	if servers := t.get("stun"); servers.raw != nil {
		c.STUN = readList(servers, text(parseSTUNServer))
	}
	c.Log.read(t.get("log").table())

	pools := t.get("pool").table()
	for _, name := range pools.names() {
		c.Pools[name] = readPool(name, pools.peek(name))
	}
	for _, item := range t.get("listen").atMost(MaxListeners) {
		l := readListener(item.table())
		if l.Protocol == ProtocolMTProto {
			if l.To == "" && len(c.Pools) == 0 {
				l.To = ToTelegram
			}
			if c.MTProto.PublicPort == 0 {
				c.MTProto.PublicPort = l.Addr.Port
			}
		}
		c.Listeners = append(c.Listeners, l)
	}

	tls := t.get("tls").table()
	c.TLS.read(tls)
	c.ACME = readACME(tls)
	c.Site = readSite(t.get("site").table())
	c.MTProto.read(t.get("mtproto").table(), &c.Scan)
	c.readWeb(t.get("web").table())
	c.CustomerPage = readCustomerPage(t.get("customer_page").table())
	c.Hop.read(t.get("hop").table())
	c.Users.read(t.get("users").table())
	c.Telegram.read(t.get("telegram").table(), c)
	c.Admin.read(t.get("admin").table())
	c.Metrics.read(t.get("metrics").table())
	c.Verify.read(t.get("verify").table())
	c.Blocks = readBlocks(t.get("blocks").table())
	c.Fleet = readFleet(t.get("fleet").table())
	c.Webhooks = readWebhooks(t.get("webhook"))
	c.Limits.read(t.get("limits").table(), &c.Scan)
	c.Scan.Workers = c.Loops
	return c
}

// Default returns the settings of a file that says nothing. It has no listener.
func Default() *Config { return readConfig(tableOf(nil)) }

// parseSTUNServer also takes the "stun:" prefix with which lists of servers are published.
func parseSTUNServer(s string) (string, error) {
	e, err := ParseEndpoint(s)
	if bare, ok := strings.CutPrefix(s, "stun:"); ok && err != nil {
		e, err = ParseEndpoint(bare)
	}
	if err != nil || e.Unix != "" {
		return "", fmt.Errorf(`%s is not a STUN server; write it like "stun.example.org:3478"`, quote(s))
	}
	return e.String(), nil
}

// Log is the [log] table.
type Log struct {
	Level  slog.Level
	Format logs.Format
}

func (l *Log) read(t *table) {
	level := readOr(t.get("level"), "info", oneOf("debug", "info", "warn", "error"))
	_ = l.Level.UnmarshalText([]byte(level)) // slog knows these four
	l.Format = readOr(t.get("format"), logs.Text, oneOf(logs.Text, logs.JSON))
}

// Limits is the [limits] table.
type Limits struct {
	Connections   int // 0: from the descriptor limit
	Waiting       int
	TLSHandshakes int
	Masked        int
	MaskedBytes   int64 // for each address and hour; 0: no bound
	UDPFlows      int
	Replay        int   // entries; 0: the built-in bound
	TaggedMemory  int64 // bytes; 0: the built-in bound
}

func (l *Limits) read(t *table, scan *resolver.Options) {
	const mostHints = 1 << 26
	read(t.get("connections"), &l.Connections, count(0))
	l.Waiting = readOr(t.get("waiting"), 8192, count(1))
	l.TLSHandshakes = readOr(t.get("tls_handshakes"), 2048, count(1))
	l.Masked = readOr(t.get("masked"), 2048, count(1))
	l.MaskedBytes = readOr(t.get("masked_bytes"), 32<<20, size)
	l.UDPFlows = readOr(t.get("udp_flows"), 65536, count(1))
	read(t.get("hints"), &scan.Hints, integer(0, mostHints))
	read(t.get("replay"), &l.Replay, count(0))
	read(t.get("scan_queue"), &scan.Queue, count(0))
	read(t.get("tagged_memory"), &l.TaggedMemory, size)
}
