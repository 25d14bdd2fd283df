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
	maxUsers   = 1_000_000
	maxRemarks = 20   // errors that are shown, and apart from them warnings
	maxErrors  = 1000 // after which the rest of a file is not read
)

// Entry is one user in a file.
type Entry struct {
	User      record.User
	Used      int64 // bytes of the quota spent
	LastReset int64 // the Unix second from which Used is counted; 0 if unknown
	Line      int
	Given     Fields
}

// HasSecret reports whether the file gave a secret.
func (e Entry) HasSecret() bool { return e.Given.Has(Secret) }

// Apply returns old with the settings that the file gave. An empty cell clears a limit; a missing column leaves it.
func (e Entry) Apply(old record.User) record.User {
	merged := Entry{User: old}
	for _, c := range columns {
		if e.Given.Has(c.field) {
			c.copy(&merged, &e)
		}
	}
	// An export shows such a user as not enabled, so that is no change.
	if allowsNobody(&old) && allowsNobody(&merged.User) {
		merged.User.Disabled = old.Disabled
	}
	return merged.User
}

// Options settle what a file leaves open.
type Options struct {
	Dates    string         // "dmy" or "mdy"; "" to go by the file's own unmistakable dates
	Encoding string         // of a file with no byte-order mark; "" for UTF-8
	Location *time.Location // of times with no zone; nil for local time

	Columns     []string // each HEADING=FIELD
	Skip        []string // headings of columns to leave out
	SkipUnknown bool     // leave out the columns that are not understood, unless a user's only secret is there
}

// Read reads CSV or JSON, whichever file is. With any bad line it returns no users, and an error that lists the lines.
func Read(file []byte, o Options) (entries []Entry, warnings []string, err error) {
	im, err := newImporter(o)
	if err != nil {
		return nil, nil, err
	}
	data, err := decode(file, o.Encoding)
	if err != nil {
		return nil, nil, err
	}
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		err = errors.New("the file is empty; it needs a header such as username,secret and a line for each user")
	case bytes.HasPrefix(data, []byte("```")):
		err = errors.New("line 1: the text was copied with its Markdown fence; remove the two lines that begin with ```")
	case looksLikeJSON.Match(data):
		err = im.readJSON(data)
	default:
		err = im.readCSV(data)
	}
	if err != nil {
		return nil, nil, err
	}
	if absent := im.headings.unused(); len(absent) > 0 && !im.gaveUp() {
		return nil, nil, fmt.Errorf("the file has no column %s; spell it as its header does", strings.Join(absent, " or "))
	}
	im.settleDates()
	im.findRepeats()
	if im.errors.count > 0 {
		return nil, nil, errors.New(strings.Join(im.errors.lines("errors"), "\n"))
	}
	return im.entries, im.warnings.lines("warnings"), nil
}

var errTooMany = fmt.Errorf("the file has more than %d rows; import it in parts", maxUsers)

// decode returns the file as UTF-8 with \n in its line ends.
func decode(file []byte, name string) (data []byte, err error) {
	if bytes.HasPrefix(file, []byte("PK\x03\x04")) || bytes.HasPrefix(file, []byte("\xd0\xcf\x11\xe0")) {
		return nil, errors.New("the file is a workbook; save the sheet as CSV UTF-8")
	}
	declared := encoding.Nop
	if name != "" {
		if declared, err = htmlindex.Get(name); err != nil {
			return nil, fmt.Errorf("unknown encoding %q: use a name such as windows-1251", name)
		}
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(declared.NewDecoder()), file); err != nil {
		return nil, fmt.Errorf("decode the file: %w", err)
	}
	if !bytes.Contains(data, []byte("\n")) {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d: not UTF-8 text, or it has a zero byte; save the file as UTF-8, or name its encoding, as in --encoding windows-1251", number)
		}
	}
	return data, nil
}

