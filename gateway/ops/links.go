package ops

import (
	"context"
	"fmt"

	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxylink"
)

// Links returns lines to print: the tg://proxy links of each user in the config's [users.secrets],
// and where their host came from. If the public address is unknown, one line says why instead.
// It may wait a few seconds for STUN.
func Links(cfg *config.Config) []string {
	if !hasConfigLinks(cfg) {
		return nil
	}
	entry := proxylink.Find(context.Background(), cfg)
	switch {
	case entry.Host == "":
		return append(linkLines(cfg, ""), admin.NoLinks(entry))
	case entry.HostLearnt:
		return append(linkLines(cfg, entry.Host), admin.LearntHost(entry))
	case entry.HostGuessed:
		return append(linkLines(cfg, entry.Host),
			"If clients reach this host by another address than "+entry.Host+", set public_host under [mtproto].")
	}
	return linkLines(cfg, entry.Host)
}

// LocalLinks is Links for a trial. It asks nobody, and names a private address if the host has no other.
func LocalLinks(cfg *config.Config) []string {
	if !hasConfigLinks(cfg) {
		return nil
	}
	local := proxylink.Listeners(cfg).Local()
	if proxylink.ConfiguredHost(cfg) != "" || hostaddr.IsPublic(local) {
		return Links(cfg)
	}
	return append(linkLines(cfg, local.String()), fmt.Sprintf(
		"This is a local link: %v cannot be reached from the internet. For customers' links: mmgate user link NAME -c %s", local, cfg.Path))
}

// LinksMayWait reports whether Links may have to ask STUN.
func LinksMayWait(cfg *config.Config) bool {
	return hasConfigLinks(cfg) && len(cfg.STUN) > 0 && proxylink.ConfiguredHost(cfg) == "" && !hostaddr.IsPublic(proxylink.Listeners(cfg).Local())
}

func hasConfigLinks(cfg *config.Config) bool {
	return cfg.ServesMTProto() && len(cfg.Users.Secrets) > 0
}

// linkLines gives only the WEB links if host is empty.
func linkLines(cfg *config.Config, host string) (lines []string) {
	m := &cfg.MTProto
	for _, user := range cfg.Users.Secrets {
		for _, mode := range proxylink.Modes(m.Modes) {
			link := mtproto.Link{Host: host, Port: int(m.PublicPort), Secret: mtproto.Secret(user.Secret), Mode: mode, Domain: m.Domain}
			if host != "" {
				lines = append(lines, user.Name+": "+link.URL())
			}
		}
		if cfg.Web.Host != "" {
			lines = append(lines, user.Name+": "+mtproto.WebLink(cfg.Web.Server(), mtproto.Secret(user.Secret)))
		}
	}
	return lines
}
