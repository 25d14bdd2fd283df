package admin

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"mmgate/gateway/api"
	"mmgate/gateway/internal/users"
)

// AdoptRoute is behind `mmgate user adopt`. Its body is an api.Adoption.
func (s *Server) AdoptRoute() Route {
	return Route{Method: http.MethodPost, Path: api.AdoptPath, Handle: s.adoptUsers, body: true}
}

func (s *Server) adoptUsers(r *Request) (any, error) {
	fields, err := r.object()
	if err != nil {
		return nil, err
	}
	which := users.Adoption{IfMatch: r.ifMatch()}
	files, err := pluck[[]string](fields, "files", "a list of paths")
	if err != nil {
		return nil, err
	}
	if which.Discard, err = pluck[bool](fields, "discard", "true or false"); err != nil {
		return nil, err
	}
	if which.Discard && len(files) == 0 {
		return nil, badRequest("name the files whose users are to be discarded")
	}
	if which.Files, err = matchSources(files, s.opts.Users.FileSources()); err != nil {
		return nil, err
	}
	n, err := s.opts.Users.Adopt(r.Context(), which)
	if err != nil {
		return nil, err
	}
	s.opts.Log.Info("users taken from their files", "users", n, "discarded", which.Discard)
	return api.Adopted{Users: n, Files: s.opts.Users.FileSources()}, nil
}

// matchSources returns the sources that the paths lead to, as the config spells them.
func matchSources(paths, sources []string) (matched []string, err error) {
	for _, path := range paths {
		before := len(matched)
		for _, source := range sources {
			if samePath(path, source) {
				matched = append(matched, source)
			}
		}
		switch {
		case len(matched) > before:
		case len(sources) == 0:
			return nil, badRequest("no user comes from %s, or from any other file", path)
		default:
			return nil, badRequest("no user comes from %s; they come from %s", path, strings.Join(sources, ", "))
		}
	}
	return matched, nil
}

// samePath also holds for a file that is gone, if it is named as it was.
func samePath(path, source string) bool {
	if absolute, err := filepath.Abs(source); err == nil && absolute == path {
		return true
	}
	a, errA := os.Stat(path)
	b, errB := os.Stat(source)
	return errA == nil && errB == nil && os.SameFile(a, b)
}
