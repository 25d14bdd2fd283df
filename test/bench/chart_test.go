package bench

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's measures, in pixels.
const (
	panelsAcross = 3
	panelWidth   = 330
	nameWidth    = 128
	barWidth     = 130
	lineHeight   = 18
	margin       = 16
)

// chart draws the rows that have a target against a peer, a small bar chart for
// each. Every bar starts at zero.
func chart(tables []*table) string {
	var body strings.Builder
	y := margin
	for _, t := range tables {
		var shown []*result
		for _, r := range t.results {
			if r.goal.limited && slices.ContainsFunc(r.columns, isPeer) && !strings.HasSuffix(r.label, "descriptors") {
				shown = append(shown, r)
			}
		}
		if len(shown) == 0 {
			continue
		}
		label(&body, margin, y+lineHeight, `font-size="15" font-weight="bold"`, t.title+" (shorter is better)")
		top := y + 3*lineHeight/2
		for i, r := range shown {
			if i > 0 && i%panelsAcross == 0 {
				top = y
			}
			y = max(y, panel(&body, margin+i%panelsAcross*panelWidth, top, r)+lineHeight/2)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>The cost of mmgate beside its peers</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, 2*margin+panelsAcross*panelWidth, y+margin, &body)
}

// panel draws one row, and returns where it ends.
func panel(out *strings.Builder, x, y int, r *result) int {
	y += lineHeight
	label(out, x, y, `font-weight="bold"`, r.label)
	medians, longest := r.medians(), math.SmallestNonzeroFloat64
	for _, v := range medians {
		if v > longest {
			longest = v
		}
	}
	for i, v := range medians {
		if math.IsNaN(v) {
			continue
		}
		y += lineHeight
		colour, width := "#afb8c1", max(1, int(barWidth*v/longest))
		if r.columns[i].role == ours {
			colour = "#0969da"
		}
		label(out, x+nameWidth-8, y, `text-anchor="end"`, r.columns[i].name)
		fmt.Fprintf(out, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"13\" fill=%q/>\n", x+nameWidth, y-11, width, colour)
		label(out, x+nameWidth+width+5, y, `fill="#59636e"`, number(v))
	}
	return y
}

func label(out *strings.Builder, x, y int, attributes, text string) {
	fmt.Fprintf(out, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(text))
}
