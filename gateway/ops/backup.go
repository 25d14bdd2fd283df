package ops

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/state"
	"mmgate/gateway/internal/users/store"
)

// Backup writes a consistent copy of the store to a file that only its owner can
// read. A gateway may be serving meanwhile; the copy then lacks at most the last
// 5 seconds of usage. It replaces an earlier backup, and no other file.
func Backup(ctx context.Context, cfg *config.Config, to string) error {
	path := state.StorePath(cfg)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no store at %s; check state_dir, or start the gateway once", path)
	}
	s, err := store.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(s.Backup(ctx, to), s.Close())
}

// Restore makes a backup this host's store. No gateway may be running. A store
// that was there is kept under the name that is returned.
//
// Users whom the old host had from files, and this config does not list, become
// the store's own, so that their links go on working.
func Restore(ctx context.Context, cfg *config.Config, from string) (kept string, err error) {
	listed, _, _ := state.UserSources(cfg).Read(ctx) // a file that is missing or at fault lists nobody
	secrets := make(map[string]mtproto.Secret, len(listed))
	for _, u := range listed {
		secrets[u.Name] = u.Secret
	}
	return store.Restore(from, state.StorePath(cfg), func(u *store.User) bool {
		secret, ok := secrets[u.Name]
		return ok && secret == u.Secret
	})
}
