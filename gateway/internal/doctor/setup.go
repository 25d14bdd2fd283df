package doctor

import (
	"context"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/proxylink"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/state"
)

// NewSetup derives from cfg what a gateway with that many loops would.
func NewSetup(cfg *config.Config, loops int) Setup {
	return Setup{
		Config: cfg, StorePath: state.StorePath(cfg), Users: state.UserSources(cfg), Modes: cfg.MTProto.Modes, Masks: cfg.MaskOptions(),
		WorkerPools: cfg.WorkerPools(), Transparent: routing.Backends(cfg), MaxClients: front.ConnectionsThatFit(loops, admin.MaxDescriptors()),
		DCs: cfg.Telegram.DCs, Middle: cfg.Telegram.Middle, HeaderForm: config.Source.HeaderForm, ListenHTTP: admin.ListenTCP,
		LinkEntry: func(ctx context.Context) api.Entry { return proxylink.Find(ctx, cfg) },
		OpenFleet: func() (*fleet.Fleet, error) { return new(fleet.Membership).Open(cfg.Fleet) },
	}
}
