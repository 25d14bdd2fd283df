// Package network tests the gateway where the network is not simple: behind a NAT, with a wrong
// clock, with odd segment sizes, and with clients and senders that are closer than expected.
package network
