package gateway

import (
	"mmgate/balancer"
	"mmgate/gateway/internal/mtproto"
)

// probeSecret returns a secret that the worker has, to sign its health probes.
func (g *Gateway) probeSecret(_ string, worker balancer.Target) (mtproto.Secret, bool) {
	if g.users == nil {
		return mtproto.Secret{}, false
	}
	return g.users.WorkerSecret(int(worker.Addr.Port()), worker.Path)
}
