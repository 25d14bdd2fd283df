package audit

import (
	"bytes"
	"encoding/json"
	"slices"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users/store"
)

// summary is what the changes of one kind have in common.
type summary struct {
	action  string
	names   []string
	file    string
	changes []api.AuditChange
}

func (s *summary) add(c *Change) {
	if len(s.names) == 0 {
		s.file = c.file()
	} else if s.file != c.file() {
		s.file = ""
	}
	s.names = append(s.names, c.name())
	if s.action == api.UserChanged {
		s.changes = union(s.changes, c.settings())
	}
}

// addTo adds the summary to a row, which may be empty.
func (s *summary) addTo(row *store.AuditRow) {
	if row.Count == 0 {
		row.File = s.file
	} else if row.File != s.file {
		row.File = ""
	}
	row.Count += len(s.names)
	var earlier []api.AuditChange
	_ = json.Unmarshal([]byte(row.Changes), &earlier) // an empty row has none
	row.Changes = encode(union(earlier, s.changes))
}

// union adds more settings to all, and keeps only the values on which both agree.
func union(all, more []api.AuditChange) []api.AuditChange {
	for _, c := range more {
		i := slices.IndexFunc(all, func(known api.AuditChange) bool { return known.Field == c.Field })
		if i < 0 {
			all = append(all, c)
			continue
		}
		if !bytes.Equal(all[i].From, c.From) {
			all[i].From = nil
		}
		if !bytes.Equal(all[i].To, c.To) {
			all[i].To = nil
		}
	}
	return all
}
