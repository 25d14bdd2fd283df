package admin

import (
	"cmp"
	"net/http"
	"net/netip"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/record"
)

func (s *Server) listUsers(*Request) (any, error) {
	return list(func(yield func(any) bool) {
		for v := range s.opts.Users.All() {
			if !yield(s.show(v)) {
				return
			}
		}
	}), nil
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
	var u record.User
	if u.Name, err = pluck[string](fields, "username", "a string"); err != nil {
		return nil, err
	}
	if err := record.ValidateName(u.Name); err != nil {
		return nil, badRequest("username: %v", err)
	}
	edit, err := readEdit(r, fields)
	if err != nil {
		return nil, err
	}
	if err := edit(&u); err != nil {
		return nil, err
	}
	v, err := s.opts.Users.Create(r.Context(), u, r.ifMatch())
	if err != nil {
		return nil, err
	}
	s.opts.Log.Info("user added", "user", u.Name)
	if pool := s.settings.Load().Unkeyed; pool != "" {
		r.Warnf("the link works only if the workers of pool %q have this secret too; add it to their USERS, or set the pool's rekey", pool)
	}
	s.warnOfLinkHost(r)
	r.status = http.StatusCreated
	return s.credentials(v), nil
}

func (s *Server) patchUser(r *Request) (any, error) {
	patch, err := readPatch(r)
	if err != nil {
		return nil, err
	}
	v, err := s.apply(r, "user changed", patch)
	return s.show(v), err
}

func (s *Server) rotateSecret(r *Request) (any, error) {
	fields, err := r.object()
	if err != nil {
		return nil, err
	}
	fresh := record.User{Secret: mtproto.NewSecret()}
	if raw, given := fields["secret"]; given {
		if err := setters["secret"](&fresh, raw); err != nil {
			return nil, badRequest("secret: %v", err)
		}
	}
	v, err := s.apply(r, "user's secret changed", users.Patch{Edit: func(u *record.User) error {
		u.Secret = fresh.Secret
		return nil
	}})
	return s.credentials(v), err
}

func (s *Server) setEnabled(on bool) func(*Request) (any, error) {
	event := "user disabled"
	if on {
		event = "user enabled"
	}
	return func(r *Request) (any, error) {
		v, err := s.apply(r, event, users.Patch{Edit: func(u *record.User) error {
			u.Disabled = !on
			return nil
		}})
		return s.show(v), err
	}
}

func (s *Server) resetQuota(r *Request) (any, error) {
	v, err := s.apply(r, "user's quota reset", users.Patch{ResetQuota: true})
	return map[string]any{"username": v.Name, "used_bytes": v.Used, "last_reset_epoch_secs": lastReset(v)}, err
}

// apply patches the user that the path names, and logs the event.
func (s *Server) apply(r *Request, event string, patch users.Patch) (users.View, error) {
	patch.IfMatch = r.ifMatch()
	v, err := s.opts.Users.Patch(r.Context(), r.PathValue("name"), patch)
	if err == nil {
		s.opts.Log.Info(event, "user", v.Name)
	}
	return v, err
}

func (s *Server) deleteUser(r *Request) (any, error) {
	name := r.PathValue("name")
	if err := s.opts.Users.Delete(r.Context(), name, r.ifMatch()); err != nil {
		return nil, err
	}
	s.opts.Log.Info("user removed", "user", name)
	return map[string]any{"username": name, "in_runtime": false}, nil
}

func (s *Server) refusals(r *Request) (any, error) {
	name := r.PathValue("name")
	if _, err := s.opts.Users.View(name); err != nil {
		return nil, err
	}
	all := []api.Refusal{}
	if account := s.opts.Users.ByName(name); account != nil {
		for _, refusal := range account.Refusals() {
			all = append(all, api.Refusal{
				Time: refusal.Time.UTC(), Reason: refusal.Reason.String(), Explanation: refusal.Reason.Explain(),
				Detail: refusal.Detail, Client: refusal.Client, Count: refusal.Count,
			})
		}
	}
	return all, nil
}

func (s *Server) credentials(v users.View) api.Credentials {
	return api.Credentials{User: s.show(v), Secret: v.Secret.Hex()}
}

func (s *Server) show(v users.View) api.User {
	addrs := append([]netip.Addr{}, v.Addrs...)
	u := api.User{
		Name: v.Name, Enabled: !v.Disabled, AdTag: orNil(v.AdTag.String()),
		MaxConns: bound(v.MaxConns), MaxAddrs: bound(v.MaxAddrs), Quota: bound(v.Quota), QuotaPeriod: v.Period.String(),
		RateUp: orNil(v.RateUp * bitsPerByte), RateDown: orNil(v.RateDown * bitsPerByte),
		InRuntime: s.opts.Gateway != nil, Status: v.Status.String(), Source: cmp.Or(v.Source, "store"),
		Conns: v.Conns, AddrCount: len(addrs), Addrs: addrs, RecentCount: len(addrs), Recent: addrs,
		Total: v.Total.Bytes(), Up: v.Total.Up, Down: v.Total.Down, Connects: v.Total.Connects,
		Used: v.Used, LastReset: lastReset(v),
		Links: s.ownLinks(v.Secret),
	}
	if v.Shared {
		u.Source = "fleet"
	}
	if v.Expires != 0 {
		u.Expires = new(time.Unix(v.Expires, 0).UTC())
	}
	return u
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
