package ops

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/state"
	"mmgate/gateway/internal/users"
)

// OpenStore answers the API's routes about users and usage straight from the
// store, for a command on a host where no gateway runs. In a fleet, changes go through Redis.
func OpenStore(cfg *config.Config) (handler http.Handler, closeStore func() error, err error) {
	if err := os.MkdirAll(cfg.StateDir, 0o700); err != nil {
		return nil, nil, fmt.Errorf("create state_dir: %w; run this as root, or as the gateway's own user", err)
	}
	log := slog.New(slog.DiscardHandler) // whatever fails is in the answer
	directory, err := users.Open(users.Options{
		Path: state.StorePath(cfg), Sources: state.UserSources(cfg), Log: log, Offline: true, Partial: cfg.Fleet.URL == "",
	})
	if err != nil {
		return nil, nil, err
	}
	membership := fleet.NewMembership(directory, log)
	if err := membership.Visit(cfg.Fleet); err != nil {
		directory.Close()
		return nil, nil, err
	}
	server := admin.New(admin.Options{Log: log, Users: directory, Fleet: admin.FleetOf(membership)})
	server.Add(server.AdoptRoute())
	server.Configure(admin.SettingsOf(cfg))
	return loadingAll(directory, server.LocalHandler()), func() error {
		membership.Close()
		return directory.Close()
	}, nil
}

// loadingAll has the directory read every user before a request that needs more than one.
func loadingAll(directory *users.Directory, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rest, isUsers := strings.CutPrefix(r.URL.EscapedPath(), "/v1/users")
		oneUser := isUsers && (len(rest) > 1 || r.Method == http.MethodPost) && r.Header.Get("If-Match") == ""
		var err error
		if !oneUser && r.URL.Path != api.AuditPath {
			err = directory.LoadAll()
		}
		if err == nil {
			next.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		_ = json.NewEncoder(w).Encode(api.Envelope[any]{Error: &api.Error{Code: "store_failing", Message: err.Error()}}) // to memory
	})
}
