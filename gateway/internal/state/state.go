// Package state opens and closes what lives in state_dir: the users with their store, the scan's
// hints and the replay cache. It also keeps the users in their fleet.
package state

import (
	"fmt"
	"log/slog"
	"os"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/replay"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/users"
)

// State outlives reloads. Its fields do not change after Open.
type State struct {
	Users    *users.Directory
	Resolver *resolver.Resolver
	Replay   *replay.Cache
	Fleet    *fleet.Membership

	dir     string
	log     *slog.Logger
	knownDC func(int16) bool
}

// Open reads cfg's users, and leaves the caches empty and the fleet unjoined.
// knownDC is resolver.Options.KnownDC.
func Open(cfg *config.Config, knownDC func(int16) bool, log *slog.Logger) (s *State, err error) {
	if err := os.MkdirAll(cfg.StateDir, 0o700); err != nil {
		return nil, fmt.Errorf("create state_dir: %w; make it writable for this user, or name another folder in the config", err)
	}
	s = &State{dir: cfg.StateDir, log: log, knownDC: knownDC, Replay: replay.New(cfg.Limits.Replay)}
	if s.Resolver, err = resolver.New(s.resolverOptions(cfg)); err != nil {
		return nil, fmt.Errorf("mtproto.kernel: %w", err)
	}
	s.Users, err = users.Open(users.Options{Path: StorePath(cfg), Sources: UserSources(cfg), Secrets: s.Resolver, Log: log})
	if err != nil {
		s.Resolver.Close()
		return nil, err
	}
	s.Fleet = fleet.NewMembership(s.Users, log)
	return s, nil
}

func (s *State) resolverOptions(cfg *config.Config) resolver.Options {
	opts := cfg.Scan
	opts.KnownDC = s.knownDC
	return opts
}

// Prepare reads the users of a config that is being reloaded. Nothing changes before commit.
func (s *State) Prepare(cfg *config.Config) (commit func(), err error) {
	commitResolver, err := s.Resolver.Prepare(s.resolverOptions(cfg))
	if err != nil {
		return nil, fmt.Errorf("mtproto.kernel: %w", err)
	}
	commitUsers, err := s.Users.Prepare(UserSources(cfg))
	if err != nil {
		return nil, err
	}
	return func() {
		commitResolver()
		s.Replay.SetCapacity(cfg.Limits.Replay)
		commitUsers()
	}, nil
}

// Close saves the last usage, so it comes after the last client has left.
func (s *State) Close() {
	s.Fleet.Close()
	if err := s.Users.Close(); err != nil {
		s.log.Error("the last usage could not be saved", "error", err)
	}
	s.Resolver.Close()
}
