package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxylink"
)

const (
	disguiseCheck = "disguise"

	useOwnDomain = "point a domain of your own at this edge, serve a site for it with [site], and put it in mtproto.domain; " +
		"keep the old name in mtproto.domains"
)

// borrowedDomains are the defaults of other proxies and their installers, and the examples of their
// guides. Each stands for the names below it too.
var borrowedDomains = []string{
	"google.com",       // our own default, and that of mtprotoproxy and mtproto.zig
	"wb.ru",            // mtproto.zig's installer
	"petrovich.ru",     // panels for telemt
	"1c.ru",            // an installer for telemt
	"s3.amazonaws.com", // guides for mtprotoproxy
	"cloudflare.com",   // likewise
	"amazon.com",       // guides for mtg
	"bing.com",         // likewise
}

func isBorrowed(domain string) bool {
	name := "." + strings.ToLower(strings.TrimSuffix(domain, "."))
	return slices.ContainsFunc(borrowedDomains, func(borrowed string) bool { return strings.HasSuffix(name, "."+borrowed) })
}

func (e *exam) hasDisguise() bool {
	return e.Config.ServesMTProto() && e.Config.MTProto.Modes.Has(mtproto.TLS)
}

// checkDisguise judges the name in FakeTLS hellos as a censor would. A weak disguise still serves
// clients, so nothing here fails. checkMasks adds what its probe of the site shows.
func (e *exam) checkDisguise(ctx context.Context) []Finding {
	if !e.hasDisguise() {
		return nil
	}
	domain := e.Config.MTProto.Domain
	name := OK.say("it is not among the names that many proxies borrow")
	if isBorrowed(domain) {
		name = Warning.say("many proxies borrow this name, so it is among the first that a censor looks at").withFix(useOwnDomain)
	}
	return about(domain, name, e.checkDomainAddress(ctx, domain))
}

// checkKeyExchange judges the primary site. checkMasks has reported one that does not answer with TLS 1.3.
func (e *exam) checkKeyExchange(site mask.Status) []Finding {
	if !e.hasDisguise() || !site.IsLocal && site.Learnt.IsZero() {
		return nil
	}
	f := OK.say("its site has TLS 1.3 and ML-KEM")
	switch forced := e.Config.MTProto.MaskGroup; {
	case !site.IsLocal && site.Shape.Group != mtproto.MLKEM: // our own site always has it
		f = Warning.say("its site has TLS 1.3 but does not choose ML-KEM, which current browsers and Telegram apps offer and large sites take").
			withFix("turn on X25519MLKEM768 in the web server (with OpenSSL, from 3.5 on), serve the site with [site], or choose a site that has it")
	case forced == mtproto.X25519:
		f = Warning.say("its site chooses ML-KEM, but users are answered with X25519, so an onlooker can tell them from visitors").
			withFix("remove mtproto.mask_group, unless some phones stall without it")
	}
	f.Check = disguiseCheck
	return about(site.Domain, f)
}

// checkDomainAddress compares the domain's addresses with the one that clients connect to.
func (e *exam) checkDomainAddress(ctx context.Context, domain string) Finding {
	addrs, err := e.lookUpUnmapped(ctx, domain)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		return Warning.say("it does not resolve, so a censor can tell that the name is made up").
			withFix("if the domain is yours, add a DNS record with this edge's public address; if not, " + useOwnDomain)
	}
	if err != nil {
		return Skipped.say("it could not be looked up: %s", oneLine(err)).withFix("check this host's resolver, in /etc/resolv.conf")
	}
	addrs = slices.DeleteFunc(addrs, netip.Addr.IsLoopback)
	if len(addrs) == 0 {
		return Skipped.say("on this host it resolves to loopback, probably through /etc/hosts").
			withFix("look it up from another host, and compare the answer with this edge's public address")
	}
	if own := slices.IndexFunc(addrs, hostaddr.IsOwn); own >= 0 {
		return OK.say("it resolves to this edge, %v", addrs[own])
	}
	public := e.publicAddresses(ctx)
	if shared, ok := firstShared(addrs, public); ok {
		return OK.say("it resolves to this edge, %v", shared)
	}
	if len(public) == 0 {
		return Skipped.say("it resolves to %v, and this edge's public address is unknown", addrs[0]).
			withFix("set mtproto.public_host to that address")
	}
	if edge, ok := e.otherEdgeAt(ctx, addrs); ok {
		return Warning.say("it resolves to the fleet's edge %q, but not to this one, %v", edge, public[0]).
			withFix("add a DNS record for %s with %v, or give this edge a domain of its own", domain, public[0])
	}
	return Warning.say("it resolves to %v, not to this edge, %v, so a censor who compares the two can tell", addrs[0], public[0]).
		withFix("if the domain is yours, give it a DNS record with %v; if not, "+useOwnDomain, public[0])
}

// publicAddresses returns those at which clients reach this edge, through a NAT or a balancer if there is one.
func (e *exam) publicAddresses(ctx context.Context) []netip.Addr {
	cfg := *e.Config
	if strings.EqualFold(cfg.MTProto.PublicHost, cfg.MTProto.Domain) { // it would only be compared with itself
		cfg.MTProto.PublicHost = ""
	}
	var addrs []netip.Addr
	if host := proxylink.Find(ctx, &cfg).Host; host != "" {
		addrs, _ = e.lookUpUnmapped(ctx, host) // a name that does not resolve gives none
	}
	addrs = append(addrs, cfg.Telegram.Middle.PublicIP, cfg.Telegram.Middle.PublicIPv6)
	return slices.DeleteFunc(addrs, func(a netip.Addr) bool { return !a.IsValid() })
}

// otherEdgeAt finds an edge of the fleet whose links lead to one of addrs.
func (e *exam) otherEdgeAt(ctx context.Context, addrs []netip.Addr) (name string, ok bool) {
	if e.Running == nil || e.Running.Fleet() == nil {
		return "", false
	}
	ctx, cancel := e.step(ctx)
	defer cancel()
	edges, _ := e.Running.Fleet().Edges(ctx) // checkFleet reports a Redis that is out of reach
	for _, edge := range edges {
		var info struct {
			Entry api.Entry `json:"entry"`
		}
		err := json.Unmarshal(edge.Info, &info)
		entry := info.Entry
		if err != nil || edge.Self || entry.Host == "" || strings.EqualFold(entry.Host, e.Config.MTProto.Domain) {
			continue
		}
		theirs, _ := e.lookUpUnmapped(ctx, entry.Host) // a name that does not resolve gives none
		if _, ok := firstShared(addrs, theirs); ok {
			return edge.Name, true
		}
	}
	return "", false
}

// lookUpUnmapped takes a name or an address.
func (e *exam) lookUpUnmapped(ctx context.Context, host string) ([]netip.Addr, error) {
	addrs, err := e.lookUp(ctx, host)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs, err
}

func firstShared(a, b []netip.Addr) (netip.Addr, bool) {
	for _, addr := range a {
		if slices.Contains(b, addr) {
			return addr, true
		}
	}
	return netip.Addr{}, false
}
