package admin

import (
	"mmgate/gateway/api"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users"
)

// maxPreview is how many changed users a preview lists, and how many added ones.
const maxPreview = 100

// preview lists the first users whom the entries would change, and then the first whom they would add.
func (s *Server) preview(entries []users.Entry, overwrite bool) []api.ImportChange {
	var changed, added []api.ImportChange
	for _, entry := range entries {
		old, err := s.opts.Users.View(entry.Name)
		if err != nil {
			if len(added) < maxPreview {
				added = append(added, api.ImportChange{After: s.showWithoutLinks(users.View{User: entry.User}, entry.Used)})
			}
			continue
		}
		next, used := old, old.Used
		next.User, next.Source = entry.User, old.Source
		if entry.Secret == (mtproto.Secret{}) {
			next.Secret = old.Secret
		}
		if overwrite && takesCount(entry, old) {
			used = entry.Used
		}
		if len(changed) < maxPreview && (next.User != old.User || used != old.Used) {
			changed = append(changed, api.ImportChange{
				Before: new(s.showWithoutLinks(old, old.Used)), After: s.showWithoutLinks(next, used), NewSecret: next.Secret != old.Secret,
			})
		}
	}
	return append(changed, added...)
}

func (s *Server) showWithoutLinks(v users.View, used int64) api.User {
	v.Used = used
	u := s.show(v)
	u.Links, u.Page = links(api.Entry{}, &v.User), ""
	return u
}
