package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"mmgate/gateway/internal/resolver"
)

// Check finds what Load cannot see in the file alone: mistakes in the user files,
// and settings that this host cannot follow. It opens no port, and only reads the
// store. users counts those that the config and its files list.
func Check(ctx context.Context, cfg *Config) (users int, warnings []string, err error) {
	users, warnings, err = userSources(cfg).Check(ctx, storePath(cfg))
	errs := []error{err, checkFleet(cfg)}
	if _, err := resolver.ChooseKernel(cfg.MTProto.Kernel); err != nil {
		errs = append(errs, fmt.Errorf("%s: mtproto.kernel: %w", cfg.Path, err))
	}
	if _, err := readTelegramSettings(cfg, 1); err != nil {
		errs = append(errs, fmt.Errorf("%s: %w", cfg.Path, err))
	}
	return users, slices.Concat(cfg.Warnings, warnings, hiddenFromService(cfg)), errors.Join(errs...)
}
