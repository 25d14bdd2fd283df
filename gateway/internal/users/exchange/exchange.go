// Package exchange reads and writes lists of users as CSV and JSON.
//
// It reads tables as spreadsheets save them and as people type them. Where a
// value could mean two things it stops and names the line, and never guesses.
package exchange

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/users/record"
)

const (
	// MaxSize is the largest file, in bytes.
	MaxSize = 256 << 20

	maxUsers   = 2_000_000
	maxRemarks = 20 // errors, and apart from them warnings
)

// Entry is one user in a file.
type Entry struct {
	User  record.User
	Used  int64 // bytes of the quota spent; written, but not read
	Line  int
	Given Fields
}

// HasSecret reports whether the file gave a secret.
func (e Entry) HasSecret() bool { return e.Given.Has(Secret) }

// Apply returns old with the settings that the file gave. An empty cell clears a limit; a missing column leaves it.
func (e Entry) Apply(old record.User) record.User {
	for _, c := range columns {
		if e.Given.Has(c.field) {
			c.copy(&old, &e.User)
		}
	}
	return old
}

// Options settle what a file leaves open.
type Options struct {
	Dates    string         // "dmy" or "mdy"; "" to go by the file's own unmistakable dates
	Encoding string         // of a file with no byte-order mark; "" for UTF-8
	Location *time.Location // of times with no zone; nil for local time
}

// Read reads CSV or JSON, whichever r holds. With any bad line it returns no users, and an error that lists the lines.
func Read(r io.Reader, o Options) (entries []Entry, warnings []string, err error) {
	if o.Dates != "" && o.Dates != dayFirst && o.Dates != monthFirst {
		return nil, nil, fmt.Errorf("unknown order of dates %q: use --dates dmy or --dates mdy", o.Dates)
	}
	data, err := decode(r, o.Encoding)
	if err != nil {
		return nil, nil, err
	}
	im := &importer{order: o.Dates, location: cmp.Or(o.Location, time.Local)}
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		err = errors.New("the file is empty; it needs a header such as username,secret and a line for each user")
	case looksLikeJSON.Match(data):
		err = im.readJSON(data)
	default:
		err = im.readCSV(data)
	}
	if err != nil {
		return nil, nil, err
	}
	im.settleDates()
	im.findRepeats()
	if im.errors.count > 0 {
		return nil, nil, errors.New(strings.Join(im.errors.lines("errors"), "\n"))
	}
	return im.entries, im.warnings.lines("warnings"), nil
}

func decode(r io.Reader, name string) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > MaxSize:
		return nil, fmt.Errorf("the file is larger than %d MiB; split it", MaxSize>>20)
	case bytes.HasPrefix(data, []byte("PK\x03\x04")) || bytes.HasPrefix(data, []byte("\xd0\xcf\x11\xe0")):
		return nil, errors.New("the file is a workbook; save the sheet as CSV UTF-8")
	}
	declared := encoding.Nop
	if name != "" {
		if declared, err = htmlindex.Get(name); err != nil {
			return nil, fmt.Errorf("unknown encoding %q: use a name such as windows-1251", name)
		}
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(declared.NewDecoder()), data); err != nil {
		return nil, fmt.Errorf("decode the file: %w", err)
	}
	if !bytes.Contains(data, []byte("\n")) {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d: not UTF-8 text; save the file as UTF-8, or name its encoding, as in --encoding windows-1251", number)
		}
	}
	return data, nil
}

// importer gathers the entries of one file.
type importer struct {
	location *time.Location
	order    string
	dates    dateEvidence

	entries          []Entry
	errors, warnings remarks
}

// cell is a value under a known heading.
type cell struct {
	heading
	text     string
	verbatim bool // from JSON: no spreadsheet has touched it, and a point is never a thousands mark
	line     int
}

func (im *importer) add(line int, cells []cell) {
	e, faults := Entry{Line: line}, im.errors.count
	for _, c := range cells {
		if c.field != Name {
			c.text = strings.TrimSpace(c.text)
		}
		if c.text == "" && c.field.Has(Secret|Enabled) || c.field == Secret && strings.EqualFold(c.text, "auto") {
			continue
		}
		e.Given |= c.field
		if err := c.read(im, &e.User, c); err != nil {
			im.errors.add(c.line, "%s: %v", c.name, err)
		}
	}
	if err := e.User.Validate(); err != nil {
		im.errors.add(line, "%v", err)
	}
	if len(im.entries) == maxUsers {
		im.errors.add(line, "more than %d users; split the file", maxUsers)
	}
	if im.errors.count > faults {
		im.dates.forget(len(im.entries))
		return
	}
	im.entries = append(im.entries, e)
}

func (im *importer) findRepeats() {
	names, secrets := map[string]Entry{}, map[mtproto.Secret]int{}
	im.entries = slices.DeleteFunc(im.entries, func(e Entry) bool {
		first, repeated := names[e.User.Name]
		switch line := secrets[e.User.Secret]; {
		case repeated && first.User == e.User:
			im.warnings.add(e.Line, "repeats line %d, and is passed over", first.Line)
		case repeated:
			im.errors.add(e.Line, "user %q is on line %d too, with other values; keep one", e.User.Name, first.Line)
		case e.HasSecret() && line != 0:
			im.errors.add(e.Line, "user %q has the secret of line %d; give each user their own", e.User.Name, line)
		default:
			if names[e.User.Name] = e; e.HasSecret() {
				secrets[e.User.Secret] = e.Line
			}
		}
		return repeated
	})
}

// remarks keeps the first few, and counts all.
type remarks struct {
	kept  []string
	count int
}

func (r *remarks) add(line int, format string, args ...any) {
	if r.count++; r.count <= maxRemarks {
		r.kept = append(r.kept, fmt.Sprintf("line %d: ", line)+fmt.Sprintf(format, args...))
	}
}

func (r *remarks) lines(noun string) []string {
	if r.count > maxRemarks {
		return append(r.kept, fmt.Sprintf("and %d more %s", r.count-maxRemarks, noun))
	}
	return r.kept
}
