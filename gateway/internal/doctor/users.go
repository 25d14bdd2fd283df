package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/state"
	"mmgate/gateway/internal/users/files"
	"mmgate/gateway/internal/users/pyconfig"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// maxShown bounds the findings about user files, and those about clashes.
const maxShown = 10

// userSummary is what the checks need to know of the users and their sources.
type userSummary struct {
	files    []workerFile
	warnings []string
	refused  []string // the files' warnings that leave a user out
	fileErr  error
	storeErr error

	count                  int
	tagged                 bool
	oldest, newest, stored *record.User // the first and the last listed, and one of the store's own
	testUser               *record.User
}

func (e *exam) readUsers(ctx context.Context) *userSummary {
	r := new(userSummary)
	sources := state.UserSources(e.Config)
	sources.Parse = func(ctx context.Context, path string, source []byte) (files.File, error) {
		f, err := pyconfig.Reader{Python: e.Config.Users.Python}.Parse(ctx, path, source)
		if err != nil {
			return files.File{}, err
		}
		file := workerFile{Worker: f.Worker, Path: path}
		if len(f.Users) > 0 {
			file.First = new(f.Users[0])
		}
		r.files, r.refused = append(r.files, file), append(r.refused, f.Refused...)
		return files.File{Users: f.Users, Warnings: f.Warnings}, nil
	}
	var listed []record.User
	if listed, r.warnings, r.fileErr = sources.Read(ctx); len(listed) > 0 {
		r.oldest, r.newest = new(listed[0]), new(listed[len(listed)-1])
	}
	note := func(u record.User) {
		r.count++
		r.tagged = r.tagged || !u.AdTag.IsZero()
		if u.Name == e.User {
			r.testUser = new(u)
		}
		if u.Source == "" && !u.Disabled && r.stored == nil {
			r.stored = new(u)
		}
	}
	r.storeErr = store.Check(state.StorePath(e.Config))
	if e.Running != nil {
		for v := range e.Running.Users() {
			note(v.User)
		}
		return r
	}
	if r.storeErr == nil {
		listed, r.storeErr = withStoredUsers(listed, state.StorePath(e.Config))
	}
	for _, u := range listed {
		note(u)
	}
	return r
}

// withStoredUsers adds the users that were made through the API. Opening and closing the store also
// clears away the empty log that a check leaves beside it.
func withStoredUsers(listed []record.User, path string) ([]record.User, error) {
	s, err := store.Open(path)
	if err != nil {
		return listed, err
	}
	all, err := s.Changes(store.Everything)
	if err = errors.Join(err, s.Close()); err != nil {
		return listed, err
	}
	taken := map[string]bool{}
	for _, u := range listed {
		taken[u.Name] = true
	}
	for _, u := range all.Users {
		if u.Layer != store.FromFile && !u.Deleted && !taken[u.Name] {
			listed, taken[u.Name] = append(listed, u.User), true
		}
	}
	return listed, nil
}

// sample returns the few users that every worker is asked for.
func (r *userSummary) sample() (some []record.User) {
	for _, u := range []*record.User{r.oldest, r.newest, r.stored} {
		if u != nil && !slices.Contains(some, *u) {
			some = append(some, *u)
		}
	}
	return some
}

func (e *exam) checkStore(context.Context) []Finding {
	path, err := state.StorePath(e.Config), e.users().storeErr
	found := slices.Concat(checkStateDir(e.Config.StateDir), checkPrivate(path))
	if e.Running != nil {
		err = cmp.Or(e.Running.StoreHealth(), err)
	}
	_, logErr := os.Stat(path + "-wal")
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case err == nil:
		return append(found, OK.say("every page of %s is sound", path))
	case missing && e.Running != nil:
		return append(found, Failure.say("%s was removed while in use", path).withFix("save the users with `mmgate user export`, restart the gateway, and import them"))
	case missing && logErr == nil:
		return append(found, Failure.say("%s is missing, but its log is there", path).withFix("put the file back, or move %s-wal away to start with no users", path))
	case missing:
		return append(found, OK.say("there is none yet, and the first start makes %s", path))
	}
	return append(found, Failure.explain(err.Error(), "let the gateway's user read and write the file")...)
}

func (e *exam) checkUsers(context.Context) (found []Finding) {
	r := e.users()
	if r.fileErr != nil {
		found = Failure.explain(r.fileErr.Error(), "correct the file, or take it out of users.files")
	}
	for _, refusal := range r.refused[:min(len(r.refused), maxShown)] {
		found = append(found, Failure.explain(refusal, "correct the file")...)
	}
	for _, warning := range r.warnings[:min(len(r.warnings), maxShown)] {
		if !slices.Contains(r.refused, warning) {
			found = append(found, Warning.explain(warning, "correct the file")...)
		}
	}
	if len(r.warnings) > maxShown {
		found = append(found, Warning.say("there are more warnings about the user files").withFix("`mmgate check` lists them"))
	}
	if e.Running != nil {
		clashes := e.Running.Clashes()
		for _, clash := range clashes[:min(len(clashes), maxShown)] {
			found = append(found, Warning.explain(fmt.Sprintf("user %q: %s", clash.Name, clash.Detail), "remove one of the two")...)
		}
	}
	if e.User != "" && r.testUser == nil {
		found = append(found, Failure.say("there is no user %q", e.User).withFix("give --user a name that `mmgate user ls` shows"))
	}
	switch {
	case !e.Config.ServesMTProto() || r.fileErr != nil:
	case r.count == 0 && len(e.Config.Hop.Secrets) > 0:
		found = append(found, OK.say("a far end needs no users; its inner edges admit them"))
	case r.count == 0:
		found = append(found, Warning.say("there is no user, so every client is a stranger").withFix("run `mmgate user add NAME`, or list a config.py in users.files"))
	default:
		found = append(found, OK.say("users: %d, files: %d", r.count, len(r.files)))
	}
	return found
}

func (e *exam) checkFleet(ctx context.Context) []Finding {
	const fix = "start Redis, and let this host reach the address in fleet.redis"
	f, err := new(fleet.Membership).Open(e.Config.Fleet)
	if err != nil {
		return Failure.explain(err.Error(), "correct the [fleet] table")
	} else if f == nil {
		return nil
	}
	defer f.Close()
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	if err := f.Probe(ctx); err != nil {
		return Failure.explain(err.Error(), fix)
	}
	found := []Finding{OK.say("%s runs this edge's scripts", f.Status().Server)}
	if e.Running == nil {
		return found
	}
	if joined := e.Running.Fleet(); joined != nil {
		if s := joined.Status(); s.Err != nil {
			found = Failure.explain("the gateway has been out of touch since "+s.Since.Format(time.DateTime)+": "+s.Err.Error(), "read its log")
		}
	}
	return found
}
