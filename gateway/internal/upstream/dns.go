package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
)

// serverTimeout is how long one DNS server may take while there is another to ask.
const serverTimeout = 2 * time.Second

// DNS says how a pool looks up host names. The zero value is the system's way.
type DNS struct {
	Servers []netip.AddrPort // asked in order; none: those of /etc/resolv.conf
	Network string           // "ip4" or "ip6" for one family alone
}

func (d DNS) isSystem() bool { return len(d.Servers) == 0 && d.Network == "" }

// question identifies a lookup, so that pools which would get the same answer share it.
func (d DNS) question(name string) string { return fmt.Sprint(name, d) }

// Lookup returns the addresses of a host name.
func (d DNS) Lookup(ctx context.Context, name string) (addrs []netip.Addr, err error) {
	if len(d.Servers) == 0 {
		return net.DefaultResolver.LookupNetIP(ctx, cmp.Or(d.Network, "ip"), name)
	}
	for i, server := range d.Servers {
		timeout := serverTimeout
		if i == len(d.Servers)-1 {
			timeout = lookupTimeout
		}
		addrs, err = d.ask(ctx, server, name, timeout)
		failure, failed := errors.AsType[*net.DNSError](err)
		if !failed {
			break
		}
		named := *failure // the resolver names the server of resolv.conf that it meant to ask
		named.Server, err = server.String(), &named
		if failure.IsNotFound {
			break
		}
	}
	return addrs, err
}

func (d DNS) ask(ctx context.Context, server netip.AddrPort, name string, timeout time.Duration) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.String())
	}}
	return resolver.LookupNetIP(ctx, cmp.Or(d.Network, "ip"), name+".") // the dot keeps search domains out
}
