package admin

import (
	"cmp"
	"errors"
	"io"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/exchange"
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
		entries = append(entries, exchange.Entry{User: v.User, Used: v.Used, LastReset: max(v.Since.Unix(), 0)})
	}
	return Raw{contentType, func(w io.Writer) error { return write(w, entries) }}, nil
}

func (s *Server) importUsers(r *Request) (any, error) {
	reading, opts, err := importOptions(r)
	if err != nil {
		return nil, err
	}
	preview, err := r.flag("preview")
	if err != nil {
		return nil, err
	}
	release, err := take(r.Context(), s.importer)
	if err != nil {
		return nil, err
	}
	defer release()
	entries, err := readEntries(r, reading)
	if err != nil {
		return nil, err
	}
	if opts.Overwrite && !opts.DryRun {
		// A count is raised by what it lacks, so bytes that a kill could still lose would leave it short of the file's.
		_ = s.opts.Users.Flush() // a store that fails refuses the import too
	}
	for try := 1; ; try++ {
		// The revision keeps a change made since the merge from being undone.
		opts.IfMatch = cmp.Or(r.ifMatch(), s.revision())
		m := s.merge(entries, opts.Overwrite)
		var changes []api.ImportChange
		if preview {
			changes = s.preview(m.entries, opts.Overwrite)
		}
		n, err := s.opts.Users.ImportEntries(r.Context(), m.entries, opts)
		if errors.Is(err, users.ErrRevision) && r.ifMatch() == "" && try < importTries {
			continue
		}
		if err != nil {
			return nil, err
		}
		if !opts.DryRun && !r.repeated() {
			s.opts.Log.Info("users imported", "added", n.Added, "updated", n.Updated)
		}
		if m.ownCounts > 0 {
			r.Warnf("%d users who exist keep their own count of used bytes: only --overwrite raises it, and only a reset lowers it", m.ownCounts)
		}
		if m.newLinks > 0 {
			r.Warnf("%d users who came with a secret get a domain of their own, so send them their new links: the old ones work, but are tried last. "+
				"With an empty column domain they would keep their links", m.newLinks)
		}
		return api.ImportResult{Added: n.Added, Updated: n.Updated, Unchanged: n.Unchanged, NewSecrets: n.NewSecrets, DryRun: opts.DryRun, Changes: changes}, nil
	}
}

func importOptions(r *Request) (reading exchange.Options, opts users.ImportOptions, err error) {
	query := r.URL.Query()
	reading = exchange.Options{Dates: query.Get("dates"), Encoding: query.Get("encoding"), Columns: query["column"], Skip: query["skip_column"]}
	for name, flag := range map[string]*bool{"overwrite": &opts.Overwrite, "dry_run": &opts.DryRun, "skip_unknown": &reading.SkipUnknown} {
		if *flag, err = r.flag(name); err != nil {
			break
		}
	}
	return reading, opts, err
}

func readEntries(r *Request, o exchange.Options) ([]exchange.Entry, error) {
	body, err := r.body(api.MaxImport)
	if err != nil {
		return nil, err
	}
	entries, warnings, err := exchange.Read(body, o)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	for _, warning := range warnings {
		r.Warnf("%s", warning)
	}
	return entries, nil
}

// merged is a file's entries, laid over the users who exist.
type merged struct {
	entries   []users.Entry
	ownCounts int // users whose used bytes will not be the file's
	newLinks  int // new users who may hold a link already, and get a domain unasked
}

// merge lays each entry over the user of that name, so that a column which the file lacks stays as it is.
func (s *Server) merge(entries []exchange.Entry, overwrite bool) merged {
	m := merged{entries: make([]users.Entry, len(entries))}
	for i, entry := range entries {
		m.entries[i] = users.Entry{User: entry.User, Used: entry.Used}
		if entry.LastReset != 0 {
			m.entries[i].Since = time.Unix(entry.LastReset, 0)
		}
		old, err := s.opts.Users.View(entry.User.Name)
		if err != nil {
			if !entry.Given.Has(exchange.Domain) {
				m.entries[i].Domain = s.newUsersDomain()
			}
			if m.entries[i].Domain != entry.User.Domain && entry.HasSecret() {
				m.newLinks++
			}
			continue
		}
		m.entries[i].User = entry.Apply(old.User)
		taken := overwrite && takesCount(m.entries[i], old)
		if entry.Given.Has(exchange.Used) && entry.Used != old.Used && !taken {
			m.ownCounts++
		}
	}
	return m
}

// takesCount reports whether an import that overwrites gives a user the entry's count of used bytes.
func takesCount(entry users.Entry, old users.View) bool {
	reset, entryReset := max(old.Since.Unix(), 0), max(entry.Since.Unix(), 0)
	return entryReset > reset || entry.Used > old.Used && (entryReset == 0 || entryReset == reset)
}
