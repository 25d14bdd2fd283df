package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/customer"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users"
)

// edgesCacheTime is how long customers' pages use one list of edges, and how long they wait for the next.
const edgesCacheTime = 2 * time.Second

// edgesCache keeps customers from loading Redis, and keeps their links while it is down.
type edgesCache struct {
	mu    sync.Mutex
	edges []api.Edge
	asked time.Time
}

func (s *Server) cachedEdges() []api.Edge {
	c := &s.edgesCache
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.asked) < edgesCacheTime {
		return c.edges
	}
	ctx, cancel := context.WithTimeout(context.Background(), edgesCacheTime)
	defer cancel()
	if edges, err := s.edges(ctx); err == nil {
		c.edges = edges
	}
	c.asked = time.Now()
	return c.edges
}

// Customer returns what the page of the user with a secret shows.
func (s *Server) Customer(secret mtproto.Secret) (customer.Account, bool) {
	v, found := s.opts.Users.ViewBySecret(secret)
	if !found {
		return customer.Account{}, false
	}
	u := s.show(v)
	return customer.Account{
		Name: u.Name, Status: u.Status, Used: u.Used, Quota: u.Quota, QuotaPeriod: u.QuotaPeriod, Expires: u.Expires, Edges: s.chosenLinks(&v),
	}, true
}

// chosenLinks returns a user's links to the live edges that the operator has chosen, in the operator's order.
func (s *Server) chosenLinks(v *users.View) (all []api.EdgeLinks) {
	own := s.settings.Load()
	page := &own.CustomerPage
	if own.Edge == "" || page.Shows(own.Edge, true) {
		all = append(all, edgeLinks(own.Edge, true, s.entry(context.Background()), &v.User))
	}
	if own.Edge == "" || !v.Shared || len(page.Edges) == 0 {
		return all
	}
	for _, edge := range s.cachedEdges() {
		if !edge.Self && edge.Alive && edge.Entry != nil && page.Shows(edge.Name, false) {
			all = append(all, edgeLinks(edge.Name, true, *edge.Entry, &v.User))
		}
	}
	place := func(e api.EdgeLinks) int {
		if i := slices.Index(page.Edges, e.Edge); i >= 0 {
			return i
		}
		return slices.Index(page.Edges, customer.EveryEdge)
	}
	slices.SortStableFunc(all, func(a, b api.EdgeLinks) int { return place(a) - place(b) })
	return all
}

// warnOfUnknownEdges catches a misspelt name, which would leave customers without a link.
func (s *Server) warnOfUnknownEdges(r *Request, edges []api.Edge) {
	for _, name := range s.settings.Load().CustomerPage.Edges {
		if name != customer.EveryEdge && !slices.ContainsFunc(edges, func(e api.Edge) bool { return e.Name == name }) {
			r.Warnf("customer_page.edges names %q, which is not in the fleet; mmgate fleet status lists the edges", name)
		}
	}
}
