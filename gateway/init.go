package gateway

import (
	"context"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/starter"
)

// InitOptions are the choices that go into a first config.
type InitOptions = starter.Options

// Init returns a first config, and notes for the operator. It stands in front of
// the mtprotoproxy workers whose config.py files are named. With none, it has one
// user and goes straight to Telegram.
func Init(ctx context.Context, o InitOptions, workers []string) (toml []byte, notes []string, err error) {
	if toml, notes, err = starter.Write(ctx, o, workers); err != nil {
		return nil, notes, err
	}
	cfg, err := config.Parse(o.Path, toml)
	if err != nil {
		return nil, notes, err
	}
	return toml, append(notes, hiddenFromService(cfg)...), nil
}
