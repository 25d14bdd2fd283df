package config

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"strings"
	"time"

	"mmgate/gateway/internal/logs"
)

// MMProxyFlags are go-mmproxy's flags, as typed.
type MMProxyFlags struct {
	Listen              string // -l
	Target4, Target6    string // -4, -6
	Protocol            string // -p
	Mark                int    // -mark
	Verbosity           int    // -v
	AllowedSubnets      string // -allowed-subnets: a file
	Listeners           int    // -listeners: checked, but there is always a socket a core
	CloseAfter          int    // -close-after: seconds
	Routing             string // -routing
	DynamicDestination  bool   // -dynamic-destination
	AllowedDestinations string // -allowed-destinations: separated by commas
	ListenTransparent   bool   // -listen-transparent

	DrainTimeout time.Duration // -drain-timeout
}

// MMProxy holds what only go-mmproxy's flags can say.
type MMProxy struct {
	Verbosity int    // -v: 0 silent about connections, 1 their errors, 2 every step
	ListenAdr string // -l as typed, for the log field of that name
}

// privateSenders are trusted when there is no -allowed-subnets. go-mmproxy trusts everyone, which
// lets anyone on the internet claim any address.
var privateSenders = []netip.Prefix{
	netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128"),
	netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("172.16.0.0/12"), netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("fc00::/7"),
}

// Config builds the configuration that behaves as go-mmproxy does with these
// flags: one listener, one pool, no store.
func (f MMProxyFlags) Config() (*Config, error) {
	if err := f.checkNumbers(); err != nil {
		return nil, err
	}
	c := Default()
	c.StateDir, c.Mark, c.DrainTimeout = "", uint32(f.Mark), f.DrainTimeout
	c.MMProxy = &MMProxy{Verbosity: f.Verbosity, ListenAdr: f.Listen}
	c.Log.Format = logs.MMProxy
	if f.Verbosity > 0 {
		c.Log.Level = slog.LevelDebug
	}
	var err error
	if c.Routing, err = oneOf(RoutingAuto, RoutingOff)(f.Routing); err != nil {
		return nil, fmt.Errorf("-routing: %w", err)
	}
	l, err := f.listener()
	if err != nil {
		return nil, err
	}
	c.Listeners = []Listener{l}

	pool := readPool(l.To, tableOf(nil).value)
	pool.Health = HealthOff
	c.Pools[pool.Name] = pool
	return c, f.addTargets(c, pool)
}

func (f MMProxyFlags) checkNumbers() error {
	switch {
	case f.Mark < 0 || f.Mark > math.MaxUint32:
		return errors.New("-mark: write a number from 0 to 0xffffffff")
	case f.Verbosity < 0:
		return errors.New("-v: write 0, 1 or 2")
	case f.Listeners < 1:
		return errors.New("-listeners: write 1 or more")
	case f.CloseAfter < 0 || f.CloseAfter > math.MaxInt32:
		return errors.New("-close-after: write a number of seconds, such as 60")
	case f.DrainTimeout < 0:
		return errors.New("-drain-timeout: write a time such as 30s, or 0")
	}
	return nil
}

func (f MMProxyFlags) listener() (Listener, error) {
	protocol, err := oneOf(ProtocolTCP, ProtocolUDP)(f.Protocol)
	if err != nil {
		return Listener{}, fmt.Errorf("-p: %w", err)
	}
	l := DefaultListener(protocol)
	l.To, l.HeaderOnly, l.Transparent = "targets", true, f.ListenTransparent
	if protocol == ProtocolUDP {
		l.IdleTimeout = time.Duration(max(f.CloseAfter, 1)) * time.Second
	}
	addr, err := lookUp(f.Listen, "ip")
	if err != nil {
		return l, fmt.Errorf("-l: %w", err)
	}
	l.Addr.Port = addr.Port()
	if !addr.Addr().IsUnspecified() { // go-mmproxy takes both families on either wildcard
		l.Addr.IP = addr.Addr()
	}

	if f.AllowedSubnets == "" {
		l.ProxyProtocol, l.OwnSenders = privateSenders, true
	} else if l.ProxyProtocol, err = ReadSubnets(f.AllowedSubnets); err != nil {
		return l, fmt.Errorf("-allowed-subnets: %w", err)
	}
	l.AllowedDestinations, err = f.destinations()
	return l, err
}

