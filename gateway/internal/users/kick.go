package users

import (
	"context"

	"mmgate/gateway/internal/reason"
)

// Kick cuts a user's connections in every process and at every edge, and changes nothing
// else. It returns how many were open. After ErrStore or ErrFleet, those here were still cut.
func (d *Directory) Kick(ctx context.Context, name string) (conns int, err error) {
	a := d.ByName(name)
	if a == nil {
		return 0, notFound(name)
	}
	a.mu.Lock()
	if conns = a.conns(); a.live != nil {
		a.live.cutAll(reason.Kicked, d.now())
	}
	a.mu.Unlock()

	d.mu.Lock()
	d.send(a.message(kindKick))
	err = d.writeMessages()
	d.mu.Unlock()
	if err != nil {
		return conns, refuse(ErrStore, "the connections in this process were cut, but the older process on this box could not be told: %w", err)
	}

	d.changing.Lock()
	fleet := d.fleet
	d.changing.Unlock()
	if fleet == nil {
		return conns, nil
	}
	if _, err := fleet.CatchUp(ctx); err != nil {
		return conns, refuse(ErrFleet, "the connections on this box were cut, but the other edges could not be told; try again when mmgate fleet status works: %w", err)
	}
	return conns, nil
}
