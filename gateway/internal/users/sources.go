package users

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
	"mmgate/gateway/internal/users/wholefile"
)

const (
	// goodFilesNote lists the files that have been read without fault.
	goodFilesNote = "good files"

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

// reading is the content of the sources at one time.
type reading struct {
	sources  *Sources
	stamps   []wholefile.Stamp
	sizes    []int64
	users    []*record.User
	byName   map[string]int // positions in users, as is bySecret
	bySecret map[mtproto.Secret]int
	narrowed map[string]bool // the names whose limits a hidden entry has made stricter
	errs     map[string]error
	warnings []string
	workers  []worker
}

// loaded is one file's bytes, or why there are none.
type loaded struct {
	stamp   wholefile.Stamp // from before they were read
	content []byte
	err     error
}

// read reads every source. In place of a file at fault it takes lastGood's users for it.
func read(ctx context.Context, s Sources, lastGood func(path string) []record.User) *reading {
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

func parse(ctx context.Context, s *Sources, all []loaded, lastGood func(path string) []record.User) *reading {
	r := &reading{sources: s, errs: map[string]error{}, narrowed: map[string]bool{}}
	files, most := []File{{Users: s.Inline}}, len(s.Inline)
	for i, path := range s.Files {
		r.stamps, r.sizes = append(r.stamps, all[i].stamp), append(r.sizes, int64(len(all[i].content)))
		f, err := File{}, all[i].err
		if err == nil {
			f, err = s.Parse(ctx, path, all[i].content)
		}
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

func (r *reading) add(users []record.User) {
	for i := range users {
		u := &users[i]
		holder, taken := r.bySecret[u.Secret]
		if first, ok := r.byName[u.Name]; ok {
			same := *u
			if same.Source = r.users[first].Source; same != *r.users[first] {
				r.warnf("%s: user %q has another secret or other limits in %s, whose secret is served, with the stricter of each limit", u.Source, u.Name, same.Source)
				r.narrow(first, u)
			}
		} else if taken {
			r.warnf("%s: user %q has the secret of user %q, who is billed for both, with the stricter of each limit", u.Source, u.Name, r.users[holder].Name)
		} else if err := u.Validate(); err != nil {
			r.warnf("%s: user %q is left out: %v", u.Source, u.Name, err)
		} else {
			r.byName[u.Name], r.bySecret[u.Secret] = len(r.users), len(r.users)
			r.users = append(r.users, u)
		}
		if taken {
			r.narrow(holder, u)
		}
	}
}

// narrow holds the user at a position to the limits of an entry that they hide.
func (r *reading) narrow(at int, hidden *record.User) {
	if strict := r.users[at].Narrow(hidden); strict != *r.users[at] {
		r.users[at], r.narrowed[strict.Name] = new(strict), true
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
	r := read(ctx, s, noUsers)
	for _, u := range r.users {
		users = append(users, *u)
	}
	return users, r.warnings, r.err()
}

func noUsers(string) []record.User { return nil }

// lastGood returns the users that the file last gave.
func (d *Directory) lastGood(path string) (users []record.User) {
	for _, a := range d.accounts() {
		a.mu.Lock()
		if u := cmp.Or(a.record(store.Listed), a.adopted()); u != nil && u.Source == path {
			users = append(users, u.User)
		}
		a.mu.Unlock()
	}
	return users
}

// openSources fails for a file that has never been good, since then there is nothing to serve
// in its place, and for a source that is lost. A command goes on with that one, so that it can adopt its users.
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
	if !d.offline {
		if err := d.refuseLoss(r); err != nil {
			return err
		}
	}
	d.applyReading(r)
	return nil
}

// Prepare reads new sources and changes nothing. Calling commit puts them in force.
func (d *Directory) Prepare(s Sources) (commit func(), err error) {
	r := read(context.Background(), s, d.lastGood)
	if err := r.err(); err != nil {
		return nil, err
	}
	if err := d.refuseLoss(r); err != nil {
		return nil, err
	}
	return func() {
		d.files.mu.Lock()
		defer d.files.mu.Unlock()
		d.applyReading(r)
	}, nil
}

// applyReading makes the reading the Listed layer. The store is told later, so that a
// full disk cannot hold up a revocation. The caller holds files.mu.
func (d *Directory) applyReading(r *reading) {
	w := &d.files
	for _, warning := range r.warnings {
		if !d.offline && !slices.Contains(w.warned, warning) {
			d.log.Warn(warning)
		}
	}
	w.sources, w.stamps, w.sizes, w.warned = r.sources, r.stamps, r.sizes, r.warnings
	d.reportFiles(r.errs)
	d.noteWorkers(r)

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.box.following {
		return
	}
	var lost map[string]int
	if d.offline {
		lost = r.lostSources(w.good, d.listedOnly)
	}
	if len(lost) == 0 && !slices.Equal(w.good, r.sources.Files) {
		w.good, w.goodUnsaved = r.sources.Files, true
	}
	now := d.now()
	d.unlistMissing(r, lost, now)
	w.edits = nil
	for _, u := range r.users {
		d.listEntry(r, u, now)
	}
	d.secrets.publish()
	d.litter(len(r.users))
	for err := d.StoreError(); err == nil && len(d.unsaved.newcomers) > 0 && d.owesListed(); {
		err = d.saveListed() // reported, and tried again once the store works
	}
}

// unlistMissing removes the listed users that the reading lacks, but for those of the sources in keep.
func (d *Directory) unlistMissing(r *reading, keep map[string]int, now time.Time) {
	kept := 0
	for name, a := range d.byName {
		u := cmp.Or(a.record(store.Listed), a.adopted())
		if _, listed := r.byName[name]; listed || u == nil || keep[u.Source] > 0 {
			continue
		}
		if u.Deleted && a.stored() != nil && slices.Contains(r.sources.Files, u.Source) {
			kept++
		}
		d.list(a.tombstone(u, now), now)
	}
	if kept > 0 {
		d.log.Warn("adopted users have left their file, and the store goes on serving them; remove them with mmgate user rm", "users", kept)
	}
}

// narrowedExtra marks a Listed row whose limits come from several entries.
const narrowedExtra = `{"narrowed":true}`

// listEntry puts one of the reading's users in the Listed layer.
func (d *Directory) listEntry(r *reading, u *record.User, now time.Time) {
	a, row := d.account(u.Name), store.User{User: *u}
	old := a.record(store.Listed)
	if r.narrowed[u.Name] {
		row.Extra = narrowedExtra
	}
	if old != nil && old.Extra == narrowedExtra && len(r.errs) > 0 { // the file at fault may be the one with the limits
		row.User, row.Extra = u.Narrow(&old.User), narrowedExtra
	}
	if was := a.adopted(); was != nil && (a.stored() != nil || was.Secret == u.Secret) {
		if len(r.errs) > 0 {
			row.User = u.Narrow(&was.User)
		}
		if was.User != row.User {
			d.files.edits = append(d.files.edits, row.User)
		}
		return
	}
	if old != nil && *old == row {
		return
	}
	if a.top() == nil && a.hasUsage() && !a.lastHad(&row) {
		d.unsaved.addNewcomer(a)
	}
	d.list(row, now)
}
