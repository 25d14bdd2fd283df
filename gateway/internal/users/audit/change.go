package audit

import (
	"encoding/json"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/store"
)

// Change is what a transaction does to one name.
type Change struct {
	Before, After *store.User // the record in force; nil for none
	Used          *Used       // nil unless the count of used bytes is set
}

// Used is a change to the bytes that count against a quota.
type Used struct{ From, To int64 }

// action returns "" if nothing changes.
func (c *Change) action(via string) string {
	switch {
	case c.Before == nil && c.After == nil:
		return ""
	case c.Before == nil:
		return api.UserAdded
	case c.After == nil:
		return api.UserRemoved
	case via == api.ViaAdoption && c.Before.Layer == store.FromFile && c.After.Layer != store.FromFile:
		return api.UserAdopted
	case c.Used != nil || c.Before.User != c.After.User || c.Before.Layer != c.After.Layer:
		return api.UserChanged
	}
	return ""
}

func (c *Change) name() string {
	if c.After != nil {
		return c.After.Name
	}
	return c.Before.Name
}

func (c *Change) file() string {
	switch {
	case c.After != nil && c.After.Source != "":
		return c.After.Source
	case c.Before != nil:
		return c.Before.Source
	}
	return ""
}

// settings lists what differs. For a new user that is the settings which they
// were given, and for a removed one those which they had.
func (c *Change) settings() []api.AuditChange {
	d := differences{list: []api.AuditChange{}, hasBefore: c.Before != nil, hasAfter: c.After != nil}
	was, is := orBlank(c.Before), orBlank(c.After)
	if d.hasBefore && d.hasAfter {
		if was.Secret != is.Secret {
			d.list = append(d.list, api.AuditChange{Field: "secret"})
		}
		compare(&d, "source", source(was), source(is), asItIs)
	}
	compare(&d, "enabled", !was.Disabled, !is.Disabled, asItIs)
	compare(&d, "expiration_rfc3339", was.Expires, is.Expires, zeroAsNull(func(second int64) any { return time.Unix(second, 0).UTC() }))
	compare(&d, "data_quota_bytes", was.Quota, is.Quota, asItIs)
	compare(&d, "quota_period", was.Period.String(), is.Period.String(), asItIs)
	compare(&d, "max_tcp_conns", was.MaxConns, is.MaxConns, asItIs)
	compare(&d, "max_unique_ips", was.MaxAddrs, is.MaxAddrs, asItIs)
	compare(&d, "rate_limit_up_bps", was.RateUp, is.RateUp, zeroAsNull(asBits))
	compare(&d, "rate_limit_down_bps", was.RateDown, is.RateDown, zeroAsNull(asBits))
	compare(&d, "user_ad_tag", was.AdTag.String(), is.AdTag.String(), zeroAsNull(asItIs[string]))
	compare(&d, "domain", was.Domain, is.Domain, zeroAsNull(asItIs[string]))
	compare(&d, "note", was.Note, is.Note, asItIs)
	if c.Used != nil && (d.hasBefore || c.Used.To != 0) {
		d.add("used_bytes", c.Used.From, c.Used.To)
	}
	return d.list
}

var blank store.User

func orBlank(u *store.User) *store.User {
	if u == nil {
		return &blank
	}
	return u
}

func source(u *store.User) string {
	return [store.Layers]string{store.FromFile: u.Source, store.Own: "store", store.Shared: "fleet"}[u.Layer]
}

type differences struct {
	list                []api.AuditChange
	hasBefore, hasAfter bool
}

func (d *differences) add(field string, from, to any) {
	c := api.AuditChange{Field: field}
	// A value that JSON cannot hold, such as a year past 9999, is left out.
	if d.hasBefore {
		c.From, _ = json.Marshal(from)
	}
	if d.hasAfter {
		c.To, _ = json.Marshal(to)
	}
	d.list = append(d.list, c)
}

// compare adds a setting that differs. show gives the value that the API has for it.
func compare[T comparable](d *differences, field string, was, is T, show func(T) any) {
	if was != is {
		d.add(field, show(was), show(is))
	}
}

func asItIs[T any](value T) any { return value }

func asBits(bytes int64) any { return bytes * 8 }

func zeroAsNull[T comparable](show func(T) any) func(T) any {
	return func(value T) any {
		if value == *new(T) {
			return nil
		}
		return show(value)
	}
}
