package gateway

import (
	"context"

	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/fleet"
)

// adminFleet is a fleet in the API's terms, which keeps Redis's client out of that package.
type adminFleet struct{ *fleet.Fleet }

func adminFleetOf(side *fleetSide) func() admin.Fleet {
	return func() admin.Fleet {
		if f := side.current(); f != nil {
			return adminFleet{f}
		}
		return nil
	}
}

func (f adminFleet) Edges(ctx context.Context) (edges []admin.Edge, err error) {
	all, err := f.Fleet.Edges(ctx)
	for _, e := range all {
		edges = append(edges, admin.Edge{Name: e.Name, Self: e.Self, Alive: e.Alive, Seen: e.Seen, Info: e.Info})
	}
	return edges, err
}
