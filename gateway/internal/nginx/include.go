package nginx

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mmgate/gateway/internal/config"
)

// Bounds on everything that one config includes.
const (
	mostFiles = 4096
	mostBytes = 16 << 20
)

// reader reads a config and the files that it includes.
type reader struct {
	dir          string   // of the main file, where nginx starts relative includes
	open         []string // the chain of includes being read
	files, bytes int
	unmatched    []*directive // patterns that named no file
}

func (r *reader) read(path string) ([]*directive, error) {
	data, err := config.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r.files, r.bytes = r.files+1, r.bytes+len(data)
	if r.files > mostFiles || r.bytes > mostBytes {
		return nil, fmt.Errorf("the includes come to more than %d files or %d MiB; import the stream block alone", mostFiles, mostBytes>>20)
	}
	list, err := parse(path, string(data))
	if err != nil {
		return nil, err
	}
	r.open = append(r.open, path)
	defer func() { r.open = r.open[:len(r.open)-1] }()
	return r.expand(list)
}

// expand replaces each include with what it names. The http and mail blocks
// are not imported, so their files need not be there.
func (r *reader) expand(list []*directive) ([]*directive, error) {
	var expanded []*directive
	for _, d := range list {
		var err error
		replacement := []*directive{d}
		switch d.name {
		case "http", "mail":
		case "include":
			replacement, err = r.include(d)
		default:
			d.block, err = r.expand(d.block)
		}
		if err != nil {
			return nil, err
		}
		expanded = append(expanded, replacement...)
	}
	return expanded, nil
}

func (r *reader) include(d *directive) ([]*directive, error) {
	paths, err := r.match(d)
	if err != nil {
		return nil, errors.New(d.describe("%v", err))
	}
	var included []*directive
	for _, path := range paths {
		if slices.Contains(r.open, path) {
			return nil, errors.New(d.describe("%s includes itself; remove the line", path))
		}
		list, err := r.read(path)
		if err != nil {
			return nil, errors.New(d.describe("%v", err))
		}
		included = append(included, list...)
	}
	return included, nil
}

// match lists the files that an include names, as glob(3) does.
func (r *reader) match(d *directive) ([]string, error) {
	if len(d.args) != 1 {
		return nil, errors.New(`takes one file or pattern; is a ";" missing?`)
	}
	pattern := d.arg()
	if !filepath.IsAbs(pattern) {
		pattern = filepath.Join(r.dir, pattern)
	}
	if !strings.ContainsAny(d.arg(), "*?[") {
		return []string{pattern}, nil
	}
	// Glob takes a folder that it cannot read for an empty one, which would
	// drop the deny rules in it without a word.
	if err := readable(filepath.Dir(pattern)); err != nil {
		return nil, err
	}
	paths, err := filepath.Glob(pattern)
	if len(paths) == 0 {
		r.unmatched = append(r.unmatched, d)
	}
	hidden := func(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }
	return slices.DeleteFunc(paths, func(path string) bool { return hidden(path) && !hidden(pattern) }), err
}

func readable(dir string) error {
	if _, err := os.ReadDir(dir); errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run the import as a user who can read it", err)
	}
	return nil
}
