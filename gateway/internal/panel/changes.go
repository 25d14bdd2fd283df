package panel

import (
	"net/http"
	"net/url"
	"strconv"

	"mmgate/gateway/api"
)

// readAudit returns the newest entries, of one user or with "" of all. before is "" for the first page.
func readAudit(r *request, user, before string, limit int) (api.Audit, error) {
	query := url.Values{"limit": {strconv.Itoa(limit)}}
	if user != "" {
		query.Set("user", user)
	}
	if before != "" {
		query.Set("before", before)
	}
	return api.Get[api.Audit](r.Context(), r.api, api.AuditPath+"?"+query.Encode())
}

func changesPage(r *request) error {
	name, before := r.Form.Get("name"), r.Form.Get("before")
	audit, err := readAudit(r, name, before, pageSize)
	if err != nil {
		return err
	}
	return r.render(http.StatusOK, "changes", "Changes", map[string]any{"Name": name, "Before": before, "Audit": audit})
}
