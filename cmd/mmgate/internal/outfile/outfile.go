// Package outfile writes a file that the operator has named. It replaces only a file of the same
// kind, so that a slip such as `mmgate user export mmgate.toml` destroys nothing.
package outfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/renameio/v2"
)

// These files hold secrets.
const private = 0o600

// headSize is enough for the first user of an export.
const headSize = 16 << 10

// Kind is a kind of file, known by how it starts.
type Kind struct {
	name    string
	matches func(head []byte) bool
}

// The kinds of file that commands write.
var (
	Export = Kind{"an earlier export", regexp.MustCompile(
		`\A(?:\x{feff}?username,secret,enabled,.*,used_bytes\b|\[\n  \{"username": .*"used_bytes": |\[\n\]\n\z)`).Match}
	PNG = Kind{"a PNG picture", func(head []byte) bool { return bytes.HasPrefix(head, []byte("\x89PNG\r\n\x1a\n")) }}
)

// Write puts data at path, readable by its owner alone. What is there must be empty, of the
// same kind, or a stream such as /dev/stdout.
func Write(path string, data []byte, kind Kind) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe) != 0:
		return os.WriteFile(path, data, private)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a file; name one", path)
	default:
		if err := kind.check(path); err != nil {
			return err
		}
	}
	if _, err := os.Readlink(path); err == nil {
		return writeThroughLink(path, data)
	}
	return replace(path, data)
}

// replace does not use renameio.WriteFile, which would keep the mode of a file that anyone can read.
func replace(path string, data []byte) error {
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(private), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // only a temporary file is at stake
	if _, err := file.Write(data); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func (k Kind) check(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, headSize))
	if err == nil && len(head) > 0 && !k.matches(head) {
		return fmt.Errorf("%s exists and is not %s, so it was left as it is; name another file, or remove that one", path, k.name)
	}
	return err
}

// writeThroughLink writes in place, since a rename would replace the link itself.
func writeThroughLink(path string, data []byte) error {
	if err := os.Chmod(path, private); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(path, data, private)
}
