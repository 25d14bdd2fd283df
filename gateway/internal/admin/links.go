package admin

import (
	"cmp"
	"slices"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/mtproto"
)

// Entry says how clients reach this gateway.
type Entry = api.Entry

// ownLinks returns a secret's links to this gateway.
func (s *Server) ownLinks(secret mtproto.Secret) api.Links {
	return links(s.settings.Load().Entry, secret)
}

// knownEntry never waits.
func (s *Server) knownEntry() *api.Entry { return &s.settings.Load().Entry }

// warnOfLinkHost says where the links' host came from, if the operator has to check it.
func (s *Server) warnOfLinkHost(*Request) {}

func links(entry api.Entry, secret mtproto.Secret) api.Links {
	url := func(mode mtproto.Mode, domain string) string {
		return mtproto.Link{Host: entry.Host, Port: entry.Port, Secret: secret, Mode: mode, Domain: domain}.URL()
	}
	served := func(mode mtproto.Mode) []string {
		if !slices.Contains(entry.Modes, mode.String()) {
			return []string{}
		}
		return []string{url(mode, entry.Domain)}
	}
	all := api.Links{Classic: served(mtproto.Classic), Secure: served(mtproto.Secure), TLS: served(mtproto.TLS), TLSDomains: []api.DomainLink{}}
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
	own := s.settings.Load()
	all := []api.EdgeLinks{{Edge: own.Edge, Alive: s.opts.Gateway != nil, HostGuessed: own.Entry.HostGuessed, Links: links(own.Entry, v.Secret)}}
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
	}
	for _, edge := range edges {
		if !edge.Self && edge.Entry != nil {
			all = append(all, api.EdgeLinks{Edge: edge.Name, Alive: edge.Alive, HostGuessed: edge.Entry.HostGuessed, Links: links(*edge.Entry, v.Secret)})
		}
	}
	return all, nil
}
