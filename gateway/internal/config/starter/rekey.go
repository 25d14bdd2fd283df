package starter

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"mmgate/gateway/internal/localnet"
	"mmgate/gateway/internal/mtproto"
)

const firstRekeyedPort = 9080

// onLoopback returns the worker as it is to listen when rekeyed.
func (w worker) onLoopback(port int) worker {
	w.Port, w.ListenIPv4, w.ListenIPv6, w.ListenUnix = port, "127.0.0.1", "", ""
	if localnet.HasIPv6() {
		w.ListenIPv6 = netip.IPv6Loopback().String()
	}
	return w
}

// rekeyedFile is the config.py of a worker whose one user is the gateway.
func rekeyedFile(dir string, w worker, secret mtproto.Secret) File {
	ipv6 := "None"
	if w.ListenIPv6 != "" {
		ipv6 = fmt.Sprintf("%q", w.ListenIPv6)
	}
	var text strings.Builder
	fmt.Fprintf(&text, `# A worker behind mmgate, which finds the user, enforces the limits and answers strangers.
# Users do not belong here. The secret is pool.workers.rekey in mmgate's config.
PORT = %d
USERS = {"gate": %q}
MODES = {"classic": True, "secure": True}
MASK = False

# Keep it on loopback: it has no limits, and takes the modes that a censor spots easily.
LISTEN_ADDR_IPV4 = %q
LISTEN_ADDR_IPV6 = %s
`, w.Port, secret.Hex(), w.ListenIPv4, ipv6)

	heading := fmt.Sprintf("\n# From %+q.\n", filepath.Base(w.path))
	for _, s := range w.settings {
		if inRekeyedFile(s) {
			fmt.Fprintf(&text, "%s%s = %s\n", heading, s.Name, s.Literal)
			heading = ""
		}
	}
	return File{filepath.Join(dir, fmt.Sprintf("config%d.py", w.Port)), []byte(text.String())}
}
