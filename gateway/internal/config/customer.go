package config

import "mmgate/gateway/internal/customer"

func readCustomerPage(t *table) (s customer.Settings) {
	read(t.get("url"), &s.URL, text(customer.ParseURL))
	s.Edges = readList(t.get("edges"), text(word[string]))
	return s
}

// checkCustomerPage lets an edge without a site give out the addresses that other edges serve.
func (c *checker) checkCustomerPage() {
	table, edges, alone := c.key("customer_page"), c.key("customer_page", "edges"), c.Fleet.URL == ""
	switch {
	case table.raw == nil:
	case c.CustomerPage.URL == nil:
		table.fail(`has no address; add url = "https://example.org/my"`)
	case alone && !c.Site.Enabled():
		table.fail(`needs a site of your own; add [site] with root = "/srv/www", or run mmgate init --domain example.org --site /srv/www`)
	case edges.raw != nil && len(c.CustomerPage.Edges) == 0:
		edges.fail(`is empty; name the edges whose links the page shows, or write ["*"] for all`)
	case edges.raw != nil && alone:
		edges.warn("has no effect outside a fleet; remove it")
	}
}
