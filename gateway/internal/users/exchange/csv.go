package exchange

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"mmgate/gateway/internal/mtproto"
)

const (
	maxTitleRows = 50 // above the header
	maxLineLen   = 64 << 10
)

// layout is where a file's header is, and what it says.
type layout struct {
	comma    rune
	line     int // 0 for a bare list of names and secrets
	titles   []string
	headings []heading // with no column under an unknown title
	fields   Fields
}

func newCSVReader(data []byte, comma rune) *csv.Reader {
	r := csv.NewReader(bytes.NewReader(data))
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = comma, -1, comma != '\t'
	return r
}

func newLayout(comma rune, line int, titles []string) layout {
	l := layout{comma: comma, line: line, titles: titles, headings: make([]heading, len(titles))}
	for i, title := range titles {
		if h, ok := findHeading(title); ok {
			l.headings[i], l.fields = h, l.fields|h.field
		}
	}
	return l
}

// findLayout takes the separator and the row that give the most known headings.
func findLayout(data []byte) (best layout, found bool) {
	var bare layout
	for _, comma := range ",;\t|" {
		r := newCSVReader(data, comma)
		for i := range maxTitleRows + 1 {
			row, err := r.Read()
			if err != nil {
				continue
			}
			line, _ := r.FieldPos(0)
			l := newLayout(comma, line, row)
			if l.fields.Has(Name) && bits.OnesCount(uint(l.fields)) > bits.OnesCount(uint(best.fields)) {
				best = l
			}
			if i == 0 && len(row) == 2 {
				if _, _, _, err := mtproto.ParseLinkSecret(strings.TrimSpace(row[1])); err == nil {
					bare = newLayout(comma, 0, []string{"username", "secret"})
				}
			}
		}
	}
	if bare.fields != 0 {
		return bare, true
	}
	return best, best.fields != 0
}

func (im *importer) readCSV(data []byte) error {
	for line := range bytes.Lines(data) {
		if len(line) > maxLineLen {
			return fmt.Errorf("a line is longer than %d KiB; the file must have a line for each user", maxLineLen>>10)
		}
	}
	l, found := findLayout(data)
	if !found {
		return errors.New("no header was found; begin the file with a line such as username,secret,quota,expires")
	}
	im.checkHeader(l)
	var nameOnly []int
	for r := newCSVReader(data, l.comma); ; {
		row, err := r.Read()
		if bad := (*csv.ParseError)(nil); errors.As(err, &bad) {
			if bad.StartLine > l.line {
				im.errors.add(bad.StartLine, `a quote is out of place or never closed; write a " inside a value as "", with quotes around the value`)
			}
			continue
		} else if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if line, _ := r.FieldPos(0); line > l.line && im.addRow(l, line, row) {
			nameOnly = append(nameOnly, line)
		}
	}
	if slices.ContainsFunc(im.entries, Entry.HasSecret) {
		for _, line := range nameOnly {
			im.errors.add(line, `only a name, where other rows have secrets; remove the row if it is a note, or write "auto" as its secret`)
		}
	}
	return nil
}

func (im *importer) checkHeader(l layout) {
	titleOf := map[Fields]string{}
	for i, h := range l.headings {
		if h.column == nil {
			im.unknownHeading(l.line, l.titles[i])
		} else if first, ok := titleOf[h.field]; ok {
			im.errors.add(l.line, "the columns %s and %s both give %s; remove or rename one", quote(first), quote(l.titles[i]), h.name)
		} else {
			titleOf[h.field] = l.titles[i]
		}
	}
}

var totalRow = regexp.MustCompile(`(?i)\A(?:(?:grand |sub)?totals?|sum|итого|всего):?\z`)

// addRow reports whether the row has a name and nothing else.
func (im *importer) addRow(l layout, line int, row []string) (nameOnly bool) {
	filled := slices.DeleteFunc(slices.Clone(row), func(s string) bool { return strings.TrimSpace(s) == "" })
	switch {
	case len(filled) == 0 || slices.Equal(row, l.titles):
		return false
	case strings.HasPrefix(row[0], "#") && len(filled) == 1:
		return false
	case strings.TrimSpace(strings.Join(row[min(len(row), len(l.titles)):], "")) != "":
		im.errors.add(line, "%d values under %d headings; put quotes around a value that holds %q", len(row), len(l.titles), l.comma)
		return false
	}
	var cells []cell
	var hasSecret, short bool
	for i, h := range l.headings {
		switch {
		case h.column == nil:
		case i >= len(row):
			short = true
		case h.field == Name:
			cells = append(cells, cell{heading: h, text: cellText(row[i]), line: line})
		default:
			cells = append(cells, cell{heading: h, text: row[i], line: line})
			hasSecret = hasSecret || h.field == Secret && strings.TrimSpace(row[i]) != ""
		}
	}
	if !hasSecret && totalRow.MatchString(strings.TrimSpace(filled[0])) {
		im.warnings.add(line, "%s is taken for a row of totals, and passed over", quote(filled[0]))
		return false
	}
	if short {
		im.warnings.add(line, "only %d of %d values; the rest stay as they are", len(row), len(l.titles))
	}
	im.add(line, cells)
	return len(filled) == 1 && !hasSecret
}
