package gateway

import (
	"mmgate/gateway/internal/capability"
	"mmgate/gateway/internal/customer"
	"mmgate/gateway/internal/mtproto"
)

// newCustomerPages builds the customers' pages, which stay off until a config has them.
func (g *Gateway) newCustomerPages() *customer.Server {
	const feedName = "customer page"
	return customer.New(customer.Options{
		Account: func(secret mtproto.Secret) (customer.Account, bool) { return g.admin.Customer(secret) },
		Follow: func(index *capability.Index) {
			if index == nil {
				g.state.Users.SetExtraFeed(feedName, nil)
			} else {
				g.state.Users.SetExtraFeed(feedName, index)
			}
		},
	})
}
