package gateway

import (
	"mmgate/balancer"
	"mmgate/gateway/internal/mtproto"
)

// probeSecret returns a secret that the worker has, to sign its health probes.
func (g *Gateway) probeSecret(string, balancer.Target) (mtproto.Secret, bool) {
	return mtproto.Secret{}, false
}
