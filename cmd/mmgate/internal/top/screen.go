package top

import (
	"context"
	"errors"
	"io"
	"slices"

	tea "charm.land/bubbletea/v2"

	"mmgate/gateway/describe/heatmap"
)

// keptRows is more than any terminal shows.
const keptRows = 500

// Screen draws the heat map on a terminal until the user quits.
func (w *Watch) Screen(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	next := func() tea.Msg {
		row, err := w.next(ctx)
		return tick{row, err, w.over()}
	}
	_, err := tea.NewProgram(screen{watch: w, next: next}, tea.WithOutput(out)).Run()
	if errors.Is(err, tea.ErrInterrupted) {
		return nil
	}
	return err
}

// tick is the end of an interval.
type tick struct {
	row  heatmap.Row
	err  error
	last bool
}

// screen is the Bubble Tea model.
type screen struct {
	watch *Watch // only its options are read here
	next  tea.Cmd

	width, height int
	rows          []heatmap.Row // the newest first
	frozen        []heatmap.Row // what is shown while paused
	fault         error
}

func (s screen) Init() tea.Cmd { return s.next }

func (s screen) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		s.width, s.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		return s.press(msg.String())
	case tick:
		if s.fault = msg.err; s.fault == nil {
			s.rows = slices.Concat([]heatmap.Row{msg.row}, s.rows[:min(len(s.rows), keptRows)])
		}
		if msg.last {
			return s, tea.Quit
		}
		return s, s.next
	}
	return s, nil
}

func (s screen) press(key string) (tea.Model, tea.Cmd) {
	switch key {
	case "q", "esc", "ctrl+c":
		return s, tea.Quit
	case "ctrl+z":
		return s, tea.Suspend
	case "space", "p":
		if s.frozen == nil {
			s.frozen = s.rows
		} else {
			s.frozen = nil
		}
	}
	return s, nil
}

func (s screen) View() tea.View {
	view := tea.NewView(s.draw())
	view.AltScreen = true
	return view
}
