package admin

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
)

// Entry says how clients reach this gateway. It may wait for STUN, until ctx ends.
type Entry func(ctx context.Context) api.Entry

func (s *Server) entry(ctx context.Context) api.Entry {
	if find := s.settings.Load().Entry; find != nil {
		return find(ctx)
	}
	return api.Entry{Modes: []string{}}
}

// knownEntry never waits.
func (s *Server) knownEntry() *api.Entry {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return new(s.entry(ended))
}

// ownLinks returns a user's links to this gateway.
func (s *Server) ownLinks(u *record.User) api.Links {
	return links(s.entry(context.Background()), u)
}

// warnOfLinkHost says why an answer has no links, or that their host was learnt.
func (s *Server) warnOfLinkHost(r *Request) {
	switch entry := s.entry(r.Context()); {
	case entry.HostError != "":
		r.Warnf("%s", NoLinks(entry))
	case entry.HostLearnt:
		r.Warnf("%s", LearntHost(entry))
	}
}

// NoLinks explains an entry that has no host.
func NoLinks(entry api.Entry) string {
	none := "no link"
	if entry.WebServer != "" {
		none = "no link but the WEB one"
	}
	return none + " can be made, since the public address is unknown: " + entry.HostError +
		". Set public_host under [mtproto], as mmgate init --host HOST does for a new config"
}

// LearntHost explains an entry whose host came from STUN.
func LearntHost(entry api.Entry) string {
	return "the address " + entry.Host + " was learnt by STUN; if clients reach this host by another, set public_host under [mtproto]"
}

// reachable rules out the private address that an edge of an older release may have guessed.
func reachable(entry api.Entry) bool {
	ip, err := netip.ParseAddr(entry.Host)
	return !entry.HostGuessed || err == nil && hostaddr.IsPublic(ip)
}

func edgeLinks(edge string, alive bool, entry api.Entry, u *record.User) api.EdgeLinks {
	if !reachable(entry) {
		entry.Modes = nil
	}
	return api.EdgeLinks{Edge: edge, Alive: alive, HostGuessed: entry.HostGuessed, HostLearnt: entry.HostLearnt, Links: links(entry, u)}
}

func links(entry api.Entry, u *record.User) api.Links {
	if u.Domain != "" { // under any other name the user would be tried last
		entry.Domain, entry.OldDomains = u.Domain, nil
	}
	url := func(mode mtproto.Mode, domain string) string {
		return mtproto.Link{Host: entry.Host, Port: entry.Port, Secret: u.Secret, Mode: mode, Domain: domain}.URL()
	}
	served := func(mode mtproto.Mode) []string {
		if !slices.Contains(entry.Modes, mode.String()) {
			return []string{}
		}
		return []string{url(mode, entry.Domain)}
	}
	all := api.Links{Classic: served(mtproto.Classic), Secure: served(mtproto.Secure), TLS: served(mtproto.TLS), TLSDomains: []api.DomainLink{}}
	if entry.WebServer != "" {
		all.Web = []string{mtproto.WebLink(entry.WebServer, u.Secret)}
	}
	if len(all.TLS) > 0 {
		for _, domain := range entry.OldDomains {
			all.TLSDomains = append(all.TLSDomains, api.DomainLink{Domain: domain, Link: url(mtproto.TLS, domain)})
		}
	}
	return all
}

// userLinks gives this gateway's links first, and then those of the fleet's other edges.
func (s *Server) userLinks(r *Request) (any, error) {
	v, err := s.opts.Users.View(r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	own, entry := s.settings.Load(), s.entry(r.Context())
	if entry.HostError != "" {
		r.Warnf("%s", NoLinks(entry))
	}
	all := []api.EdgeLinks{edgeLinks(own.Edge, s.opts.Gateway != nil, entry, &v.User)}
	page := own.CustomerPage.Address(v.Secret)
	all[0].Page = page
	if own.Edge == "" {
		return all, nil
	}
	if !v.Shared {
		r.Warnf("user %q comes from %s and not from the fleet, so only this edge's links are given", v.Name, cmp.Or(v.Source, "this edge's store"))
		return all, nil
	}
	edges, err := s.edges(r.Context())
	if err != nil {
		r.Warnf("the other edges' links are missing: %v", err)
	} else {
		s.warnOfUnknownEdges(r, edges)
	}
	for _, edge := range edges {
		if edge.Self || edge.Entry == nil {
			continue
		}
		if !reachable(*edge.Entry) {
			r.Warnf("there is no link to edge %q, since its public address is unknown; set its mtproto.public_host", edge.Name)
		}
		other := edgeLinks(edge.Name, edge.Alive, *edge.Entry, &v.User)
		other.Page = page
		all = append(all, other)
	}
	return all, nil
}
