package users

import (
	"mmgate/gateway/internal/subdomain"
	"mmgate/gateway/internal/users/record"
)

// SetWildcard names the domain below which record.AutoDomain draws names, or "" for none.
func (d *Directory) SetWildcard(base string) { d.editor.wildcard.Store(&base) }

// domainCounts is the number of users that each domain has.
type domainCounts map[string]int

func (c domainCounts) add(domain string, n int) {
	if c == nil || domain == "" {
		return
	}
	c[domain] += n
	if n < 0 && c[domain] == 0 {
		delete(c, domain)
	}
}

// domainUsers returns the counts. It makes them on its first call, which spares each start that work.
func (t *table) domainUsers() domainCounts {
	if t.domains != nil {
		return t.domains
	}
	t.domains = domainCounts{}
	active, packed := t.accounts.snapshot()
	for r := range packed {
		t.domains.add(r.Domain(), 1)
	}
	for _, a := range active {
		if u := a.User(); u != nil {
			t.domains.add(u.Domain, 1)
		}
	}
	return t.domains
}

// domainPicker gives out names below a wildcard for one plan. It fills the names that have room
// before it draws another, so that each is shared by many. In a fleet a plan starts from
// all edges' users, so they fill the same names.
type domainPicker struct {
	base    string
	counts  domainCounts // of the users in force
	planned domainCounts // nil until the first pick
	open    []string     // the names with room
}

func (p *domainPicker) pick(t *table) string {
	if p.planned == nil {
		p.counts, p.planned = t.domainUsers(), domainCounts{}
		for name, users := range p.counts {
			if users < subdomain.Users && subdomain.Below(name, p.base) {
				p.open = append(p.open, name)
			}
		}
	}
	if len(p.open) == 0 {
		p.open = append(p.open, p.draw())
	}
	name := p.open[0]
	p.planned[name]++
	if p.counts[name]+p.planned[name] >= subdomain.Users {
		p.open = p.open[1:]
	}
	return name
}

// draw returns an unused name, or a full one if nearly all are in use.
func (p *domainPicker) draw() (name string) {
	const tries = 100
	for range tries {
		name = subdomain.Random(p.base)
		if p.counts[name]+p.planned[name] == 0 {
			break
		}
	}
	return name
}

// settleDomain replaces record.AutoDomain in u. A user whose present domain is below the wildcard keeps it.
func (p *plan) settleDomain(u *record.User, present string) error {
	switch {
	case u.Domain != record.AutoDomain:
	case p.domains.base == "":
		return refuse(ErrInvalid, `user %q: no domain can be drawn without a wildcard; set domain = "*.example.org" under [mtproto], or name the user's domain`, u.Name)
	case subdomain.Below(present, p.domains.base):
		u.Domain = present
	case p.table.partial.Load():
		return errPartial
	default:
		u.Domain = p.domains.pick(p.table)
	}
	return nil
}
