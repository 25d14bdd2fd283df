package preflight

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/routing"
	"mmgate/netsetup"
	"mmgate/transparent"
)

// listening is an address that the gateway binds.
type listening struct {
	key           string
	addr          config.ListenAddr
	udp, diverted bool
}

func (c *checker) listenings() (all []listening) {
	for i := range c.cfg.Listeners {
		l := &c.cfg.Listeners[i]
		all = append(all, listening{"listen " + l.Addr.String(), l.Addr, l.Protocol == config.ProtocolUDP, l.Transparent})
	}
	all = append(all,
		listening{key: "admin.listen", addr: c.cfg.Admin.Listen},
		listening{key: "metrics.listen", addr: c.cfg.Metrics.Listen},
		listening{key: "verify.listen", addr: c.cfg.Verify.Listen})
	return slices.DeleteFunc(all, func(l listening) bool { return l.addr.IsZero() })
}

func (c *checker) checkAddresses(running bool) {
	var taken map[bool][]netip.AddrPort // by whether they are UDP's
	if !running {
		taken = map[bool][]netip.AddrPort{false: boundTCP(), true: boundUDP()}
	}
	firstOpen := firstUnprivilegedPort()
	for _, l := range c.listenings() {
		if l.diverted { // it may bind any address
			c.fail(l.key, c.need("transparent = true", netAdmin, netRaw))
		} else {
			c.fail(l.key, checkOwn(l.addr.IP))
		}
		if int(l.addr.Port) < firstOpen {
			c.fail(l.key, c.need(fmt.Sprint("a port below ", firstOpen), netBindService))
		}
		// This is no error, since a config is checked while the program that it replaces still serves.
		for _, other := range taken[l.udp] {
			if l.addr.Overlaps(config.ListenAddr{IP: other.Addr(), Port: other.Port()}) {
				c.warn(l.key, fmt.Errorf("another program holds %v; stop it before the start (`ss -lntup` names it)", other))
				break
			}
		}
	}
}

// checkOwn binds ip without a port, which also heeds ip_nonlocal_bind.
func checkOwn(ip netip.Addr) error {
	if !ip.IsValid() || ip.IsMulticast() {
		return nil
	}
	bind := transparent.Bind{V6: ip}
	if ip.Is4() {
		bind = transparent.Bind{V4: ip}
	}
	if bind.Check() != nil {
		return fmt.Errorf("%v is not an address of this host; choose one that `ip address` lists, or leave the address out", ip)
	}
	return nil
}

func boundTCP() (addrs []netip.AddrPort) {
	listeners, _ := localnet.Listeners() // without /proc, the start tells
	for _, l := range listeners {
		addrs = append(addrs, l.Addr)
	}
	return addrs
}

func boundUDP() (addrs []netip.AddrPort) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	for _, read := range []func() (procfs.NetUDP, error){proc.NetUDP, proc.NetUDP6} {
		sockets, _ := read() // a kernel without IPv6 has no such table
		for _, s := range sockets {
			if s.RemPort == 0 {
				addrs = append(addrs, (&net.UDPAddr{IP: s.LocalAddr, Port: int(s.LocalPort)}).AddrPort())
			}
		}
	}
	return addrs
}

func firstUnprivilegedPort() int {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 1024
	}
	values, err := proc.SysctlInts("net.ipv4.ip_unprivileged_port_start")
	if err != nil || len(values) == 0 {
		return 1024
	}
	return values[0]
}

func (c *checker) checkRouting() {
	backends := routing.Backends(c.cfg)
	if len(backends) == 0 {
		return
	}
	const key = `source = "transparent"`
	if c.cfg.Routing == config.RoutingOff {
		c.fail(key, c.need("dialling from a client's address", netAdmin, netRaw))
		return
	}
	plan, err := netsetup.NewPlan(backends, c.cfg.Mark)
	c.fail("mark", err)
	states, err := plan.Status()
	if err == nil && !slices.ContainsFunc(states, func(s netsetup.State) bool { return s.Needed && !s.Installed }) {
		c.fail(key, c.need("dialling from a client's address", netAdmin, netRaw))
	} else {
		c.fail(key, c.need("installing its routing", netAdmin))
	}
}

func (c *checker) checkClamps() {
	const key = "mtproto.hello_mss"
	clamps := routing.Clamps(c.cfg)
	if len(clamps) == 0 {
		return
	}
	if c.cfg.Routing != config.RoutingOff {
		c.fail(key, c.need("installing its nftables rule", netAdmin))
		return
	}
	states, err := netsetup.Plan{}.WithClamps(clamps...).Status()
	if err != nil || slices.ContainsFunc(states, func(s netsetup.State) bool { return s.Needed && !s.Installed }) {
		c.warn(key, errors.New(`with routing = "off" it has no effect until `+"`sudo mmgate net up` has installed its rule"))
	}
}

// checkDescriptors finds listeners that alone would use up the limit. A unit sets a limit of its own.
func (c *checker) checkDescriptors() {
	const others = 32 // the store, the loops and the logs
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	sockets, loops := 0, cmp.Or(c.cfg.Loops, runtime.GOMAXPROCS(0))
	for i := range c.cfg.Listeners {
		addr := c.cfg.Listeners[i].Addr
		sockets += addr.PortCount() * addr.SocketsPerPort(loops)
	}
	if err == nil && c.service.Unit == nil && uint64(sockets)+others > limit.Cur { //nolint:gosec // a count
		c.fail("listen", fmt.Errorf("%d sockets do not fit the limit of %d descriptors; raise it with `ulimit -n`, or listen on fewer ports", sockets, limit.Cur))
	}
}

type capability struct {
	name string
	bit  uint
}

var (
	netAdmin       = capability{"CAP_NET_ADMIN", unix.CAP_NET_ADMIN}
	netRaw         = capability{"CAP_NET_RAW", unix.CAP_NET_RAW}
	netBindService = capability{"CAP_NET_BIND_SERVICE", unix.CAP_NET_BIND_SERVICE}
)

// need returns an error unless the service has one of the capabilities. It names the first.
func (c *checker) need(what string, anyOf ...capability) error {
	switch unit := c.service.Unit; {
	case unit == nil && !slices.ContainsFunc(anyOf, capability.held):
		return fmt.Errorf("%s needs %s, which this process lacks; run this with the gateway's rights, such as with sudo", what, anyOf[0].name)
	case unit != nil && !slices.ContainsFunc(anyOf, func(c capability) bool { return !unit.Lacks(c.name) }):
		return fmt.Errorf("%s needs %s; add it to AmbientCapabilities and CapabilityBoundingSet in %s", what, anyOf[0].name, unit.Name)
	}
	return nil
}

func (c capability) held() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<c.bit) != 0
}
