package admin

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/manage"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/record"
)

func (s *Server) listUsers(r *Request) (any, error) {
	p := params{values: r.URL.Query()}
	query, envelope := p.page(), p.flag("envelope", true)
	if p.err != nil {
		return nil, p.err
	}
	page, total := s.manage.List(query)
	shown := list(func(yield func(any) bool) {
		var u api.User
		for v := range page {
			u = s.show(v)
			if !yield(&u) {
				return
			}
		}
	})
	if !envelope {
		return Raw{jsonType, func(w io.Writer) error { return writeArray(w, shown) }}, nil
	}
	r.total = &total
	return shown, nil
}

func (s *Server) getUser(r *Request) (any, error) {
	v, err := s.opts.Users.View(r.PathValue("name"))
	return s.show(v), err
}

func (s *Server) createUser(r *Request) (any, error) {
	fields, err := r.object()
	if err != nil {
		return nil, err
	}
	u, err := readNewUser(r, fields)
	if err != nil {
		return nil, err
	}
	if _, given := fields["domain"]; !given {
		u.Domain = s.newUsersDomain()
	}
	v, err := s.manage.Add(r.Context(), u, r.ifMatch())
	if err != nil {
		return nil, err
	}
	s.warnOfNewLink(r)
	r.status = http.StatusCreated
	return s.credentials(v), nil
}

// warnOfNewLink names what could keep a new link from working.
func (s *Server) warnOfNewLink(r *Request) {
	if pool := s.settings.Load().Unkeyed; pool != "" {
		r.Warnf("the link works only if the workers of pool %q have this secret too; add it to their USERS, or set the pool's rekey", pool)
	}
	s.warnOfLinkHost(r)
}

func (s *Server) patchUser(r *Request) (any, error) {
	name := r.PathValue("name")
	fields, err := r.object()
	if err != nil {
		return nil, err
	}
	named, err := pluck[*string](fields, "username", "a string")
	if err != nil {
		return nil, err
	}
	if named != nil && *named != name {
		return nil, badRequest("username: a name cannot be changed; remove the user and add them again with the same secret")
	}
	patch, err := readPatch(r, fields)
	if err != nil {
		return nil, err
	}
	v, err := s.manage.Change(r.Context(), name, patch)
	if secret, given := fields["secret"]; given && string(secret) != "null" {
		s.warnOfNewLink(r)
	}
	return s.show(v), err
}

func (s *Server) rotateSecret(r *Request) (any, error) {
	fields, err := r.object()
	if err != nil {
		return nil, err
	}
	var chosen record.User
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if name != "secret" {
			return nil, badRequest("unknown field %.64q; this route takes only secret", name)
		}
		if err := setters[name](&chosen, fields[name]); err != nil {
			return nil, badRequest("secret: %v", err)
		}
	}
	v, err := s.manage.RotateSecret(r.Context(), r.PathValue("name"), chosen.Secret, r.ifMatch())
	s.warnOfNewLink(r)
	return s.credentials(v), err
}

func (s *Server) setEnabled(on bool) func(*Request) (any, error) {
	return func(r *Request) (any, error) {
		v, err := s.manage.SetEnabled(r.Context(), r.PathValue("name"), on, r.ifMatch())
		return s.show(v), err
	}
}

func (s *Server) resetQuota(r *Request) (any, error) {
	v, err := s.manage.ResetQuota(r.Context(), r.PathValue("name"), r.ifMatch())
	return map[string]any{"username": v.Name, "used_bytes": v.Used, "last_reset_epoch_secs": lastReset(v)}, err
}

func (s *Server) deleteUser(r *Request) (any, error) {
	name := r.PathValue("name")
	err := s.manage.Remove(r.Context(), name, r.ifMatch())
	return map[string]any{"username": name, "in_runtime": false}, err
}

func (s *Server) kickUser(r *Request) (any, error) {
	name := r.PathValue("name")
	conns, err := s.manage.Kick(r.Context(), name)
	return api.Kicked{Name: name, Conns: conns}, err
}

func (s *Server) refusals(r *Request) (any, error) {
	v, err := s.opts.Users.View(r.PathValue("name"))
	return s.refusalsOf(v.Name), err
}

func (s *Server) refusalsOf(name string) []api.Refusal {
	all := []api.Refusal{}
	if account := s.opts.Users.ByName(name); account != nil {
		for _, refusal := range account.Refusals() {
			all = append(all, api.Refusal{
				Time: refusal.Time.UTC(), Reason: refusal.Reason.String(), Explanation: refusal.Reason.Explain(),
				Detail: refusal.Detail, Client: refusal.Client, Count: refusal.Count,
			})
		}
	}
	return all
}

func (s *Server) credentials(v users.View) api.Credentials {
	return api.Credentials{User: s.show(v), Secret: v.Secret.Hex()}
}

func (s *Server) show(v users.View) api.User {
	v = manage.Shown(v)
	addrs := append([]netip.Addr{}, v.Addrs...)
	u := api.User{
		Name: v.Name, Enabled: !v.Disabled, AdTag: orNil(v.AdTag.String()), Expires: expiry(v.Expires), Note: v.Note, Domain: orNil(v.Domain),
		MaxConns: bound(v.MaxConns), MaxAddrs: bound(v.MaxAddrs), Quota: bound(v.Quota), QuotaPeriod: v.Period.String(),
		RateUp: orNil(v.RateUp * bitsPerByte), RateDown: orNil(v.RateDown * bitsPerByte),
		InRuntime: s.opts.Gateway != nil, Status: v.Status.String(), Source: cmp.Or(v.Source, "store"),
		Conns: v.Conns, AddrCount: len(addrs), Addrs: addrs, RecentCount: len(addrs), Recent: addrs,
		Total: v.Total.Bytes(), Up: v.Total.Up, Down: v.Total.Down, Connects: v.Total.Connects,
		Used: v.Used, LastReset: lastReset(v),
		Links: s.ownLinks(&v.User), Page: s.settings.Load().CustomerPage.Address(v.Secret),
	}
	if v.Shared {
		u.Source = "fleet"
	}
	return u
}

func expiry(second int64) *time.Time {
	if second == 0 {
		return nil
	}
	return new(time.Unix(second, 0).UTC())
}

func orNil[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

func bound(l record.Limit) *int64 {
	if n, ok := l.Get(); ok {
		return &n
	}
	return nil
}

func lastReset(v users.View) int64 { return max(v.Since.Unix(), 0) }
