package top

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/gateway/describe/heatmap"
	"mmgate/gateway/describe/units"
)

// Widths, in cells.
const (
	timeWidth  = len(time.TimeOnly)
	coreWidth  = 4 // of a core that is shown as a number
	leastCores = len(" CORES")
	leastSide  = 25
	mostSide   = 44
)

var (
	bold   = lipgloss.NewStyle().Bold(true)
	faint  = lipgloss.NewStyle().Faint(true)
	alarm  = lipgloss.NewStyle().Bold(true).Foreground(lipgloss.Red)
	levels = []rune("▁▂▃▄▅▆▇█")

	// heats run from cold to hot. Each is lighter than the last, so colour-blind readers can tell them apart.
	heats = func() (styles []lipgloss.Style) {
		for _, pair := range [][2]lipgloss.ANSIColor{{17, 252}, {54, 255}, {90, 255}, {125, 255}, {161, 255}, {202, 16}, {214, 16}, {220, 16}} {
			styles = append(styles, lipgloss.NewStyle().Background(pair[0]).Foreground(pair[1]))
		}
		return styles
	}()
)

func heat(share float64, text string) string { return heats[heatmap.Heat(share)].Render(text) }

// fit cuts or pads text to a width.
func fit(text string, width int) string {
	text = ansi.Truncate(text, max(width, 0), "…")
	return text + strings.Repeat(" ", max(width-ansi.StringWidth(text), 0))
}

func (s screen) draw() string {
	rows := s.rows
	if s.frozen != nil {
		rows = s.frozen
	}
	var latest heatmap.Row
	if len(rows) > 0 {
		latest = rows[0]
	}
	height := max(s.height-2, 1) // less the title and the legend
	mapWidth, coresWidth, sideWidth := layout(s.width, len(latest.Cores))
	left := s.heatMap(rows[:min(len(rows), height-1)], coresWidth)
	right := s.side(latest, sideWidth, height)

	lines := []string{s.title()}
	for i := range height {
		lines = append(lines, fit(lineAt(left, i), mapWidth+coresWidth)+lineAt(right, i))
	}
	lines = append(lines, faint.Render("q quit  p pause   DOWN, UP: bytes/s   CPU: % of host   Mb/1%: Mbit/s per 1% CPU"))
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, s.width, "")
	}
	return strings.Join(lines, "\n")
}

func lineAt(lines []string, i int) string {
	if i < len(lines) {
		return lines[i]
	}
	return ""
}

// layout gives the cores numbers if there is room beside the lists, and bars if not. A narrow screen has no lists.
func layout(width, cores int) (mapWidth, coresWidth, sideWidth int) {
	mapWidth = timeWidth
	for _, c := range heatmap.Columns {
		mapWidth += c.Width
	}
	room := width - mapWidth
	if room >= leastCores+leastSide {
		sideWidth = leastSide
	}
	if coresWidth = cores * coreWidth; coresWidth > room-sideWidth {
		coresWidth = min(cores+1, room-sideWidth)
	}
	coresWidth = max(coresWidth, leastCores)
	if sideWidth > 0 {
		sideWidth = min(room-coresWidth, mostSide)
	}
	return mapWidth, coresWidth, sideWidth
}

func (s screen) title() string {
	title := "mmgate top"
	if s.watch.opts.Fleet {
		title += " --fleet"
	}
	title = bold.Render(title) + "  "
	switch {
	case s.fault != nil:
		return title + alarm.Render(display.Safe(s.fault.Error()))
	case s.frozen != nil:
		return title + alarm.Render("paused")
	}
	return title + faint.Render(fmt.Sprint("a row every ", s.watch.opts.Interval, ", the newest first"))
}

func (s screen) heatMap(rows []heatmap.Row, coresWidth int) []string {
	header := fit("TIME", timeWidth)
	lines := make([]string, len(rows))
	for i, row := range rows {
		lines[i] = row.Time.Format(time.TimeOnly)
	}
	for _, c := range heatmap.Columns {
		header += fmt.Sprintf("%*s", c.Width, c.Title)
		for i, cell := range c.Cells(rows) {
			lines[i] += heats[cell.Heat].Render(fmt.Sprintf("%*s", c.Width, cell.Text))
		}
	}
	for i, row := range rows {
		lines[i] += drawCores(row.Cores, coresWidth)
	}
	return slices.Concat([]string{bold.Render(header + " " + s.watch.coresTitle())}, lines)
}

// drawCores falls back from numbers to a bar for each core, and then to one for the busiest of several.
func drawCores(cores []float64, width int) (text string) {
	if len(cores)*coreWidth <= width {
		for _, core := range cores {
			text += heat(core/100, fmt.Sprintf("%*.0f", coreWidth, core))
		}
		return text
	}
	for group := range slices.Chunk(cores, int(math.Ceil(float64(len(cores))/float64(width-1)))) {
		share := slices.Max(group) / 100
		text += heat(share, string(levels[heatmap.Heat(share)]))
	}
	return " " + text
}

// side lists the workers, in at most half the height, and then the users.
func (s screen) side(latest heatmap.Row, width, height int) []string {
	if width == 0 {
		return nil
	}
	title, places := "WORKER", latest.Places
	if s.watch.opts.Fleet {
		title = "EDGE"
	}
	var lines []string
	if most := max(height/2-1, 1); len(places) > most {
		places = slices.Clone(places) // those with a fault must not be the ones left out
		slices.SortStableFunc(places, func(a, b heatmap.Share) int { return strings.Compare(b.State, a.State) })
		lines = append(drawShares(title, places[:most-1], width), faint.Render(fmt.Sprintf(" and %d more", len(places)-most+1)), "")
	} else if len(places) > 0 {
		lines = append(drawShares(title, places, width), "")
	}
	return append(lines, drawShares("USER", latest.Busiest, width)...)
}

// shortStates fit in the place of a rate.
var shortStates = map[string]string{"draining": "drain", "drained": "off", "unresolved": "noDNS"}

func drawShares(title string, shares []heatmap.Share, width int) []string {
	const rateWidth, roomy = 6, 30
	connsWidth, connsTitle := 4, "N"
	if width >= roomy {
		connsWidth, connsTitle = 6, "CONNS"
	}
	for _, share := range shares {
		connsWidth = max(connsWidth, len(heatmap.Count(float64(share.Conns)))+1)
	}
	line := func(name, conns, rate string) string {
		return fmt.Sprintf(" %s%*s%*s", fit(display.Safe(name), width-1-connsWidth-rateWidth), connsWidth, conns, rateWidth, rate)
	}
	lines := []string{bold.Render(line(title, connsTitle, "Mb/s"))}
	for _, share := range shares {
		conns := heatmap.Count(float64(share.Conns))
		if share.State == "" {
			lines = append(lines, line(share.Name, conns, units.Figure(share.Mbit)))
		} else {
			lines = append(lines, alarm.Render(line(share.Name, conns, cmp.Or(shortStates[share.State], share.State))))
		}
	}
	return lines
}
