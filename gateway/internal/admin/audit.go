package admin

import (
	"cmp"
	"math"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/audit"
)

var auditParams = []string{"user", "before", "limit"}

func (s *Server) getAudit(r *Request) (any, error) {
	const usual, most = 50, 1000
	p := params{values: r.URL.Query()}
	q := audit.Query{
		User: p.text("user"), Before: orZero(p.number("before", 1, math.MaxInt64)), Limit: int(cmp.Or(orZero(p.number("limit", 1, most)), usual)),
	}
	if p.err != nil {
		return nil, p.err
	}
	return s.opts.Users.Audit(r.Context(), q)
}

// readVia lets the commands and the panel name themselves in the audit trail. Any other caller is the API.
func (r *Request) readVia() {
	if via := r.Header.Get(api.ViaHeader); via == api.ViaCommand || via == api.ViaPanel {
		r.Request = r.WithContext(audit.WithVia(r.Context(), via))
	}
}
