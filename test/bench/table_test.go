package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A row is one figure, and how to judge it.
type row struct {
	label string
	goal  goal
}

// A goal turns a row's medians into one number, which may have a limit.
type goal struct {
	of      string // what the number is a multiple of; empty if it is the figure itself
	reach   func(columns []contender, medians []float64) float64
	limit   float64
	limited bool
	minimum bool // the limit is from below
}

func (g goal) atMost(limit float64) goal {
	g.limit, g.limited = limit, true
	return g
}

func (g goal) atLeast(limit float64) goal {
	g.minimum = true
	return g.atMost(limit)
}

func last(medians []float64) float64 { return medians[len(medians)-1] }

func itself() goal {
	return goal{reach: func(_ []contender, medians []float64) float64 { return last(medians) }}
}

func isPeer(c contender) bool { return c.role == peer }

func bestPeer() goal { return ratioTo("best peer", isPeer) }

func against(name string) goal {
	return ratioTo(name, func(c contender) bool { return c.name == name })
}

// ratioTo divides the last column by the least of the chosen ones.
func ratioTo(name string, chosen func(contender) bool) goal {
	return goal{of: name, reach: func(columns []contender, medians []float64) float64 {
		least := math.NaN()
		for i, c := range columns {
			if chosen(c) && (math.IsNaN(least) || medians[i] < least) {
				least = medians[i]
			}
		}
		return last(medians) / least
	}}
}

type table struct {
	title   string
	columns []contender
	results []*result
	notes   []string
}

// A result is a row with the samples of each column.
type result struct {
	row
	columns []contender
	samples [][]float64
}

func (t *table) addRows(rows []row) []*result {
	for _, r := range rows {
		t.results = append(t.results, &result{row: r, columns: t.columns, samples: make([][]float64, len(t.columns))})
	}
	return t.results[len(t.results)-len(rows):]
}

func (r *result) add(column int, sample float64) {
	if !math.IsNaN(sample) {
		r.samples[column] = append(r.samples[column], sample)
	}
}

func median(samples []float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func (r *result) medians() (all []float64) {
	for _, samples := range r.samples {
		all = append(all, median(samples))
	}
	return all
}

func (r *result) reached() float64 {
	// A limit of zero allows no exception, in any round.
	if ours := r.samples[len(r.samples)-1]; r.goal.limited && r.goal.limit == 0 && len(ours) > 0 {
		return slices.Max(ours)
	}
	return r.goal.reach(r.columns, r.medians())
}

// offTarget reports whether the row has a target, a figure to judge, and one on the wrong side.
func (r *result) offTarget() bool {
	if r.goal.minimum {
		return r.reached() < r.goal.limit
	}
	return r.goal.limited && r.reached() > r.goal.limit
}

func (r *result) cells() []string {
	cells := []string{r.label}
	for _, samples := range r.samples {
		cells = append(cells, cell(samples))
	}
	ratio := ""
	if r.goal.of != "" && !math.IsNaN(r.reached()) {
		ratio = number(r.reached()) + "× " + r.goal.of
	}
	return append(cells, ratio, r.target())
}

func (r *result) target() string {
	if !r.goal.limited {
		return ""
	}
	text := map[bool]string{false: "≤", true: "≥"}[r.goal.minimum] + strconv.FormatFloat(r.goal.limit, 'f', -1, 64)
	if r.goal.of != "" {
		text += "×"
	}
	return text
}

func cell(samples []float64) string {
	if len(samples) == 0 {
		return "–"
	}
	middle := median(samples)
	if spread := 50 * (slices.Max(samples) - slices.Min(samples)) / math.Abs(middle); spread >= 0.5 && middle != 0 {
		return fmt.Sprintf("%s ±%.0f%%", number(middle), spread)
	}
	return number(middle)
}

// number keeps three digits, or all those before the point.
func number(v float64) string {
	if math.Abs(v) < 999.5 {
		return strconv.FormatFloat(v, 'g', 3, 64)
	}
	text := strconv.FormatFloat(v, 'f', 0, 64)
	for at := len(text) - 3; at > strings.IndexByte(text, '-')+1; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func (t *table) markdown() string {
	var text strings.Builder
	line := func(cells ...string) { fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | ")) }
	fmt.Fprintf(&text, "\n### %s\n\n", t.title)
	head := []string{""}
	for _, c := range t.columns {
		head = append(head, c.name)
	}
	line(append(head, "Ratio", "Target")...)
	line(slices.Concat([]string{"---"}, slices.Repeat([]string{"--:"}, len(t.columns)), []string{"---", "---"})...)
	for _, r := range t.results {
		line(r.cells()...)
	}
	for _, note := range t.notes {
		fmt.Fprintf(&text, "\n%s\n", note)
	}
	return text.String()
}

// summary lists the rows that are off their targets.
func summary(tables []*table) string {
	judged, off := 0, []string{}
	for _, t := range tables {
		for _, r := range t.results {
			if r.goal.limited && !math.IsNaN(r.reached()) {
				judged++
			}
			if r.offTarget() {
				off = append(off, fmt.Sprintf("  %s: %s: %s, for a target of %g\n", t.title, r.label, number(r.reached()), r.goal.limit))
			}
		}
	}
	return fmt.Sprintf("\nOff target: %d of %d\n%s", len(off), judged, strings.Join(off, ""))
}

// count gives "1 user" or "2,500 users".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(float64(n)) + " " + noun + "s"
}

func TestCellsAndTargets(t *testing.T) {
	columns := []contender{{name: noProxy, role: floor}, {name: "a", role: peer}, {name: "b", role: peer}, {name: "mmgate"}}
	for want, r := range map[string]result{
		"|1|–|2,000 ±25%|1,000|0.5× best peer|≤0.5×|false": {
			row: row{goal: bestPeer().atMost(0.5)}, samples: [][]float64{{1}, nil, {2500, 1500, 2000}, {1000}}},
		"|–|10|30|15 ±33%|1.5× best peer|≤1×|true": {
			row: row{goal: bestPeer().atMost(1)}, samples: [][]float64{nil, {10}, {30}, {10, 20}}},
		"|1|–|–|3||≤1×|false": {
			row: row{goal: bestPeer().atMost(1)}, samples: [][]float64{{1}, nil, nil, {3}}},
		"|–|–|–|0||≤0|true": {
			row: row{goal: itself().atMost(0)}, samples: [][]float64{nil, nil, nil, {0, 0, 5}}},
		"|–|–|–|11||≥12|true": {
			row: row{goal: itself().atLeast(12)}, samples: [][]float64{nil, nil, nil, {11}}},
		"|8|1|1|6|0.75× no proxy||false": {
			row: row{goal: against(noProxy)}, samples: [][]float64{{8}, {1}, {1}, {6}}},
	} {
		r.columns = columns
		if got := fmt.Sprint(strings.Join(r.cells(), "|"), "|", r.offTarget()); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
