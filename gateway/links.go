package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/doctor"
	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/publicip"
)

// Links returns lines to print: the tg://proxy links of each user in the config's [users.secrets],
// and where their host came from. If the public address is unknown, one line says why instead.
// It may wait a few seconds for STUN.
func Links(cfg *Config) []string {
	if !hasConfigLinks(cfg) {
		return nil
	}
	entry := findEntry(context.Background(), cfg)
	switch {
	case entry.Host == "":
		return []string{admin.NoLinks(entry)}
	case entry.HostLearnt:
		return append(linkLines(cfg, entry.Host), admin.LearntHost(entry))
	case entry.HostGuessed:
		return append(linkLines(cfg, entry.Host),
			"If clients reach this host by another address than "+entry.Host+", set public_host under [mtproto].")
	}
	return linkLines(cfg, entry.Host)
}

// LocalLinks is Links for a trial. It asks nobody, and names a private address if the host has no other.
func LocalLinks(cfg *Config) []string {
	if !hasConfigLinks(cfg) {
		return nil
	}
	local := linkListeners(cfg).Local()
	if configuredHost(cfg) != "" || hostaddr.IsPublic(local) {
		return Links(cfg)
	}
	return append(linkLines(cfg, local.String()), fmt.Sprintf(
		"This is a local link: %v cannot be reached from the internet. For customers' links: mmgate user link NAME -c %s", local, cfg.Path))
}

// LinksMayWait reports whether Links may have to ask STUN.
func LinksMayWait(cfg *Config) bool {
	return hasConfigLinks(cfg) && len(cfg.STUN) > 0 && configuredHost(cfg) == "" && !hostaddr.IsPublic(linkListeners(cfg).Local())
}

func hasConfigLinks(cfg *Config) bool { return cfg.ServesMTProto() && len(cfg.Users.Secrets) > 0 }

func linkLines(cfg *Config, host string) (lines []string) {
	m := &cfg.MTProto
	for _, user := range cfg.Users.Secrets {
		for _, mode := range linkModes(m.Modes) {
			link := mtproto.Link{Host: host, Port: int(m.PublicPort), Secret: mtproto.Secret(user.Secret), Mode: mode, Domain: m.Domain}
			lines = append(lines, user.Name+": "+link.URL())
		}
	}
	return lines
}

// linkModes returns the modes that are served, the best disguise first.
func linkModes(served config.Modes) (modes []mtproto.Mode) {
	for _, mode := range []mtproto.Mode{mtproto.TLS, mtproto.Secure, mtproto.Classic} {
		if front.Modes(served).Has(mode) {
			modes = append(modes, mode)
		}
	}
	return modes
}

// linkEntry is findEntry for the API, which asks once for each user of a long list.
func linkEntry(cfg *Config) admin.Entry {
	type found struct {
		entry api.Entry
		at    time.Time
	}
	var last atomic.Pointer[found]
	return func(ctx context.Context) api.Entry {
		if f := last.Load(); f != nil && time.Since(f.at) < time.Second {
			return f.entry
		}
		entry := findEntry(ctx, cfg)
		if entry.Host != "" {
			last.Store(&found{entry, time.Now()})
		}
		return entry
	}
}

// findEntry returns all of a link but the secret. Without a host it has no modes either, so that
// no edge of a fleet, of whatever release, makes a link from it.
func findEntry(ctx context.Context, cfg *Config) api.Entry {
	m := &cfg.MTProto
	entry := api.Entry{Port: int(m.PublicPort), Modes: []string{}, Domain: m.Domain, OldDomains: m.Domains}
	if !cfg.ServesMTProto() {
		return entry
	}
	if entry.Host = configuredHost(cfg); entry.Host == "" {
		ip, learnt, err := publicAddress(ctx, cfg)
		entry.HostGuessed, entry.HostLearnt = true, learnt
		if err != nil {
			entry.HostError = err.Error()
			return entry
		}
		entry.Host = ip.String()
	}
	for _, mode := range linkModes(m.Modes) {
		entry.Modes = append(entry.Modes, mode.String())
	}
	return entry
}

func configuredHost(cfg *Config) string {
	if ip := cfg.Telegram.PublicIP; cfg.MTProto.PublicHost == "" && ip.IsValid() {
		return ip.String()
	}
	return cfg.MTProto.PublicHost
}

func publicAddress(ctx context.Context, cfg *Config) (ip netip.Addr, learnt bool, err error) {
	listening := linkListeners(cfg)
	if len(listening) == 0 {
		return ip, false, errors.New("clients come through a load balancer, whose address this host does not know")
	}
	return listening.Public(ctx, cfg.STUN, cfg.Telegram.PublicIPv6)
}

// linkListeners returns the MTProto listeners that take clients directly on the port that links lead to.
func linkListeners(cfg *Config) (listening publicip.Listening) {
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

func checkLinkHost(ctx context.Context, cfg *Config) []Finding {
	return doctor.LinkEntry(findEntry(ctx, cfg))
}
