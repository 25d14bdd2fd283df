package upstream

import (
	"net/netip"

	"mmgate/gateway/internal/hostaddr"
)

// IsLocalClient reports whether a backend's replies to client would not come back through the gateway,
// so that a transparent dial has to use the gateway's own address.
func IsLocalClient(client, backend netip.Addr) bool {
	switch {
	case backend.IsLoopback() || backend.IsUnspecified():
		return client.IsLoopback() && client.Is6() && backend.Is4() // ::1 has no IPv4 form
	case client.IsLoopback():
		return true
	case hostaddr.IsOwn(backend): // its replies never leave this host
		return false
	}
	linkLocal := client.Zone() != ""
	return linkLocal || client == backend || hostaddr.IsOwn(client) || hostaddr.OnOneLink(client, backend)
}
