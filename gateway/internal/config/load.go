package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"mmgate/gateway/internal/telegram/egress"
)

// MaxFileSize bounds a config file.
const MaxFileSize = 4 << 20

// Load reads and checks the file at path, and the subnets files that it names.
func Load(path string) (*Config, error) {
	data, err := ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; `mmgate init` writes a config, and -c names another", err)
	} else if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run the command with sudo, or for the service, give the file the group mmgate and mode 640", err)
	} else if err != nil {
		return nil, err
	}
	cfg, err := Parse(path, data)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.Mode()&0o004 != 0 && cfg.holdsSecrets() {
		cfg.Warnings = append(cfg.Warnings, path+": holds secrets, and every user of this host can read it; run chmod o-r on it")
	}
	return cfg, nil
}

// ReadFile returns a file of at most MaxFileSize as UTF-8, without a byte order mark.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("%s: is larger than %d MiB; check that it is the right file", path, MaxFileSize>>20)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return data, err
}

// Parse reads and checks data as if it were the file at path.
func Parse(path string, data []byte) (*Config, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("find the folder of %s: %w", path, err)
	}
	values, err := decode(path, data)
	if err != nil {
		return nil, err
	}
	doc := &document{name: path, dir: filepath.Dir(absolute)}
	root := value{doc: doc, at: indexLines(data), line: 1, raw: values}.table()
	cfg := readConfig(root)
	doc.rejectUnknownKeys()
	if len(doc.errs) == 0 { // else the checks would only echo the first mistakes
		crossCheck(cfg, root)
	}
	if err := doc.err(); err != nil {
		return nil, err
	}
	cfg.Path, cfg.Warnings = absolute, doc.warnings
	return cfg, nil
}

// syntaxError leaves out the decoder's excerpt of the file, which may hold a secret.
func syntaxError(path string, data []byte, err error) error {
	line, column := 1, 1
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column = syntax.Position()
	}
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	fix := `write key = "text", with straight quotes around every string, and close each quote and bracket`
	var text string
	if lines := strings.SplitN(string(data), "\n", line+1); line <= len(lines) {
		text = lines[line-1]
	}
	switch {
	case strings.Contains(cause, "already"):
		fix = "keep one of the two; a second listener starts with [[listen]]"
	case strings.Contains(text, "\u00a0"):
		fix = "the line has a no-break space, as text copied from a web page may; type a plain one"
	case strings.Contains(strings.TrimSuffix(text, "\r"), "\r"):
		fix = "the lines end in a bare CR; save the file with LF or CRLF"
	}
	return &Error{File: path, Line: line, Message: fmt.Sprintf("not valid TOML at column %d: %s; %s", column, quote(cause), fix)}
}

func (c *Config) holdsSecrets() bool {
	for _, p := range c.Pools {
		if p.Rekey != nil || p.HopSecret != nil {
			return true
		}
	}
	login := slices.ContainsFunc(c.Telegram.Middle.Ways, func(w egress.Way) bool { return w.SOCKS5.HasLogin() })
	return len(c.Users.Secrets)+len(c.Hop.Secrets)+len(c.Webhooks) > 0 || c.Admin.Token != "" || strings.Contains(c.Fleet.URL, "@") || login
}
