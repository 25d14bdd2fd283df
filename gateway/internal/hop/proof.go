// Package hop is the protocol by which an inner edge passes a user to a second gateway, the far end.
//
//	inner edge                                       far end's site
//	    TLS 1.3 handshake, ALPN http/1.1        <->
//	    GET / with a bearer token: its proof     ->
//	                                            <-   101, with its own proof
//	    PROXY v2 header, obfuscated2 stream     <->
//
// A proof is an HMAC of the TLS exporter under the shared secret, so it is good on one connection
// only. Whoever intercepts TLS has two connections, and can pass neither proof on. That is why the
// certificate need not be verified.
//
// The first proof is an ordinary request, so the far end never reads ahead or waits to tell an inner
// edge from a visitor. A request with any other token is simply the site's.
package hop

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// ALPN is the one protocol that an inner edge offers. With HTTP/2 the site would speak first.
const ALPN = "http/1.1"

const (
	exporterLabel = "EXPERIMENTAL mmgate hop 1" // RFC 5705 keeps this prefix for private use
	innerLabel    = "inner edge"
	farLabel      = "far end"

	switching = "HTTP/1.1 101 "
)

var (
	// ErrSite means that the request got a visitor's answer. By design, a far end with another secret
	// cannot be told from one with none.
	ErrSite = errors.New("the far end answered as a web site, so it has another secret or takes no hops")
	// ErrProof means that the peer played along without knowing the secret.
	ErrProof = errors.New("the far end's proof of the secret is wrong")
)

// Secret is what both ends share.
type Secret [16]byte

// exporter returns a value that only the two ends of this connection know.
func exporter(state *tls.ConnectionState) ([]byte, error) {
	return state.ExportKeyingMaterial(exporterLabel, nil, sha256.Size)
}

func (s *Secret) proof(label string, exported []byte) string {
	mac := hmac.New(sha256.New, s[:])
	mac.Write([]byte(label))
	mac.Write(exported)
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (s *Secret) token(exported []byte) string { return "Bearer " + s.proof(innerLabel, exported) }

func (s *Secret) answer(exported []byte) []byte {
	return []byte(switching + "Switching Protocols\r\nEtag: \"" + s.proof(farLabel, exported) + "\"\r\n\r\n")
}

// Prove is the inner edge's side of the exchange, on a connection whose handshake has ended. It reads
// nothing beyond the far end's proof.
func (s *Secret) Prove(conn *tls.Conn) error {
	state := conn.ConnectionState()
	exported, err := exporter(&state)
	if err != nil {
		return err
	}
	host := cmp.Or(state.ServerName, "localhost")
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: "+host+"\r\nAuthorization: "+s.token(exported)+"\r\n\r\n"); err != nil {
		return err
	}
	want := s.answer(exported)
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got[:len(switching)]); err != nil { // a site's whole answer may be shorter than ours
		return fmt.Errorf("no answer to the proof of the secret: %w", err)
	}
	if string(got[:len(switching)]) != switching {
		return ErrSite
	}
	if _, err := io.ReadFull(conn, got[len(switching):]); err != nil || !hmac.Equal(got, want) {
		return ErrProof
	}
	return nil
}

// Verify is the far end's side. If r proves one of the secrets, it returns the answer to send on the
// hijacked connection, and otherwise nil. The time that it takes does not depend on r's headers.
func Verify(r *http.Request, secrets []Secret) (answer []byte) {
	if len(secrets) == 0 || r.TLS == nil || r.TLS.Version < tls.VersionTLS13 || r.ProtoMajor != 1 {
		return nil
	}
	exported, err := exporter(r.TLS)
	if err != nil {
		return nil
	}
	token := []byte(r.Header.Get("Authorization"))
	for i := range secrets {
		if hmac.Equal(token, []byte(secrets[i].token(exported))) {
			return secrets[i].answer(exported)
		}
	}
	return nil
}
