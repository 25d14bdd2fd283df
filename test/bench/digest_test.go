package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

// The manual gets a digest of each table, and details.md the whole.

// markdownTable leaves out the columns that are empty in every row.
func markdownTable(head []string, rows [][]string) string {
	rule := append([]string{"---"}, slices.Repeat([]string{"--:"}, len(head)-1)...)
	var text strings.Builder
	for _, cells := range append([][]string{head, rule}, rows...) {
		for i, cell := range cells {
			if slices.ContainsFunc(rows, func(row []string) bool { return row[i] != "" }) {
				text.WriteString("| " + cell + " ")
			}
		}
		text.WriteString("|\n")
	}
	return text.String()
}

// digest has the rows with a ratio or a target, the best peer alone, and no spread.
func (t *table) digest() string {
	head := []string{t.title, "Best peer"}
	for _, c := range t.columns {
		if c.role == ours {
			head = append(head, c.name)
		}
	}
	var rows [][]string
	var delays []string
	for i, r := range t.results {
		if strings.HasPrefix(r.label, subRow) || r.goal.of == "" && !r.goal.limited || strings.HasSuffix(r.label, "descriptors") {
			continue
		}
		machine := ""
		if sub := t.subRowOf(i, wholeMachine); sub != nil {
			machine = sub.times()
		}
		rows = append(rows, append(r.figures(), r.times(), r.target(), machine))
		if half, most := t.subRowOf(i, medianDelay), t.subRowOf(i, p99Delay); half != nil && most != nil {
			load, _, _ := strings.Cut(strings.ToLower(r.label), ",")
			delays = append(delays, fmt.Sprintf("%s %.2g and %.2g ms", load, last(half.medians()), last(most.medians())))
		}
	}
	text := "\n" + markdownTable(append(head, "Ratio", "Target", "Whole machine"), rows)
	if len(delays) > 0 {
		text += "\nAdded delay, median and p99: " + strings.Join(delays, "; ") + ".\n"
	}
	for _, note := range t.notes {
		text += "\n" + note + "\n"
	}
	return text
}

// subRowOf returns the row with this label that belongs to row i, or nil.
func (t *table) subRowOf(i int, label string) *result {
	for _, r := range t.results[i+1:] {
		if r.label == label {
			return r
		}
		if !strings.HasPrefix(r.label, subRow) {
			break
		}
	}
	return nil
}

// figures gives the label, the best peer's figure and ours.
func (r *result) figures() []string {
	cells, best := []string{r.label, ""}, math.NaN()
	for i, v := range r.medians() {
		switch c := r.columns[i]; {
		case c.role == ours && math.IsNaN(v):
			cells = append(cells, "–")
		case c.role == ours:
			cells = append(cells, number(v))
		case c.role == peer && !math.IsNaN(v) && (math.IsNaN(best) || (v > best) == r.goal.minimum):
			cells[1], best = c.name+" "+number(v), v
		}
	}
	return cells
}

// times is the ratio. It names what it is a multiple of, unless that is a peer.
func (r *result) times() string {
	if r.goal.of == "" || math.IsNaN(r.reached()) {
		return ""
	}
	text := fmt.Sprintf("%.2g×", r.reached())
	if r.reached() >= 0.1 {
		text = fmt.Sprintf("%.2f×", r.reached())
	}
	if slices.ContainsFunc(r.columns, isPeer) || strings.HasPrefix(r.label, subRow) {
		return text
	}
	return text + " " + r.goal.of
}

// digestCalls lists the slowest calls, and a bound for the others. millis has each call's time in each column.
func digestCalls(head, calls []string, millis [][]float64) string {
	const shown = 4
	order := make([]int, len(calls))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(slices.Max(millis[b]), slices.Max(millis[a])) })
	var rows [][]string
	for _, i := range order[:min(shown, len(order))] {
		row := []string{"`" + calls[i] + "`"}
		for _, ms := range millis[i] {
			row = append(row, number(ms))
		}
		rows = append(rows, row)
	}
	text := "\n" + markdownTable(head, rows)
	if rest := order[len(rows):]; len(rest) > 0 {
		worst := make([]string, len(head)-1)
		for column := range worst {
			slowest := slices.MaxFunc(rest, func(a, b int) int { return cmp.Compare(millis[a][column], millis[b][column]) })
			worst[column] = number(millis[slowest][column])
		}
		text += fmt.Sprintf("| The slowest of %s | %s |\n", count(len(rest), "other"), strings.Join(worst, " | "))
	}
	return text
}

func TestDigests(t *testing.T) {
	paced := &table{title: "TCP", columns: []contender{{name: noProxy, role: floor}, {name: "a", role: peer}, {name: "b", role: peer}, {name: "mmgate"}}}
	rows := append(cpuRows("Media", "ms", bestPeer().atMost(0.5)), row{medianDelay, itself()}, row{p99Delay, itself()}, row{"Rate", itself().atLeast(9)})
	figures := [][]float64{{1, 40, 20, 5}, {1, 50, 100, 40}, {0, 0, 0, 2.54}, {0, 0, 0, 6}, {99, 3, 2, 10}}
	for i, r := range paced.addRows(rows) {
		for column, v := range figures[i] {
			r.add(column, v)
		}
	}
	got := paced.digest() + digestCalls([]string{"ms", "few", "many"}, strings.Fields("a b c d e f"), [][]float64{{1, 9}, {3, 4}, {1, 8}, {1, 7}, {1, 5}, {6, 1}})
	want := `
| TCP | Best peer | mmgate | Ratio | Target | Whole machine |
| --- | --: | --: | --: | --: | --: |
| Media, CPU ms | b 20 | 5 | 0.25× | ≤0.5× | 0.80× |
| Rate | a 3 | 10 |  | ≥9 |  |

Added delay, median and p99: media 2.5 and 6 ms.

| ms | few | many |
| --- | --: | --: |
| 'a' | 1 | 9 |
| 'c' | 1 | 8 |
| 'd' | 1 | 7 |
| 'f' | 6 | 1 |
| The slowest of 2 others | 3 | 5 |
`
	if got != strings.ReplaceAll(want, "'", "`") {
		t.Errorf("got %s\nwant %s", got, want)
	}
}
