package gateway

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"

	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/users/exchange"
)

// OpenStore answers the API's routes about users and usage straight from the
// store, for a command on a box where no gateway runs. In a fleet, changes go through Redis.
func OpenStore(cfg *Config) (handler http.Handler, closeStore func() error, err error) {
	if err := os.MkdirAll(cfg.StateDir, 0o700); err != nil {
		return nil, nil, fmt.Errorf("create state_dir: %w; run this as root, or as the gateway's own user", err)
	}
	log := slog.New(slog.DiscardHandler) // whatever fails is in the answer
	directory, err := openUsers(cfg, log, nil, true)
	if err != nil {
		return nil, nil, err
	}
	side, err := visitFleet(cfg, directory, log)
	if err != nil {
		directory.Close()
		return nil, nil, err
	}
	server := admin.New(admin.Options{Log: log, Users: directory, Fleet: adminFleetOf(side)})
	server.Add(server.AdoptRoute())
	server.Configure(adminSettings(cfg))
	return server.LocalHandler(), func() error {
		side.close()
		return directory.Close()
	}, nil
}

// CSVCell returns text as a CSV cell that a spreadsheet will not take for a formula, as exports write it.
func CSVCell(text string) string { return exchange.Cell(text) }
