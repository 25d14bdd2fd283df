package ops

import (
	"context"
	"fmt"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/config/starter"
	"mmgate/gateway/internal/serviceuser"
)

type (
	// InitOptions are the choices that go into a first config.
	InitOptions = starter.Options
	// InitResult is a first config, the files that go with it, and what to tell the operator.
	InitResult = starter.Result
	// InitFile is one of those files.
	InitFile = starter.File
)

// The values of InitOptions.Mode that replace the workers. The zero value stands in front of them.
const (
	InitRekey  = starter.Rekey
	InitDirect = starter.Direct
)

// SystemNginx is the value of InitOptions.Nginx that reads nginx's config only if there is one.
const SystemNginx = starter.SystemNginx

// Init plans a first config, and writes nothing. It takes over from the mtprotoproxy workers whose
// config.py files are named. With none, it has one user and goes straight to Telegram.
func Init(ctx context.Context, o InitOptions, workers []string) (*InitResult, error) {
	r, err := starter.Plan(ctx, o, workers)
	if err != nil {
		return nil, err
	}
	cfg, err := config.Parse(o.Path, r.Config)
	if err != nil {
		return nil, err
	}
	if o.Service && cfg.Site.Root != "" {
		if err := serviceuser.Hidden(cfg.Site.Root); err != nil {
			return nil, fmt.Errorf("no config was written: %w", err)
		}
	}
	r.Warnings = append(r.Warnings, serviceuser.Unreadable(cfg)...)
	return r, nil
}
