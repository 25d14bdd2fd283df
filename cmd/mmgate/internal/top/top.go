// Package top shows a gateway's load as it changes: a heat map on a terminal, and plain lines elsewhere.
package top

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"mmgate/gateway/api"
	"mmgate/gateway/describe/heatmap"
)

// readTimeout is how long one reading may take before it is shown as a fault.
const readTimeout = 30 * time.Second

// Options say what to watch.
type Options struct {
	// Read returns every edge to show: one, unless Fleet is set.
	Read     func(context.Context) ([]api.Edge, error)
	Fleet    bool
	Interval time.Duration
	Count    int // intervals to show, or 0 for no end
}

// Watch is a series of rows.
type Watch struct {
	opts  Options
	meter heatmap.Meter
	ticks int
	due   time.Time
}

// Start takes the first reading, so that a gateway which cannot be reached is an error.
func Start(ctx context.Context, opts Options) (*Watch, error) {
	w := &Watch{opts: opts, meter: heatmap.Meter{Fleet: opts.Fleet}, due: time.Now()}
	_, err := w.read(ctx)
	return w, err
}

func (w *Watch) read(ctx context.Context) (heatmap.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	edges, err := w.opts.Read(ctx)
	if err != nil {
		return heatmap.Row{}, err
	}
	return w.meter.Add(time.Now(), edges), nil
}

// next waits for the interval's end. After an error the watch goes on, since the gateway may be restarting.
func (w *Watch) next(ctx context.Context) (heatmap.Row, error) {
	w.ticks++
	if w.due = w.due.Add(w.opts.Interval); time.Until(w.due) < w.opts.Interval/2 {
		w.due = time.Now().Add(w.opts.Interval) // we were held up, and a short interval would be noise
	}
	select {
	case <-time.After(time.Until(w.due)):
		return w.read(ctx)
	case <-ctx.Done():
		return heatmap.Row{}, ctx.Err()
	}
}

func (w *Watch) over() bool { return w.opts.Count > 0 && w.ticks >= w.opts.Count }

// Each calls show for every row, and fault for a reading that failed. It fails if the last one did.
func (w *Watch) Each(ctx context.Context, show func(heatmap.Row) error, fault func(error)) error {
	for !w.over() {
		row, err := w.next(ctx)
		switch {
		case err == nil:
			if err := show(row); err != nil {
				return err
			}
		case w.over() || ctx.Err() != nil:
			return err
		default:
			fault(err)
		}
	}
	return nil
}

// Lines prints a header and then a line of plain numbers for each row.
func (w *Watch) Lines(ctx context.Context, out io.Writer, fault func(error)) error {
	fmt.Fprintf(out, "%-8s %6s %6s %11s %11s %8s %5s %8s %s\n", "time", "conns", "users", "down_B/s", "up_B/s", "Mbit/s", "cpu%", "Mbit/1%", strings.ToLower(w.coresTitle())+"%")
	return w.Each(ctx, func(r heatmap.Row) error {
		cores := make([]string, len(r.Cores))
		for i, core := range r.Cores {
			cores[i] = fmt.Sprintf("%.0f", core)
		}
		_, err := fmt.Fprintf(out, "%s %6d %6d %11.0f %11.0f %8.2f %5.1f %8.2f %s\n",
			r.Time.Format(time.TimeOnly), r.Conns, r.Online, r.Down, r.Up, r.Mbit, r.CPU, r.PerCPU, strings.Join(cores, ","))
		return err
	}, fault)
}

func (w *Watch) coresTitle() string {
	if w.opts.Fleet {
		return "EDGES"
	}
	return "CORES"
}
