package gateway

import (
	"net"
	"net/netip"

	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
)

// Links returns lines to print: the tg://proxy links of each user in the
// config's [users.secrets], and a word of caution if their host is a guess.
func Links(cfg *Config) []string {
	if !cfg.ServesMTProto() {
		return nil
	}
	var lines []string
	host, guessed := publicHost(cfg)
	for _, user := range cfg.Users.Secrets {
		for _, link := range linksFor(cfg, host, mtproto.Secret(user.Secret)) {
			lines = append(lines, user.Name+": "+link.URL())
		}
	}
	if guessed && len(lines) > 0 {
		lines = append(lines, "If clients reach this host by another address than "+host+", set public_host under [mtproto].")
	}
	return lines
}

// linkEntry is all of a link but the secret.
func linkEntry(cfg *Config) admin.Entry {
	m := &cfg.MTProto
	entry := admin.Entry{Port: int(m.PublicPort), Modes: []string{}, Domain: m.Domain, OldDomains: m.Domains}
	if cfg.ServesMTProto() {
		entry.Host, entry.HostGuessed = publicHost(cfg)
		for _, link := range linksFor(cfg, entry.Host, [16]byte{}) {
			entry.Modes = append(entry.Modes, link.Mode.String())
		}
	}
	return entry
}

// linksFor returns a secret's link in each mode that is served, the best disguise first.
func linksFor(cfg *Config, host string, secret mtproto.Secret) []mtproto.Link {
	m := &cfg.MTProto
	var links []mtproto.Link
	add := func(served bool, mode mtproto.Mode) {
		if served {
			links = append(links, mtproto.Link{Host: host, Port: int(m.PublicPort), Secret: secret, Mode: mode, Domain: m.Domain})
		}
	}
	add(m.Modes.TLS, mtproto.TLS)
	add(m.Modes.Secure, mtproto.Secure)
	add(m.Modes.Classic, mtproto.Classic)
	return links
}

// publicHost returns the host that goes into links. It asks no outside service,
// so behind NAT a guess is wrong.
func publicHost(cfg *Config) (host string, guessed bool) {
	if cfg.MTProto.PublicHost != "" {
		return cfg.MTProto.PublicHost, false
	}
	if ip := cfg.Telegram.PublicIP; ip.IsValid() {
		return ip.String(), false
	}
	var bound netip.Addr
	for i := range cfg.Listeners {
		if l := &cfg.Listeners[i]; l.Protocol == config.ProtocolMTProto {
			bound = l.Addr.IP
			break
		}
	}
	if !bound.IsValid() || bound.IsUnspecified() {
		bound = likeliestAddress(ownAddresses(), bound)
	}
	return bound.String(), true
}

func ownAddresses() []netip.Addr {
	var own []netip.Addr
	addrs, _ := net.InterfaceAddrs() // with none, the guess is loopback
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// likeliestAddress picks, of those that a wildcard covers, a public address
// before a private one and IPv4 before IPv6. An invalid wildcard covers both families.
func likeliestAddress(own []netip.Addr, wildcard netip.Addr) netip.Addr {
	for _, private := range []bool{false, true} {
		for _, is4 := range []bool{true, false} {
			for _, ip := range own {
				covered := !wildcard.IsValid() || wildcard.Is4() == is4
				if covered && ip.IsGlobalUnicast() && ip.IsPrivate() == private && ip.Is4() == is4 {
					return ip
				}
			}
		}
	}
	if wildcard.Is6() {
		return netip.IPv6Loopback()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}
