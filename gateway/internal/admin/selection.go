package admin

import (
	"mmgate/gateway/api"
	"mmgate/gateway/internal/manage"
)

// listSelection is listUsers with short rows and no secrets, for tables.
func (s *Server) listSelection(r *Request) (any, error) {
	p := params{values: r.URL.Query()}
	query := p.page()
	if p.err != nil {
		return nil, p.err
	}
	page, total := s.manage.List(query)
	r.total = &total
	return list(func(yield func(any) bool) {
		var row api.UserRow
		for v := range page {
			v = manage.Shown(v)
			row = api.UserRow{
				Name: v.Name, Status: v.Status.String(), Conns: v.Conns, MaxConns: bound(v.MaxConns), AddrCount: len(v.Addrs),
				MaxAddrs: bound(v.MaxAddrs), Used: v.Used, Quota: bound(v.Quota), Expires: expiry(v.Expires), Note: v.Note,
			}
			if !yield(&row) {
				return
			}
		}
	}), nil
}

func (s *Server) patchSelection(r *Request) (any, error) {
	p := params{values: r.URL.Query()}
	selection := p.selection()
	if p.err != nil {
		return nil, p.err
	}
	fields, err := r.object()
	if err != nil {
		return nil, err
	}
	if _, given := fields["secret"]; given {
		return nil, badRequest("secret: belongs to one user, and cannot be set for a selection")
	}
	patch, err := readPatch(r, fields)
	if err != nil {
		return nil, err
	}
	return s.manage.ChangeSelected(r.Context(), selection, patch)
}

func (s *Server) deleteSelection(r *Request) (any, error) {
	p := params{values: r.URL.Query()}
	selection := p.selection()
	if p.err != nil {
		return nil, p.err
	}
	return s.manage.RemoveSelected(r.Context(), selection, r.ifMatch())
}
