package doctor

import (
	"context"
	"net/netip"
	"reflect"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/admin"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/proxylink"
	"mmgate/gateway/internal/resolver"
	"mmgate/transparent"
)

func (e *exam) checkConfig(context.Context) (found []Finding) {
	f := OK.say("%s loads", e.Config.Path)
	warnings := e.Config.Warnings
	if e.Running != nil {
		onDisk, err := config.Load(e.Config.Path)
		if err != nil {
			return Failure.explain(err.Error(), "the next reload or start fails until the gateway can load the file")
		}
		warnings, onDisk.Warnings = onDisk.Warnings, e.Config.Warnings // a chmod is no change of the config
		if f.Detail += ", and is in force"; !reflect.DeepEqual(onDisk, e.Config) {
			f = Warning.say("%s has changed, and these checks are of the config in force", e.Config.Path).withFix("run `mmgate reload`")
		}
	}
	found = append(found, f)
	for _, warning := range warnings {
		found = append(found, Warning.explain(warning, "correct the config")...)
	}
	return found
}

func (e *exam) checkKernel(context.Context) []Finding {
	if !e.Config.ServesMTProto() {
		return nil
	}
	name, err := resolver.ChooseKernel(e.Config.Scan.Kernel)
	if err != nil {
		return Failure.explain("mtproto.kernel: "+err.Error(), `set mtproto.kernel = "auto"`)
	}
	if e.Running != nil {
		name = e.Running.Kernel()
	}
	if best, _ := resolver.ChooseKernel("auto"); best != name { // auto cannot fail
		return []Finding{Warning.say("the scan for users runs on %s, though this CPU can run %s", name, best).withFix(`set mtproto.kernel = "auto"`)}
	}
	return []Finding{OK.say("the scan for users runs on %s", name)}
}

func (e *exam) checkPorts(context.Context) (found []Finding) {
	try := func(name string, listen func() error) {
		results := []Finding{OK.say("it is free")}
		if e.Running != nil {
			results[0].Detail = "the gateway listens on it"
		} else if e.portsHeld {
			results[0] = Skipped.say("the gateway that does not answer may hold it")
		} else if err := listen(); err != nil {
			results = Failure.explain(err.Error(), "choose another address")
		}
		found = append(found, about(name, results...)...)
	}
	for i := range e.Config.Listeners {
		l := &e.Config.Listeners[i]
		if l.Addr.IP.Is6() && !localnet.HasIPv6() { // the kernel may still let it bind
			found = append(found, about(listenerName(l),
				Warning.say("IPv6 is off on this host, so no client reaches it").withFix(`remove the listener, or write addr = "%v"`, config.ListenAddr{Port: l.Addr.Port, LastPort: l.Addr.LastPort}))...)
			continue
		}
		try(listenerName(l), func() error {
			for addr := range l.Addr.EachPort() {
				fds, err := transparent.ListenConfig{
					Addr: netip.AddrPortFrom(addr.IP, addr.Port), UDP: l.Protocol == config.ProtocolUDP, Transparent: l.Transparent,
				}.Listen(1)
				if err != nil {
					return err
				}
				_ = unix.Close(fds[0]) // the descriptor is gone whatever this says
			}
			return nil
		})
	}
	service := func(table string, addr config.ListenAddr) {
		if addr.IsZero() {
			return
		}
		try(table+" "+addr.String(), func() error {
			ln, err := admin.ListenTCP(table, addr)
			if err != nil {
				return err
			}
			return ln.Close()
		})
	}
	service("admin", e.Config.Admin.Listen)
	service("metrics", e.Config.Metrics.Listen)
	service("verify", e.Config.Verify.Listen)
	return found
}

func listenerName(l *config.Listener) string {
	return network(l.Protocol == config.ProtocolUDP) + " " + l.Addr.String()
}

func network(udp bool) string {
	if udp {
		return "udp"
	}
	return "tcp"
}

// checkLinks checks the host that goes into links.
func (e *exam) checkLinks(ctx context.Context) []Finding {
	if !e.Config.ServesMTProto() {
		return nil
	}
	switch entry := proxylink.Find(ctx, e.Config); {
	case entry.Host == "":
		return []Finding{Warning.say("there are no links, since the public address is unknown: %s", entry.HostError).
			withFix("set mtproto.public_host to this host's public name or address")}
	case entry.HostLearnt:
		return []Finding{OK.say("links name %s, which was learnt by STUN", entry.Host)}
	default:
		return []Finding{OK.say("links name %s", entry.Host)}
	}
}
