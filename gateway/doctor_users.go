package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"mmgate/gateway/internal/doctor"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/pyconfig"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

// maxShown bounds the findings about user files, and those about clashes.
const maxShown = 10

// roster is what the checks need to know of the users and their sources.
type roster struct {
	files    []doctor.WorkerFile
	warnings []string
	refused  []string // the files' warnings that leave a user out
	fileErr  error
	storeErr error

	count                  int
	tagged                 bool
	oldest, newest, stored *record.User // the first and the last listed, and one of the store's own
	payer                  *record.User
}

func (x *examination) readRoster(ctx context.Context) *roster {
	r := new(roster)
	sources := userSources(x.cfg)
	sources.Parse = func(ctx context.Context, path string, source []byte) (users.File, error) {
		f, err := pyconfig.Reader{Python: x.cfg.Users.Python}.Parse(ctx, path, source)
		if err != nil {
			return users.File{}, err
		}
		file := doctor.WorkerFile{Worker: f.Worker, Path: path}
		if len(f.Users) > 0 {
			file.First = new(f.Users[0])
		}
		r.files, r.refused = append(r.files, file), append(r.refused, f.Refused...)
		return users.File{Users: f.Users, Warnings: f.Warnings}, nil
	}
	var listed []record.User
	if listed, r.warnings, r.fileErr = sources.Read(ctx); len(listed) > 0 {
		r.oldest, r.newest = new(listed[0]), new(listed[len(listed)-1])
	}
	note := func(u record.User) {
		r.count++
		r.tagged = r.tagged || !u.AdTag.IsZero()
		if u.Name == x.options.User {
			r.payer = new(u)
		}
		if u.Source == "" && !u.Disabled && r.stored == nil {
			r.stored = new(u)
		}
	}
	r.storeErr = store.Check(storePath(x.cfg))
	if x.gateway != nil {
		for v := range x.gateway.users.All() {
			note(v.User)
		}
		return r
	}
	if r.storeErr == nil {
		listed, r.storeErr = withStoredUsers(listed, storePath(x.cfg))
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
		if u.Layer != store.Listed && !u.Deleted && !taken[u.Name] {
			listed, taken[u.Name] = append(listed, u.User), true
		}
	}
	return listed, nil
}

// sample returns the few users that every worker is asked for.
func (r *roster) sample() (some []record.User) {
	for _, u := range []*record.User{r.oldest, r.newest, r.stored} {
		if u != nil && !slices.Contains(some, *u) {
			some = append(some, *u)
		}
	}
	return some
}

func (x *examination) checkStore(context.Context) []Finding {
	path, err := storePath(x.cfg), x.roster().storeErr
	found := slices.Concat(doctor.StateDir(x.cfg.StateDir), doctor.Private(path))
	if x.gateway != nil {
		err = cmp.Or(x.gateway.users.StoreHealth(), err)
	}
	_, logErr := os.Stat(path + "-wal")
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case err == nil:
		return append(found, doctor.OK.Say("every page of %s is sound", path))
	case missing && x.gateway != nil:
		return append(found, doctor.Failure.Say("%s was removed while in use", path).Fix("save the users with `mmgate user export`, restart the gateway, and import them"))
	case missing && logErr == nil:
		return append(found, doctor.Failure.Say("%s is missing, but its log is there", path).Fix("put the file back, or move %s-wal away to start with no users", path))
	case missing:
		return append(found, doctor.OK.Say("there is none yet, and the first start makes %s", path))
	}
	return append(found, doctor.Failure.Explain(err.Error(), "let the gateway's user read and write the file")...)
}

func (x *examination) checkUsers(context.Context) (found []Finding) {
	r := x.roster()
	if r.fileErr != nil {
		found = doctor.Failure.Explain(r.fileErr.Error(), "correct the file, or take it out of users.files")
	}
	for _, refusal := range r.refused[:min(len(r.refused), maxShown)] {
		found = append(found, doctor.Failure.Explain(refusal, "correct the file")...)
	}
	for _, warning := range r.warnings[:min(len(r.warnings), maxShown)] {
		if !slices.Contains(r.refused, warning) {
			found = append(found, doctor.Warning.Explain(warning, "correct the file")...)
		}
	}
	if len(r.warnings) > maxShown {
		found = append(found, doctor.Warning.Say("there are more warnings about the user files").Fix("`mmgate check` lists them"))
	}
	if x.gateway != nil {
		clashes := x.gateway.users.Clashes()
		for _, clash := range clashes[:min(len(clashes), maxShown)] {
			found = append(found, doctor.Warning.Explain(fmt.Sprintf("user %q: %s", clash.Name, clash.Detail), "remove one of the two")...)
		}
	}
	if x.options.User != "" && r.payer == nil {
		found = append(found, doctor.Failure.Say("there is no user %q", x.options.User).Fix("give --user a name that `mmgate user ls` shows"))
	}
	switch {
	case !x.cfg.ServesMTProto() || r.fileErr != nil:
	case r.count == 0:
		found = append(found, doctor.Warning.Say("there is no user, so every client is a stranger").Fix("run `mmgate user add NAME`, or list a config.py in users.files"))
	default:
		found = append(found, doctor.OK.Say("users: %d, files: %d", r.count, len(r.files)))
	}
	return found
}

func (x *examination) checkFleet(ctx context.Context) []Finding {
	const cure = "start Redis, and let this host reach the address in fleet.redis"
	f, err := new(fleetSide).open(x.cfg.Fleet)
	if err != nil {
		return doctor.Failure.Explain(err.Error(), "correct the [fleet] table")
	} else if f == nil {
		return nil
	}
	defer f.Close()
	ctx, cancel := context.WithTimeout(ctx, x.options.Timeout)
	defer cancel()
	if err := f.Probe(ctx); err != nil {
		return doctor.Failure.Explain(err.Error(), cure)
	}
	found := []Finding{doctor.OK.Say("%s runs this edge's scripts", f.Status().Server)}
	if x.gateway == nil {
		return found
	}
	if joined := x.gateway.fleet.current(); joined != nil {
		if s := joined.Status(); s.Err != nil {
			found = doctor.Failure.Explain("the gateway has been out of touch since "+s.Since.Format(time.DateTime)+": "+s.Err.Error(), "read its log")
		}
	}
	return found
}
