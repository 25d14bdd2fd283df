package users

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

const (
	// goodFilesNote lists the files that have been read without fault.
	goodFilesNote = "good files"

	maxWarnings = 50 // from one reading
)

// Sources are the users that the operator lists in files. The first to list a name wins.
type Sources struct {
	Inline []record.User // the config's own, with its path as their Source
	Files  []string      // config.py files

	ReadFile func(ctx context.Context, path string) (File, error)
}

// File is the content of one config.py. Its warnings, like ReadFile's errors, name the file.
type File struct {
	Users    []record.User // in order
	Warnings []string

	// Where the file's worker listens.
	Port   int
	Socket string
}

// reading is the content of the sources at one time.
type reading struct {
	sources  *Sources
	stamps   []stamp
	users    []*record.User
	byName   map[string]*record.User
	bySecret map[mtproto.Secret]*record.User
	errs     map[string]error
	warnings []string
	workers  []worker
}

// read reads every source. In place of a file at fault it takes lastGood's users for it.
func read(ctx context.Context, s Sources, lastGood func(path string) []record.User) *reading {
	r := &reading{sources: &s, stamps: stampAll(s.Files), errs: map[string]error{}}
	files, most := []File{{Users: s.Inline}}, len(s.Inline)
	for _, path := range s.Files {
		f, err := s.ReadFile(ctx, path)
		if err != nil {
			r.errs[path], f.Users = err, lastGood(path)
		} else if len(f.Users) > 0 {
			r.workers = append(r.workers, worker{path, f.Port, f.Socket, f.Users[0].Secret})
		}
		for i := range f.Users {
			f.Users[i].Source = path
		}
		files, most = append(files, f), max(most, len(f.Users))
	}
	r.byName, r.bySecret = make(map[string]*record.User, most), make(map[mtproto.Secret]*record.User, most)
	for _, f := range files {
		r.warnings = append(r.warnings, f.Warnings...)
		r.add(f.Users)
	}
	if extra := len(r.warnings) - maxWarnings; extra > 0 {
		r.warnings = append(r.warnings[:maxWarnings], fmt.Sprintf("and %d more warnings about the user files", extra))
	}
	return r
}

func (r *reading) add(users []record.User) {
	for i := range users {
		u := &users[i]
		if first, ok := r.byName[u.Name]; ok {
			same := *u
			if same.Source = first.Source; same != *first {
				r.warnf("%s: user %q has another secret or other limits in %s, which wins", u.Source, u.Name, first.Source)
			}
		} else if holder, ok := r.bySecret[u.Secret]; ok {
			r.warnf("%s: user %q has the secret of user %q, who is billed for both", u.Source, u.Name, holder.Name)
		} else if err := u.Validate(); err != nil {
			r.warnf("%s: user %q is left out: %v", u.Source, u.Name, err)
		} else {
			r.byName[u.Name], r.bySecret[u.Secret] = u, u
			r.users = append(r.users, u)
		}
	}
}

func (r *reading) warnf(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

func (r *reading) err() error {
	var errs []error
	for _, path := range r.sources.Files {
		errs = append(errs, r.errs[path])
	}
	return errors.Join(errs...)
}

// Read returns the users that the sources list now, for checks that must not touch the store.
func (s Sources) Read(ctx context.Context) (users []record.User, warnings []string, err error) {
	r := read(ctx, s, func(string) []record.User { return nil })
	for _, u := range r.users {
		users = append(users, *u)
	}
	return users, r.warnings, r.err()
}

// lastGood returns the users that the file last gave.
func (d *Directory) lastGood(path string) (users []record.User) {
	for _, a := range d.accounts() {
		if u := a.user.Load(); u != nil && u.Layer == store.Listed && u.Source == path {
			users = append(users, u.User)
		}
	}
	return users
}

// openSources fails only for a file that has never been good, since then there is nothing to serve in its place.
func (d *Directory) openSources(r *reading) error {
	note, err := d.store.Note(goodFilesNote)
	if err != nil {
		return err
	}
	_ = json.Unmarshal([]byte(note), &d.files.good) // a new store has no note
	for _, path := range r.sources.Files {
		if err := r.errs[path]; err != nil && !slices.Contains(d.files.good, path) {
			return err
		}
	}
	d.adopt(r)
	return nil
}

// Prepare reads new sources and changes nothing. Calling commit puts them in force.
func (d *Directory) Prepare(s Sources) (commit func(), err error) {
	r := read(context.Background(), s, d.lastGood)
	if err := r.err(); err != nil {
		return nil, err
	}
	return func() {
		d.files.mu.Lock()
		defer d.files.mu.Unlock()
		d.adopt(r)
	}, nil
}

// adopt makes the reading the Listed layer. The store is told later, so that a
// full disk cannot hold up a revocation. The caller holds files.mu.
func (d *Directory) adopt(r *reading) {
	w := &d.files
	for _, warning := range r.warnings {
		if !d.offline && !slices.Contains(w.warned, warning) {
			d.log.Warn(warning)
		}
	}
	w.sources, w.stamps, w.warned = r.sources, r.stamps, r.warnings
	d.reportFiles(r.errs)
	d.noteWorkers(r)

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.box.following {
		return
	}
	if !slices.Equal(w.good, r.sources.Files) {
		w.good, w.goodUnsaved = r.sources.Files, true
	}
	now := d.now()
	for name, a := range d.byName {
		if _, listed := r.byName[name]; !listed && a.layers[store.Listed] != nil {
			d.list(tombstone(name, store.Listed), now)
		}
	}
	for _, u := range r.users {
		if a := d.account(u.Name); a.layers[store.Listed] == nil || a.layers[store.Listed].User != *u {
			d.list(store.User{User: *u}, now)
		}
	}
	d.secrets.publish()
	d.litter(len(r.users))
}
