package hop

import (
	"crypto/tls"
	"errors"
	"syscall"

	"mmgate/gateway/internal/tlsconfig"
)

// Fix says what the operator of an inner edge should do about a failure to reach a far end.
func Fix(err error) string {
	handshake, inHandshake := errors.AsType[*tlsconfig.HandshakeError](err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, ErrSite):
		return "put this pool's hop_secret in secrets under [hop] on the far end, and run mmgate reload there"
	case errors.Is(err, ErrProof):
		return "something else answers in the far end's place, so check its address, or use another"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "start mmgate on the far end, or correct its address in this pool"
	case badCertificate && inHandshake:
		return handshake.Fix()
	case inHandshake:
		return "see that mmgate status on the far end shows a certificate, and if it does, try another name or address, since this one may be blocked"
	default:
		return "see that the far end is up with its port open, and if it is, try another address, since this one may be blocked"
	}
}
