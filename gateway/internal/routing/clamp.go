package routing

import (
	"fmt"

	"mmgate/gateway/internal/config"
	"mmgate/netsetup"
)

// Clamps lists the listeners to which mtproto.hello_mss applies.
func Clamps(cfg *config.Config) (clamps []netsetup.MSSClamp) {
	if cfg.MTProto.HelloMSS == 0 {
		return nil
	}
	for i := range cfg.Listeners {
		if l := &cfg.Listeners[i]; l.Protocol == config.ProtocolMTProto {
			clamps = append(clamps, netsetup.MSSClamp{Addr: l.Addr.IP, Port: l.Addr.Port, LastPort: l.Addr.LastPort, MSS: cfg.MTProto.HelloMSS})
		}
	}
	return clamps
}

// PrepareClamps installs cfg's clamps, and commit removes those of the config before. Unlike a Hold they
// do not wait for that config's connections: they act on new ones, where an old value would override a higher one.
func (r *Manager) PrepareClamps(cfg *config.Config) (commit, undo func(), err error) {
	var plan netsetup.Plan
	if cfg.Routing != config.RoutingOff {
		plan = plan.WithClamps(Clamps(cfg)...)
	}
	release, err := r.keeper.Hold(plan)
	if err != nil {
		return nil, nil, fmt.Errorf("install the nftables rule for mtproto.hello_mss: %w", err)
	}
	return func() { r.replaceClamps(release) }, release, nil
}

// ReleaseClamps leaves the clamps to a successor, which holds those of its own config.
func (r *Manager) ReleaseClamps() { r.replaceClamps(nil) }

func (r *Manager) replaceClamps(release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.releaseClamps != nil {
		r.releaseClamps()
	}
	r.releaseClamps = release
}
