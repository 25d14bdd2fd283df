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
)

const (
	maxTitleRows = 50 // above the header
	maxColumns   = 1000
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

func newLayout(comma rune, line int, titles []string, lookup func(string) heading) layout {
	l := layout{comma: comma, line: line, titles: titles}
	for i, title := range titles {
		if title = strings.TrimSpace(title); title == "" {
			title = fmt.Sprint("column ", i+1)
		}
		h := lookup(title)
		l.headings = append(l.headings, h)
		if h.column != nil {
			l.fields |= h.field
		}
	}
	return l
}

// findLayout takes the separator and the row that give the most known headings.
func (im *importer) findLayout(data []byte) (best layout, found bool) {
	data = data[:min(len(data), 4*maxLineLen)] // or a quote that is never closed would take in the whole file
	for _, comma := range ",;\t|" {
		r := newCSVReader(data, comma)
		for i := range maxTitleRows + 1 {
			row, err := r.Read()
			if err != nil || len(row) > maxColumns {
				continue
			}
			if i == 0 && len(row) == 2 && holdsSecret(strings.TrimSpace(row[1])) {
				return newLayout(comma, 0, []string{"username", "secret"}, im.headings.lookup), true
			}
			line, _ := r.FieldPos(0)
			l := newLayout(comma, line, row, im.headings.lookup)
			if l.fields.Has(Name) && bits.OnesCount(uint(l.fields)) > bits.OnesCount(uint(best.fields)) {
				best = l
			}
		}
	}
	return best, best.fields != 0
}

// checkSize refuses a file that is too large for a list of users, before any of it is parsed.
func checkSize(data []byte) error {
	if bytes.Count(data, []byte("\n")) > maxUsers+maxTitleRows+1 {
		return errTooMany
	}
	for line := range bytes.Lines(data) {
		if len(line) > maxLineLen {
			return fmt.Errorf("a line is longer than %d KiB; the file must have a line for each user", maxLineLen>>10)
		}
	}
	return nil
}

func (im *importer) readCSV(data []byte) error {
	if err := checkSize(data); err != nil {
		return err
	}
	l, found := im.findLayout(data)
	if !found {
		return errors.New("no header with a column of names was found; begin the file with a line such as username,secret,quota,expires, " +
			"or name that column with --column HEADING=username")
	}
	im.checkHeader(l)
	var nameOnly []int
	for r := newCSVReader(data, l.comma); !im.gaveUp(); {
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
		switch line, _ := r.FieldPos(0); {
		case line < l.line:
			im.checkTitleRow(l, line, row)
		case line > l.line:
			if im.addRow(l, line, row) {
				nameOnly = append(nameOnly, line)
			}
		}
	}
	if slices.ContainsFunc(im.entries, Entry.HasSecret) {
		for _, line := range nameOnly {
			im.errors.add(line, `only a name, where other rows have secrets; remove the row if it is a note, or write "auto" as its secret`)
		}
	}
	return nil
}

// checkTitleRow refuses what looks like users above the header, as when sorting has moved it or two tables were pasted.
func (im *importer) checkTitleRow(l layout, line int, row []string) {
	filled := filledCells(row)
	above := newLayout(l.comma, line, row[:min(len(row), maxColumns)], im.headings.lookup)
	isHeader := above.fields.Has(Name) && above.fields != Name
	if isHeader || slices.ContainsFunc(row, holdsSecret) || len(filled) > 1 && len(filled) == len(l.titles) && !strings.HasPrefix(row[0], "#") {
		im.errors.add(line, "this row looks like part of a table, but the header is below it, on line %d; "+
			"keep one header at the top, or remove the row", l.line)
	}
}

func (im *importer) checkHeader(l layout) {
	titleOf := map[Fields]string{}
	for _, h := range l.headings {
		im.headings.use(h.title)
		if h.column == nil || h.field == Secret {
			continue
		}
		if first, ok := titleOf[h.field]; ok {
			im.errors.add(l.line, "the columns %s and %s both give %s; leave one out with --skip-column", quote(first), quote(h.title), h.name)
		}
		titleOf[h.field] = h.title
	}
}

func filledCells(row []string) []string {
	return slices.DeleteFunc(slices.Clone(row), func(s string) bool { return strings.TrimSpace(s) == "" })
}

var totalRow = regexp.MustCompile(`(?i)\A(?:(?:grand |sub)?totals?|sum|итого|всего):?\z`)

// commentedOut is a row that begins with #, unless that begins a number, as in #1042.
var commentedOut = regexp.MustCompile(`\A\s*#(?:\D|\z)`)

// addRow reports whether the row has a name and nothing else.
func (im *importer) addRow(l layout, line int, row []string) (nameOnly bool) {
	filled := filledCells(row)
	switch {
	case len(filled) == 0 || slices.Equal(row, l.titles):
		return false
	case strings.HasPrefix(row[0], "#") && len(filled) == 1:
		return false
	case commentedOut.MatchString(row[0]):
		im.errors.add(line, "the row begins with #; remove it if it is a comment, or put ' before a name that begins so")
		return false
	case strings.TrimSpace(strings.Join(row[min(len(row), len(l.titles)):], "")) != "":
		im.errors.add(line, "%d values under %d headings; put quotes around a value that holds %q", len(row), len(l.titles), l.comma)
		return false
	}
	cells := make([]cell, 0, len(l.headings))
	var hasSecret, short bool
	for i, h := range l.headings {
		switch {
		case i >= len(row):
			short = short || h.column != nil && h.field != Note
		case h.column != nil && h.field.Has(freeText):
			cells = append(cells, cell{heading: h, text: cellText(row[i]), verbatim: strings.HasPrefix(row[i], "'"), line: line})
		default:
			cells = append(cells, cell{heading: h, text: row[i], line: line})
			hasSecret = hasSecret || h.column != nil && h.field == Secret && strings.TrimSpace(row[i]) != ""
		}
	}
	switch {
	case !hasSecret && totalRow.MatchString(strings.TrimSpace(filled[0])):
		im.warnings.add(line, "%s is taken for a row of totals, and passed over", quote(filled[0]))
		return false
	case short:
		im.errors.add(line, "only %d of %d values; remove the row if it is a note, check that the file is whole, "+
			"or add %q for each empty value", len(row), len(l.titles), l.comma)
		return false
	}
	im.add(line, cells)
	return len(filled) == 1 && !hasSecret
}