// importer gathers the entries of one file.
type importer struct {
	location    *time.Location
	order       string
	dates       dateEvidence
	headings    *headings
	skipUnknown bool
	reported    map[string]bool // titles of the columns that have had their error

	entries          []Entry
	errors, warnings remarks
}

func newImporter(o Options) (*importer, error) {
	if o.Dates != "" && o.Dates != dayFirst && o.Dates != monthFirst {
		return nil, fmt.Errorf("unknown order of dates %q: use --dates dmy or --dates mdy", o.Dates)
	}
	headings, err := newHeadings(o)
	return &importer{
		location: cmp.Or(o.Location, time.Local), order: o.Dates,
		headings: headings, skipUnknown: o.SkipUnknown, reported: map[string]bool{},
	}, err
}

// gaveUp reports whether the file is so wrong that reading on would only cost time.
func (im *importer) gaveUp() bool { return im.errors.count >= maxErrors }

// cell is a value under its heading.
type cell struct {
	heading
	text     string
	verbatim bool // no spreadsheet has taken it for a number, and a point is never a thousands mark
	fromAPI  bool // in a saved answer of the API
	line     int
}

// add makes an entry of one row.
func (im *importer) add(line int, cells []cell) {
	e, faults := Entry{Line: line}, im.errors.count
	drawsSecret := true // without having asked to
	for _, c := range cells {
		if c.column == nil {
			continue
		}
		if !c.field.Has(freeText) {
			c.text = strings.TrimSpace(c.text)
		}
		if c.text == "" && c.field.Has(Secret|Enabled|Used) {
			continue
		}
		if c.field == Secret {
			drawsSecret = false
		} else {
			e.Given |= c.field
		}
		if c.field == Secret && strings.EqualFold(c.text, "auto") {
			continue
		}
		if err := c.read(im, &e, c); err != nil {
			im.errors.add(c.line, "%s: %v", c.name, err)
		}
	}
	for _, c := range cells {
		im.checkNothingIsLost(c, drawsSecret)
	}
	if err := e.User.Validate(); err != nil {
		im.errors.add(line, "%v", err)
	}
	if im.errors.count > faults {
		im.dates.forget(len(im.entries))
		return
	}
	im.entries = append(im.entries, e)
}

// checkNothingIsLost refuses a value under a heading that is not understood, and a secret that would be replaced
// by a random one because it stands in another column. Each column is reported once.
func (im *importer) checkNothingIsLost(c cell, drawsSecret bool) {
	understood := c.column != nil
	if c.skipped || c.mapped || understood && (!drawsSecret || c.field == AdTag) || im.reported[c.title] {
		return
	}
	text := strings.TrimSpace(c.text)
	passedOver := im.skipUnknown || c.fromAPI && answerKeys[c.title]
	switch {
	case drawsSecret && holdsSecret(text):
		im.errors.add(c.line, `the column %s holds a secret or a link, and the user would get a new one; `+
			`read it with --column %[1]s=secret, leave it out with --skip-column %[1]s, or write "auto" as the secret`, quote(c.title))
	case !understood && text != "" && !passedOver:
		im.errors.add(c.line, "the column %s is not understood; read it with --column %[1]s=FIELD (see mmgate user import --help), "+
			"or leave it out with --skip-column %[1]s", quote(c.title))
	default:
		return
	}
	im.reported[c.title] = true
}

func (im *importer) findRepeats() {
	names, secrets := map[string]Entry{}, map[mtproto.Secret]int{}
	im.entries = slices.DeleteFunc(im.entries, func(e Entry) bool {
		first, repeated := names[e.User.Name]
		switch line := secrets[e.User.Secret]; {
		case repeated && first.User == e.User && first.Used == e.Used:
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
	if r.count >= maxErrors {
		return append(r.kept, "and many more "+noun)
	}
	if r.count > maxRemarks {
		return append(r.kept, fmt.Sprintf("and %d more %s", r.count-maxRemarks, noun))
	}
	return r.kept
}
