package admin

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	"mmgate/gateway/internal/manage"
	"mmgate/gateway/internal/users"
)

const maxKeyLen = 255

// readIdempotencyKey makes the change of users that the request asks for happen at most once for its key.
func (r *Request) readIdempotencyKey() error {
	keys := r.Header.Values("Idempotency-Key")
	if len(keys) == 0 || r.Method == http.MethodGet || r.Method == http.MethodHead {
		return nil
	}
	key := strings.Trim(keys[0], `"`) // the IETF's draft quotes it, and most clients do not
	if len(keys) > 1 || key == "" || len(key) > maxKeyLen {
		return badRequest("Idempotency-Key must be given once, with 1 to %d bytes", maxKeyLen)
	}
	r.receipt = &users.Receipt{Key: key}
	r.hashRequest(nil)
	r.Request = r.WithContext(manage.Once(r.Context(), r.receipt))
	return nil
}

// hashRequest records what the key is used for. It is called again when the body has been read.
func (r *Request) hashRequest(body []byte) {
	if r.receipt == nil {
		return
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%s %q %s\n", r.Method, r.URL.Path, r.URL.Query().Encode())
	hash.Write(body)
	r.receipt.Request = [sha256.Size]byte(hash.Sum(nil))
}

// repeated reports whether an earlier request with the same key made the change.
func (r *Request) repeated() bool { return r.receipt != nil && r.receipt.Repeat }

// markReplay tells the client that an earlier request made the change.
func (r *Request) markReplay() {
	if r.repeated() {
		r.writer.Header().Set("Idempotent-Replayed", "true")
	}
}
