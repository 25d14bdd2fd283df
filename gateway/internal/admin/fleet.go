package admin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/fleet"
)

const (
	fleetTimeout = 30 * time.Second

	// edgeBusiest is how many of its busiest users an edge tells the others about.
	edgeBusiest = 10
)

// edgeInfo is what edges tell each other. Releases may add fields, and never change one.
type edgeInfo struct {
	Entry *api.Entry `json:"entry"`
	Live  *api.Live  `json:"live"`
}

// EdgeInfo returns what the other edges should know about this one, for Edge.Info.
func (s *Server) EdgeInfo() []byte {
	live := s.live(edgeBusiest)
	live.Cores, live.Backends = []api.CPU{}, []api.Backend{}
	info, _ := json.Marshal(edgeInfo{s.knownEntry(), &live}) // these types always encode
	return info
}

// askFleet runs one question to the fleet, with a time limit.
func askFleet[T any](ctx context.Context, s *Server, ask func(context.Context, Fleet) (T, error)) (answer T, err error) {
	member := s.opts.Fleet()
	if member == nil {
		return answer, Errorf(http.StatusNotFound, "no_fleet", "this gateway runs alone; set fleet.redis to join a fleet")
	}
	ctx, cancel := context.WithTimeout(ctx, fleetTimeout)
	defer cancel()
	answer, err = ask(ctx, member)
	if errors.Is(err, fleet.ErrEvicted) {
		return answer, Errorf(http.StatusServiceUnavailable, "fleet_unavailable", "%v", err)
	}
	if err != nil {
		err = Errorf(http.StatusServiceUnavailable, "fleet_unavailable",
			"the fleet's Redis cannot be reached, so this edge serves from its own store and refuses changes: %v", err)
	}
	return answer, err
}

func (s *Server) edges(ctx context.Context) ([]api.Edge, error) {
	members, err := askFleet(ctx, s, func(ctx context.Context, f Fleet) ([]Edge, error) { return f.Edges(ctx) })
	edges := []api.Edge{}
	for _, m := range members {
		var info edgeInfo
		if json.Unmarshal(m.Info, &info) != nil {
			info = edgeInfo{} // the edge is still listed
		}
		edges = append(edges, api.Edge{Name: m.Name, Self: m.Self, Alive: m.Alive, Seen: m.Seen.UTC(), Entry: info.Entry, Live: info.Live})
	}
	return edges, err
}

func (s *Server) getFleet(r *Request) (any, error) {
	edges, err := s.edges(r.Context())
	if err != nil {
		return nil, err
	}
	status := api.Fleet{Edges: edges, Clashes: []api.Clash{}}
	for _, clash := range s.opts.Users.Clashes() {
		status.Clashes = append(status.Clashes, api.Clash(clash))
	}
	return status, nil
}
