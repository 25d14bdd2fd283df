package heatmap

import (
	"fmt"
	"strings"

	"mmgate/gateway/describe/units"
)

// Heats is how many colours a heat map has.
const Heats = 8

// Column is one figure of a Row.
type Column struct {
	Title   string
	Meaning string
	Width   int // in a terminal's cells

	full  float64
	value func(Row) float64
	text  func(float64) string
}

// Columns are those of every heat map, apart from the cores.
var Columns = []Column{
	{"CONNS", "Open connections", 6, 10, func(r Row) float64 { return float64(r.Conns) }, Count},
	{"USERS", "Users online", 6, 10, func(r Row) float64 { return float64(r.Online) }, Count},
	{"DOWN", "Bytes a second to clients", 6, 1e5, func(r Row) float64 { return r.Down }, compact},
	{"UP", "Bytes a second from clients", 6, 1e5, func(r Row) float64 { return r.Up }, compact},
	{"Mbit/s", "Both ways together", 7, 1, func(r Row) float64 { return r.Mbit }, units.Figure},
	{"CPU", "Percent of the host", 4, 100, func(r Row) float64 { return r.CPU }, Count},
	{"Mb/1%", "Mbit/s for each 1% of CPU", 6, 1, func(r Row) float64 { return r.PerCPU }, units.Figure},
}

// Cell is one figure, with a heat from 0 to Heats-1.
type Cell struct {
	Text string
	Heat int
}

// Cells returns the column's cell for each row. Its heat is its value's share of the column's
// full value, or of the highest among the rows if that is more.
func (c Column) Cells(rows []Row) []Cell {
	for _, row := range rows {
		c.full = max(c.full, c.value(row))
	}
	cells := make([]Cell, len(rows))
	for i, row := range rows {
		cells[i] = Cell{c.text(c.value(row)), Heat(c.value(row) / c.full)}
	}
	return cells
}

// Heat returns the heat of a share from 0 to 1.
func Heat(share float64) int { return min(max(int(share*Heats), 0), Heats-1) }

// Count writes a whole number in five cells.
func Count(n float64) string {
	if n < 99999.5 {
		return fmt.Sprintf("%.0f", n)
	}
	return compact(n)
}

// compact writes a number in five cells, as in "12.5M".
func compact(n float64) string {
	return strings.NewReplacer(" ", "", "B", "").Replace(units.Size(int64(n)))
}
