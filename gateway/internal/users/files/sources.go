// Package files reads the users that the operator lists in the config and in config.py
// files, merges them into one list, and watches the files for changes.
package files

import (
	"context"
	"errors"
	"fmt"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/files/wholefile"
	"mmgate/gateway/internal/users/record"
)

const (
	// GoodFilesNote is the note in the store that lists the files that have been read without fault.
	GoodFilesNote = "good files"

	maxWarnings = 50 // from one reading
)

// Sources are the users that the operator lists in files. The first to list a name
// gives its secret, and every entry with that name or secret gives its limits.
type Sources struct {
	Inline []record.User // the config's own, with its path as their Source
	Files  []string      // config.py files

	Load  func(path string) ([]byte, error)
	Parse func(ctx context.Context, path string, content []byte) (File, error)
}

// File is the content of one config.py. Its warnings, like the errors of Load and Parse, name the file.
type File struct {
	Users    []record.User // in order
	Warnings []string

	// Where the file's worker listens.
	Port   int
	Socket string
}

// Reading is the content of the sources at one time.
type Reading struct {
	sources  *Sources
	stamps   []wholefile.Stamp
	sizes    []int64
	Users    []*record.User
	byName   map[string]int // positions in Users, as is bySecret
	bySecret map[mtproto.Secret]int
	Narrowed map[string]bool  // the names whose limits a hidden entry has made stricter
	Errors   map[string]error // by path, for the files whose last good users stand in
	warnings []string
	workers  []worker
}

// loaded is one file's bytes, or why there are none.
type loaded struct {
	stamp   wholefile.Stamp // from before they were read
	content []byte
	err     error
}

// Load reads every source. In place of a file at fault it takes lastGood's users for it.
func Load(ctx context.Context, s Sources, lastGood func(path string) []record.User) *Reading {
	all := make([]loaded, len(s.Files))
	for i, path := range s.Files {
		f := &all[i]
		f.stamp = wholefile.StampOf(path)
		f.content, f.err = s.Load(path)
		if wholefile.StampOf(path) != f.stamp || f.err == nil && len(f.content) == 0 { // a bot may be rewriting it
			f.content, f.err = wholefile.Read(ctx, path, 0, s.Load)
		}
	}
	return parse(ctx, &s, all, lastGood)
}

func parse(ctx context.Context, s *Sources, all []loaded, lastGood func(path string) []record.User) *Reading {
	r := &Reading{sources: s, Errors: map[string]error{}, Narrowed: map[string]bool{}}
	files, most := []File{{Users: s.Inline}}, len(s.Inline)
	for i, path := range s.Files {
		r.stamps, r.sizes = append(r.stamps, all[i].stamp), append(r.sizes, int64(len(all[i].content)))
		f, err := File{}, all[i].err
		if err == nil {
			f, err = s.Parse(ctx, path, all[i].content)
		}
		if err != nil {
			r.Errors[path], f.Users = err, lastGood(path)
		} else if len(f.Users) > 0 {
			r.workers = append(r.workers, worker{path, f.Port, f.Socket, f.Users[0].Secret})
		}
		for i := range f.Users {
			f.Users[i].Source = path
		}
		files, most = append(files, f), max(most, len(f.Users))
	}
	r.byName, r.bySecret = make(map[string]int, most), make(map[mtproto.Secret]int, most)
	for _, f := range files {
		r.warnings = append(r.warnings, f.Warnings...)
		r.add(f.Users)
	}
	if extra := len(r.warnings) - maxWarnings; extra > 0 {
		r.warnings = append(r.warnings[:maxWarnings], fmt.Sprintf("and %d more warnings about the user files", extra))
	}
	return r
}

func (r *Reading) add(users []record.User) {
	for i := range users {
		u := &users[i]
		holder, taken := r.bySecret[u.Secret]
		if first, ok := r.byName[u.Name]; ok {
			same := *u
			if same.Source = r.Users[first].Source; same != *r.Users[first] {
				r.warnf("%s: user %q has another secret or other limits in %s, whose secret is served, with the stricter of each limit", u.Source, u.Name, same.Source)
				r.narrow(first, u)
			}
		} else if taken {
			r.warnf("%s: user %q has the secret of user %q, who is billed for both, with the stricter of each limit", u.Source, u.Name, r.Users[holder].Name)
		} else if err := u.Validate(); err != nil {
			r.warnf("%s: user %q is left out: %v", u.Source, u.Name, err)
		} else {
			r.byName[u.Name], r.bySecret[u.Secret] = len(r.Users), len(r.Users)
			r.Users = append(r.Users, u)
		}
		if taken {
			r.narrow(holder, u)
		}
	}
}

// narrow holds the user at a position to the limits of an entry that they hide.
func (r *Reading) narrow(at int, hidden *record.User) {
	if strict := r.Users[at].Narrow(hidden); strict != *r.Users[at] {
		r.Users[at], r.Narrowed[strict.Name] = new(strict), true
	}
}

func (r *Reading) warnf(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// Files returns the paths that were read.
func (r *Reading) Files() []string { return r.sources.Files }

// Has reports whether a source lists the name.
func (r *Reading) Has(name string) bool {
	_, ok := r.byName[name]
	return ok
}

// Err joins the errors of the files.
func (r *Reading) Err() error {
	var errs []error
	for _, path := range r.sources.Files {
		errs = append(errs, r.Errors[path])
	}
	return errors.Join(errs...)
}

// Read returns the users that the sources list now, for checks that must not touch the store.
func (s Sources) Read(ctx context.Context) (users []record.User, warnings []string, err error) {
	r := Load(ctx, s, noUsers)
	for _, u := range r.Users {
		users = append(users, *u)
	}
	return users, r.warnings, r.Err()
}

func noUsers(string) []record.User { return nil }
