package state

import (
	"context"
	"path/filepath"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/pyconfig"
	"mmgate/gateway/internal/users/record"
)

// StorePath returns the store's place in state_dir.
func StorePath(cfg *config.Config) string { return filepath.Join(cfg.StateDir, "users.db") }

// UserSources returns the users that the config lists, itself or through files.
func UserSources(cfg *config.Config) files.Sources {
	s := files.Sources{Files: cfg.Users.Files, Load: pyconfig.Load, Parse: func(ctx context.Context, path string, source []byte) (files.File, error) {
		f, err := pyconfig.Reader{Python: cfg.Users.Python}.Parse(ctx, path, source)
		if err != nil {
			return files.File{}, err
		}
		return files.File{Users: f.Users, Warnings: f.Warnings, Port: f.Worker.Port, Socket: f.Worker.ListenUnix}, nil
	}}
	for _, u := range cfg.Users.Secrets {
		s.Inline = append(s.Inline, record.User{Name: u.Name, Secret: mtproto.Secret(u.Secret), Source: cfg.Path})
	}
	return s
}
