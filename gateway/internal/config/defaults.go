package config

import (
	"log/slog"
	"time"
)

// Defaults that apply to each backend, and to UDP flows.
const (
	DefaultMaxFails    = 1
	DefaultFailTimeout = 10 * time.Second
	DefaultUDPIdle     = 60 * time.Second
)

// Default returns the settings of a file that says nothing. It has no listener.
func Default() *Config {
	return &Config{
		StateDir:       "/var/lib/mmgate",
		Routing:        RoutingAuto,
		DrainTimeout:   30 * time.Second,
		UpgradeTimeout: time.Hour,
		STUN:           []string{"stun.l.google.com:19302", "stun.cloudflare.com:3478"},
		Log:            Log{Level: slog.LevelInfo, Format: LogText},
		Pools:          map[string]*Pool{},
		MTProto: MTProto{
			Modes:       Modes{TLS: true},
			MaskSource:  SourceGateway,
			MaskGroup:   "auto",
			ClockAhead:  20 * time.Minute,
			ClockBehind: 10 * time.Minute,
			Kernel:      "auto",
		},
		Telegram: Telegram{Prefer: FamilyAuto},
		Metrics:  Metrics{PerUser: true},
		Fleet:    Fleet{Prefix: "mmgate", ReplayWait: 50 * time.Millisecond},
		Limits:   Limits{Waiting: 8192, Masked: 2048, MaskedBytes: 32 << 20, UDPFlows: 65536},
	}
}

// DefaultListener returns a listener that lacks only its address and destination.
func DefaultListener(protocol Protocol) Listener {
	l := Listener{
		Protocol:         protocol,
		FirstByteTimeout: 2 * time.Minute,
		HandshakeTimeout: 10 * time.Second,
		Keepalive:        60 * time.Second,
	}
	if protocol == ProtocolUDP {
		l.IdleTimeout = DefaultUDPIdle
	}
	return l
}

// DefaultPool returns a pool that lacks only its backends.
func DefaultPool(name string) *Pool {
	return &Pool{
		Name:            name,
		Balance:         BalanceLeastConn,
		Source:          SourceTransparent,
		ConnectTimeout:  3 * time.Second,
		Health:          HealthAuto,
		HealthInterval:  2 * time.Second,
		HealthTimeout:   2 * time.Second,
		ResolveInterval: 30 * time.Second,
	}
}
