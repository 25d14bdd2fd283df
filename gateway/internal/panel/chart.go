package panel

import (
	"fmt"
	"math"
	"slices"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe"
	"mmgate/gateway/describe/units"
)

const maxBars = 92

// chart is stacked bars. Each is 1 wide, and the chart is 100 high. Its labels are HTML, so that they keep their size at any width.
type chart struct {
	Summary string
	Y, X    []string // from the top; from the left
	Bars    []bar
	Empty   bool
}

type bar struct {
	Label    string
	down, up float64

	Title           string
	Down, Up, Total float64 // heights
}

// newChart scales the bars, whose values text writes.
func newChart(bars []bar, text func(float64) string) *chart {
	var highest float64
	for _, b := range bars {
		highest = max(highest, b.down+b.up)
	}
	top := roundUp(max(highest, 1000))
	for i := range bars {
		b := &bars[i]
		b.Title = fmt.Sprintf("%s: %s down, %s up", b.Label, text(b.down), text(b.up))
		b.Down, b.Up, b.Total = 100*b.down/top, 100*b.up/top, 100*(b.down+b.up)/top
	}
	first, last := bars[0].Label, bars[len(bars)-1].Label
	return &chart{
		Summary: fmt.Sprintf("Traffic from %s to %s; the highest is %s", first, last, text(highest)),
		Y:       []string{text(top), text(top / 2), "0"}, X: slices.Compact([]string{first, bars[len(bars)/2].Label, last}),
		Bars: bars, Empty: highest == 0,
	}
}

// roundUp returns the next number whose half is round too.
func roundUp(n float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(n)))
	for _, step := range []float64{1, 1.2, 1.6, 2, 3, 4, 5, 6, 8} {
		if n <= step*unit {
			return step * unit
		}
	}
	return 10 * unit
}

// daysChart has a bar for each day of the period, or for each few of a long one. A report that is not ready has none.
func daysChart(usage *describe.Usage) *chart {
	if usage == nil {
		return nil
	}
	if len(usage.Days) == 0 {
		return &chart{Empty: true}
	}
	day := func(text string) int64 {
		t, _ := time.Parse(time.DateOnly, text) // the API's own form
		return t.Unix() / int64(api.Day.Seconds())
	}
	first, last := day(usage.Days[0].Day), day(usage.Days[len(usage.Days)-1].Day)
	if usage.From != "" {
		first, last = min(first, day(usage.From)), max(last, day(usage.To))
	}
	step, layout := (last-first)/maxBars+1, "Jan 2"
	if last-first >= 365 {
		layout = "Jan 2, 2006"
	}
	bars := make([]bar, (last-first)/step+1)
	for i := range bars {
		start := time.Unix(0, 0).UTC().AddDate(0, 0, int(first+int64(i)*step))
		bars[i].Label = start.Format(layout)
		if step > 1 {
			bars[i].Label += fmt.Sprintf(" +%dd", step-1)
		}
	}
	for _, u := range usage.Days {
		b := &bars[(day(u.Day)-first)/step]
		b.down, b.up = b.down+float64(u.Down), b.up+float64(u.Up)
	}
	return newChart(bars, func(bytes float64) string { return units.Size(int64(bytes)) })
}

// minutesChart shows mean rates, for an hour at least.
func minutesChart(minutes []minute) *chart {
	const count = 60
	if len(minutes) == 0 {
		return &chart{Empty: true}
	}
	step := (len(minutes)-1)/count + 1
	bars, end := make([]bar, count), minutes[len(minutes)-1].end
	for i := range bars {
		ago := (count - 1 - i) * step
		b := &bars[i]
		b.Label = end.Add(-time.Duration(ago) * time.Minute).Format("15:04")
		covered := minutes[max(len(minutes)-ago-step, 0):max(len(minutes)-ago, 0)]
		for _, m := range covered {
			b.down, b.up = b.down+8*m.down/float64(len(covered)), b.up+8*m.up/float64(len(covered))
		}
	}
	c := newChart(bars, units.Rate)
	for i := range count - (len(minutes)+step-1)/step {
		c.Bars[i].Title = c.Bars[i].Label + ": not recorded"
	}
	return c
}
