package top

import (
	"fmt"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"mmgate/gateway/describe/heatmap"
)

func TestScreenFitsAnyTerminal(t *testing.T) {
	for _, cores := range []int{0, 1, 2, 7, 192} {
		row := heatmap.Row{Conns: 1_234_567, Online: 99_999, Down: 1.2e10, Up: 999_999, Mbit: 96_008, CPU: 100, PerCPU: 960, Cores: make([]float64, cores)}
		for i := range 30 {
			row.Places = append(row.Places, heatmap.Share{Name: fmt.Sprint("127.0.0.1:", 8000+i), Conns: 250, Mbit: 1000})
			row.Busiest = append(row.Busiest, heatmap.Share{Name: strings.Repeat("名\n\x1b[2J", 40)})
		}
		row.Places[29].State = "down"
		for _, size := range [][2]int{{0, 0}, {20, 3}, {60, 10}, {80, 24}, {200, 50}} {
			s := screen{watch: new(Watch), width: size[0], height: size[1], rows: []heatmap.Row{row, row}}
			drawn := s.draw()
			lines := strings.Split(ansi.Strip(drawn), "\n")
			if len(lines) != max(s.height, 3) || strings.Contains(drawn, "\x1b[2J") {
				t.Fatalf("%d cores at %v:\n%q", cores, size, drawn)
			}
			for _, line := range lines {
				if ansi.StringWidth(line) > s.width {
					t.Fatalf("%d cores at %v: %q is too wide", cores, size, line)
				}
			}
			if s.width >= 80 && (!strings.Contains(lines[2], " 1.23M 99999 12.0G 1.00M  96008 100   960") || !strings.HasSuffix(lines[2], "250  down")) {
				t.Errorf("%d cores at %v: want all figures, and the dead worker first:\n%s", cores, size, lines[2])
			}
		}
	}
}
