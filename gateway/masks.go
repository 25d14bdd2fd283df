package gateway

import (
	"net/netip"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/mask"
	"mmgate/gateway/internal/mtproto"
)

// maskOptions lists the sites that cfg passes itself off as. Without an MTProto listener there are none.
func maskOptions(cfg *Config) (o mask.Options) {
	if !cfg.ServesMTProto() {
		return o
	}
	const httpsPort = 443
	c := &cfg.MTProto
	o.Group = map[string]mtproto.Group{"x25519": mtproto.X25519, "mlkem": mtproto.MLKEM}[c.MaskGroup]
	primary := mask.Target{
		Domain: c.Domain, Host: c.Mask.Host, Port: c.Mask.Port, Unix: c.Mask.Unix,
		Preamble: string(front.AppendProxyHeader(nil, c.MaskSource, netip.AddrPort{}, netip.AddrPort{}, "")),
	}
	if c.Mask.Addr.IsValid() {
		primary.Host = c.Mask.Addr.Addr().String()
	}
	o.Targets = []mask.Target{primary}
	if !c.Mask.IsZero() {
		for _, domain := range c.Domains {
			o.Targets = append(o.Targets, mask.Target{Domain: domain, Host: domain, Port: httpsPort})
		}
	}
	for i := range cfg.Listeners {
		if l := &cfg.Listeners[i]; l.Protocol == config.ProtocolMTProto {
			o.Own = append(o.Own, netip.AddrPortFrom(l.Addr.IP, l.Addr.Port))
		}
	}
	return o
}
