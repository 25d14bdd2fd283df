package display

import (
	"io"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// Figures prints a column of names, made Safe, and to its right columns that are aligned as numbers are.
func Figures(w io.Writer, header []string, rows [][]string) error {
	rows = append([][]string{header}, rows...)
	widths := make([]int, len(header))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], ansi.StringWidth(Safe(cell)))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		for i, cell := range row {
			cell = Safe(cell)
			if padding := strings.Repeat(" ", widths[i]-ansi.StringWidth(cell)); i == 0 {
				text.WriteString(cell + padding)
			} else {
				text.WriteString("  " + padding + cell)
			}
		}
		text.WriteString("\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}
