package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"reflect"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/doctor"
	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/resolver"
	"mmgate/netsetup"
	"mmgate/transparent"
)

func (x *examination) checkConfig(context.Context) (found []Finding) {
	f := doctor.OK.Say("%s loads", x.cfg.Path)
	warnings := x.cfg.Warnings
	if x.gateway != nil {
		onDisk, err := Load(x.cfg.Path)
		if err != nil {
			return doctor.Failure.Explain(err.Error(), "the next reload or start fails until the gateway can load the file")
		}
		warnings, onDisk.Warnings = onDisk.Warnings, x.cfg.Warnings // a chmod is no change of the config
		if f.Detail += ", and is in force"; !reflect.DeepEqual(onDisk, x.cfg) {
			f = doctor.Warning.Say("%s has changed, and these checks are of the config in force", x.cfg.Path).Fix("run `mmgate reload`")
		}
	}
	found = append(found, f)
	for _, warning := range warnings {
		found = append(found, doctor.Warning.Explain(warning, "correct the config")...)
	}
	return found
}

func (x *examination) checkCapabilities(context.Context) []Finding {
	diverted := slices.ContainsFunc(x.cfg.Listeners, func(l config.Listener) bool { return l.Transparent })
	return doctor.Capabilities(x.routing.needed || diverted, x.routing.needed && x.cfg.Routing == config.RoutingAuto)
}

func (x *examination) checkDescriptors(context.Context) []Finding {
	load := doctor.Load{Configured: x.cfg.Limits.Connections, Fit: connectionsThatFit(cmp.Or(x.cfg.Loops, runtime.NumCPU()))}
	if g := x.gateway; g != nil {
		load.Open, load.Fit = int(g.openClients()), connectionsThatFit(len(g.loops))
	}
	return doctor.Descriptors(load)
}

func (x *examination) checkKernel(context.Context) []Finding {
	if !x.cfg.ServesMTProto() {
		return nil
	}
	name, err := resolver.ChooseKernel(x.cfg.MTProto.Kernel)
	if err != nil {
		return doctor.Failure.Explain("mtproto.kernel: "+err.Error(), `set mtproto.kernel = "auto"`)
	}
	if x.gateway != nil {
		name = x.gateway.resolver.Stats().Kernel
	}
	if best, _ := resolver.ChooseKernel("auto"); best != name { // auto cannot fail
		return []Finding{doctor.Warning.Say("the scan for users runs on %s, though this CPU can run %s", name, best).Fix(`set mtproto.kernel = "auto"`)}
	}
	return []Finding{doctor.OK.Say("the scan for users runs on %s", name)}
}

func (x *examination) checkPorts(context.Context) (found []Finding) {
	try := func(name string, listen func() error) {
		results := []Finding{doctor.OK.Say("it is free")}
		if x.gateway != nil {
			results[0].Detail = "the gateway listens on it"
		} else if x.portsHeld {
			results[0] = doctor.Skipped.Say("the gateway that does not answer may hold it")
		} else if err := listen(); err != nil {
			results = doctor.Failure.Explain(err.Error(), "choose another address")
		}
		found = append(found, doctor.About(name, results...)...)
	}
	for i := range x.cfg.Listeners {
		in := entrance{Listener: &x.cfg.Listeners[i]}
		if in.Addr.IP.Is6() && !localnet.HasIPv6() { // the kernel may still let it bind
			found = append(found, doctor.About(in.key().String(),
				doctor.Warning.Say("IPv6 is off on this host, so no client reaches it").Fix(`remove the listener, or write addr = ":%d"`, in.Addr.Port))...)
			continue
		}
		try(in.key().String(), func() error {
			fds, err := transparent.ListenConfig{
				Addr: netip.AddrPortFrom(in.Addr.IP, in.Addr.Port), UDP: in.Protocol == config.ProtocolUDP, Transparent: in.Transparent,
			}.Listen(1)
			if err != nil {
				return err
			}
			return unix.Close(fds[0])
		})
	}
	service := func(table string, addr config.ListenAddr) {
		if addr.IsZero() {
			return
		}
		try(table+" "+addr.String(), func() error {
			ln, err := listenForAdmin(table, addr)
			if err != nil {
				return err
			}
			return ln.Close()
		})
	}
	service("admin", x.cfg.Admin.Listen)
	service("metrics", x.cfg.Metrics.Listen)
	service("verify", x.cfg.Verify.Listen)
	return found
}

func (x *examination) checkFirewall(context.Context) []Finding {
	var ports []doctor.Port
	for i := range x.cfg.Listeners {
		in := entrance{Listener: &x.cfg.Listeners[i]}
		p := doctor.Port{Name: in.key().String(), IP: in.Addr.IP, Number: in.Addr.Port, UDP: in.Protocol == config.ProtocolUDP, Senders: in.ProxyProtocol}
		if len(p.Senders) == 0 {
			p.Senders = in.Allow
		}
		ports = append(ports, p)
	}
	return x.Firewall(ports)
}

// routingState is whether backends can be dialled from clients' addresses.
type routingState struct {
	needed, ready bool
	found         []Finding
}

// lendRouting checks the routing. Where a gateway would install it and none runs, it is installed
// until release, so that the backends can be tried.
func (x *examination) lendRouting() (s routingState, release func()) {
	release = func() {}
	backends := borrowedBackends(x.cfg)
	if s.needed = len(backends) > 0; !s.needed {
		s.found = []Finding{doctor.OK.Say("this config needs none")}
		return s, release
	}
	plan, err := netsetup.NewPlan(backends, x.cfg.Mark)
	if err != nil {
		s.found = doctor.Failure.Explain(err.Error(), "correct the config")
		return s, release
	}
	s.ready = transparent.Check() == nil
	managed := x.cfg.Routing == config.RoutingAuto
	if managed && !x.portsHeld {
		if !s.ready {
			s.found = []Finding{doctor.Skipped.Say("it cannot be installed without CAP_NET_ADMIN").Fix("fix the capabilities first")}
			return s, release
		}
		keeper := netsetup.NewKeeper(slog.New(slog.DiscardHandler))
		release = keeper.Close
		if _, err := keeper.Hold(plan); err != nil {
			s.ready, s.found = false, doctor.Failure.Explain(err.Error(), `install what "mmgate net plan" prints by hand, and set routing = "off"`)
			return s, release
		}
	}
	s.found = doctor.Routing(plan, managed)
	if f := &s.found[0]; managed && !x.portsHeld && f.Status == doctor.OK {
		f.Detail = "it can be installed, and was for the time of these checks"
	}
	return s, release
}
