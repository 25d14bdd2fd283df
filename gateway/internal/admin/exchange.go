package admin

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/exchange"
	"mmgate/gateway/internal/users/record"
)

// importTries is how often an import starts again because users changed meanwhile.
const importTries = 5

func (s *Server) exportUsers(r *Request) (any, error) {
	write, contentType := exchange.WriteCSV, "text/csv; charset=utf-8"
	switch r.URL.Query().Get("format") {
	case "", "csv":
	case "json":
		write, contentType = exchange.WriteJSON, jsonType
	default:
		return nil, badRequest("format must be csv or json")
	}
	var entries []exchange.Entry
	for v := range s.opts.Users.All() {
		entries = append(entries, exchange.Entry{User: v.User, Used: v.Used})
	}
	return Raw{contentType, func(w io.Writer) error { return write(w, entries) }}, nil
}

func (s *Server) importUsers(r *Request) (any, error) {
	overwrite, err := r.flag("overwrite")
	if err != nil {
		return nil, err
	}
	release, err := take(r.Context(), s.importer)
	if err != nil {
		return nil, err
	}
	defer release()
	entries, err := readEntries(r)
	if err != nil {
		return nil, err
	}
	for try := 1; ; try++ {
		// The revision keeps a change made since the merge from being undone.
		revision := cmp.Or(r.ifMatch(), s.revision())
		n, err := s.opts.Users.Import(r.Context(), s.merge(entries), overwrite, revision)
		if errors.Is(err, users.ErrRevision) && r.ifMatch() == "" && try < importTries {
			continue
		}
		if err == nil {
			s.opts.Log.Info("users imported", "added", n.Added, "updated", n.Updated)
		}
		return api.Imported(n), err
	}
}

func readEntries(r *Request) ([]exchange.Entry, error) {
	body, err := r.body(api.MaxImport)
	if err != nil {
		return nil, err
	}
	query := r.URL.Query()
	entries, warnings, err := exchange.Read(bytes.NewReader(body),
		exchange.Options{Dates: query.Get("dates"), Encoding: query.Get("encoding"), Location: time.Local})
	if err != nil {
		return nil, badRequest("%v", err)
	}
	for _, warning := range warnings {
		r.Warnf("%s", warning)
	}
	return entries, nil
}

// merge lays each entry over the user of that name, so that a column which the file lacks stays as it is.
func (s *Server) merge(entries []exchange.Entry) []record.User {
	merged := make([]record.User, len(entries))
	for i, entry := range entries {
		merged[i] = entry.User
		if old, err := s.opts.Users.View(entry.User.Name); err == nil {
			merged[i] = entry.Apply(old.User)
		}
	}
	return merged
}
