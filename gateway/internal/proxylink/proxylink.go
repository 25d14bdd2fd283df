// Package proxylink works out what goes into a tg://proxy link besides the secret: the host, the port and the modes.
package proxylink

import (
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/publicip"
)

// Modes returns the served modes that have tg://proxy links, the best disguise first.
func Modes(served mtproto.Mode) (modes []mtproto.Mode) {
	for _, mode := range []mtproto.Mode{mtproto.TLS, mtproto.Secure, mtproto.Classic} {
		if served.Has(mode) {
			modes = append(modes, mode)
		}
	}
	return modes
}

// Cached returns Find with a cache of one second, since the API asks once for each user of a list.
func Cached(cfg *config.Config) func(context.Context) api.Entry {
	type found struct {
		entry api.Entry
		at    time.Time
	}
	var last atomic.Pointer[found]
	return func(ctx context.Context) api.Entry {
		if f := last.Load(); f != nil && time.Since(f.at) < time.Second {
			return f.entry
		}
		entry := Find(ctx, cfg)
		if entry.Host != "" {
			last.Store(&found{entry, time.Now()})
		}
		return entry
	}
}

// Find returns all of a link but the secret. Without a host it has no modes either, so that
// no edge of a fleet, of whatever release, makes a link from it.
func Find(ctx context.Context, cfg *config.Config) api.Entry {
	m := &cfg.MTProto
	entry := api.Entry{Port: int(m.PublicPort), Modes: []string{}, Domain: m.Domain, OldDomains: m.Domains}
	if !cfg.ServesMTProto() {
		return entry
	}
	if cfg.Web.Host != "" {
		entry.WebServer = cfg.Web.Server()
	}
	if entry.Host = ConfiguredHost(cfg); entry.Host == "" {
		ip, learnt, err := publicAddress(ctx, cfg)
		entry.HostGuessed, entry.HostLearnt = true, learnt
		if err != nil {
			entry.HostError = err.Error()
			return entry
		}
		entry.Host = ip.String()
	}
	for _, mode := range Modes(m.Modes) {
		entry.Modes = append(entry.Modes, mode.String())
	}
	return entry
}

// ConfiguredHost returns "" if the config leaves the host to be found out.
func ConfiguredHost(cfg *config.Config) string {
	if cfg.MTProto.Modes == mtproto.Web { // no link holds an address
		return cfg.Web.Host
	}
	if ip := cfg.Telegram.Middle.PublicIP; cfg.MTProto.PublicHost == "" && ip.IsValid() {
		return ip.String()
	}
	return cfg.MTProto.PublicHost
}

func publicAddress(ctx context.Context, cfg *config.Config) (ip netip.Addr, learnt bool, err error) {
	listening := Listeners(cfg)
	if len(listening) == 0 {
		return ip, false, errors.New("clients come through a load balancer, whose address this host does not know")
	}
	return listening.Public(ctx, cfg.STUN, cfg.Telegram.Middle.PublicIPv6)
}

// Listeners returns the MTProto listeners that take clients directly on the port that links lead to.
func Listeners(cfg *config.Config) (listening publicip.Listening) {
	var port uint16
	for i := range cfg.Listeners {
		l := &cfg.Listeners[i]
		if l.Protocol != config.ProtocolMTProto {
			continue
		}
		if port == 0 || l.Addr.Port == cfg.MTProto.PublicPort && port != l.Addr.Port {
			port, listening = l.Addr.Port, nil
		}
		if l.Addr.Port == port && !l.HeaderOnly {
			listening = append(listening, l.Addr.IP)
		}
	}
	return listening
}