func (f MMProxyFlags) destinations() ([]Destination, error) {
	var list []Destination
	for _, entry := range strings.Fields(strings.ReplaceAll(f.AllowedDestinations, ",", " ")) {
		d, err := ParseDestination(entry)
		if err != nil {
			return nil, fmt.Errorf("-allowed-destinations: %w", err)
		}
		list = append(list, d)
	}
	switch {
	case f.DynamicDestination && len(list) == 0:
		return nil, errors.New("-dynamic-destination lets a header choose where to go; say where it may with -allowed-destinations, such as 127.0.0.1:22,10.0.0.0/8:443")
	case !f.DynamicDestination && len(list) > 0:
		return nil, errors.New("-allowed-destinations has no effect alone; add -dynamic-destination")
	}
	return list, nil
}

// addTargets gives the pool a backend for each family. go-mmproxy starts with
// a target that cannot work, and unit files rely on that to do without a
// family, so a well-formed target of the wrong family is only a warning.
func (f MMProxyFlags) addTargets(c *Config, pool *Pool) error {
	for _, t := range []struct {
		family, text string
		loopback     netip.Addr
	}{{"4", f.Target4, netip.MustParseAddr("127.0.0.1")}, {"6", f.Target6, netip.IPv6Loopback()}} {
		addr, err := lookUp(t.text, "ip"+t.family)
		if addr.Addr().IsUnspecified() {
			addr = netip.AddrPortFrom(t.loopback, addr.Port())
		}
		switch {
		case t.text == "":
		case errors.Is(err, errNoAddress) && t.family == "6":
			c.Warnings = append(c.Warnings, fmt.Sprintf("-6: %v; IPv6 clients cannot be served", err))
		case err != nil:
			return fmt.Errorf("-%s: %w", t.family, err)
		case addr.Addr().Is4() != t.loopback.Is4():
			c.Warnings = append(c.Warnings, fmt.Sprintf("-%[1]s: %[2]v is not an IPv%[1]s address, so IPv%[1]s clients cannot be served", t.family, addr))
		default:
			target := Endpoint{Addr: addr, Port: addr.Port()}
			pool.Backends = append(pool.Backends, Backend{Endpoint: target, Weight: 1, FailTimeout: DefaultFailTimeout})
		}
	}
	if len(pool.Backends) == 0 {
		return errors.New("no target can be used; write -4 127.0.0.1:PORT, -6 [::1]:PORT, or both")
	}
	return nil
}

var errNoAddress = errors.New("check the name, or write an IP address")

// lookUp reads an address as package net does: the host and the port may be
// names, and no host is the wildcard.
func lookUp(text, network string) (netip.AddrPort, error) {
	const timeout = 10 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if host, service, err := net.SplitHostPort(text); err == nil {
		if port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service); err == nil {
			text = net.JoinHostPort(host, fmt.Sprint(port))
		}
	}
	host, port, err := splitHostPort(text)
	if err != nil {
		return netip.AddrPort{}, err
	}
	if host == "" {
		host = "::"
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return netip.AddrPortFrom(ip.Unmap(), port), nil
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, network, host)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%w; %w", err, errNoAddress)
	}
	for _, ip := range ips {
		if ip.Unmap().Is4() { // as net.Listen prefers
			return netip.AddrPortFrom(ip.Unmap(), port), nil
		}
	}
	return netip.AddrPortFrom(ips[0], port), nil
}
