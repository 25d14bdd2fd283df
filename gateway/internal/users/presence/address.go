// Package presence knows who is connected and what they may still use. It admits
// connections, holds them to their user's limits, and counts their bytes.
//
// An event loop touches only an Account and a Lease, which never wait for the store.
// The caller of a Tracker brings in records, totals and other processes' connections,
// and flushes what has been counted.
//
// Locks, outermost first: the caller's, Account.mu, and the Tracker's, which are leaves.
package presence

import "net/netip"

// nat64 holds IPv4 clients that a translator has given IPv6 addresses (RFC 6052).
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// AddressOf returns what a client counts as under an address limit: its IPv4
// address, or the first address of its IPv6 /64, within which a device moves freely.
func AddressOf(client netip.Addr) netip.Addr { return masked(client, 32, 64) }

// NetworkOf returns the first address of a client's IPv4 /24 or IPv6 /48.
func NetworkOf(client netip.Addr) netip.Addr { return masked(client, 24, 48) }

func masked(client netip.Addr, bits4, bits6 int) netip.Addr {
	client = client.Unmap()
	if nat64.Contains(client) {
		b := client.As16()
		client = netip.AddrFrom4([4]byte(b[12:]))
	}
	bits := bits6
	if client.Is4() {
		bits = bits4
	}
	prefix, _ := client.Prefix(bits) // the length suits the family
	return prefix.Addr()
}
