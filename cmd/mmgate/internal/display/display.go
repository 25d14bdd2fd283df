// Package display prints data for people and for scripts. Text that came from
// a user or a file goes through it, so that it cannot steer the terminal.
package display

import (
	"bufio"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

// Safe spells out what a terminal would act on rather than show: control
// characters, line ends, and marks that reorder text.
func Safe(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// JSON prints v, indented.
func JSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false) // links have & in them
	return encoder.Encode(v)
}

// Table prints aligned columns. Every cell is made Safe.
func Table(w io.Writer, header []string, rows [][]string) error {
	const gap = 2
	out := bufio.NewWriter(w) // tabwriter writes each cell and each gap by itself
	columns := tabwriter.NewWriter(out, 0, 0, gap, ' ', 0)
	for _, row := range append([][]string{header}, rows...) {
		if len(row) == 0 {
			continue
		}
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Safe(cell)
		}
		if _, err := io.WriteString(columns, strings.Join(cells, "\t")+"\n"); err != nil {
			return err
		}
	}
	if err := columns.Flush(); err != nil {
		return err
	}
	return out.Flush()
}
