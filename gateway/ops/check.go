package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/handover"
	"mmgate/gateway/internal/preflight"
	"mmgate/gateway/internal/resolver"
	"mmgate/gateway/internal/state"
	"mmgate/gateway/internal/tlsconfig"
)

// Check finds what Load cannot see in the file alone: mistakes in the user files and certificates,
// and settings that this host cannot follow. It opens no port, and only reads the
// store. users counts those that the config and its files list.
func Check(ctx context.Context, cfg *config.Config) (users int, warnings []string, err error) {
	users, warnings, err = state.UserSources(cfg).Check(ctx, state.StorePath(cfg))
	plan, tlsErr := tlsconfig.Inspect(cfg.TLSOptions())
	errs := []error{err, fleet.Check(cfg.Fleet), cfg.CheckSiteFolder(), tlsErr, plan.Certs.DatesErr()}
	if !handover.InCheck() { // what does not stop a start or a reload does not stop an upgrade either
		errs = append(errs, cfg.Faults...)
		errs = append(errs, cfg.CheckASNDatabase())
	}
	if _, err := resolver.ChooseKernel(cfg.Scan.Kernel); err != nil {
		errs = append(errs, fmt.Errorf("%s: mtproto.kernel: %w", cfg.Path, err))
	}
	if !handover.InCheck() { // a successor has its predecessor's rights and sockets, and reports its own start
		more, err := preflight.Check(cfg, isRunning(ctx, cfg))
		warnings, errs = append(warnings, more...), append(errs, err)
	}
	return users, slices.Concat(cfg.Warnings, warnings), errors.Join(errs...)
}

func isRunning(ctx context.Context, cfg *config.Config) bool {
	conn, err := DialAdmin(ctx, cfg)
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, ErrNotRunning)
}
