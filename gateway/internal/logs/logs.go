// Package logs writes the gateway's log and its access logs. Logging never
// waits for a disk or a pipe, so a loop may do it.
package logs

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"path"
	"strings"
	"sync/atomic"
	"time"
)

// Format is the shape of a line.
type Format string

// The formats. Any other value means Text.
const (
	Text    Format = "text"
	JSON    Format = "json"
	MMProxy Format = "mmproxy" // go-mmproxy 2.1's JSON: level, ts, caller, msg
)

// Log is the gateway's log. Lines with the same level and message are sampled,
// so keep what varies in attributes.
type Log struct {
	*slog.Logger
	level   slog.LevelVar
	format  atomic.Int32 // an index into a handler's formats
	queue   *queue
	sampler *sampler
	dropped atomic.Uint64
}

// The indexes of handler.formats.
const (
	asText = iota
	asJSON
	asMMProxy
	formatCount
)

// New returns a log that writes to w. Close it before the process exits.
func New(w io.Writer, level slog.Level, format Format) *Log {
	l := &Log{}
	l.queue = &queue{out: w, dropped: &l.dropped, onLoss: func(lines uint64, err error) {
		if err == nil { // on a failing output this warning would be lost too, and cause another
			l.Warn("log lines dropped: the output is too slow", "dropped", lines)
		}
	}}
	root := &handler{log: l, formats: [formatCount]slog.Handler{
		asText:    slog.NewTextHandler(l.queue, nil),
		asJSON:    slog.NewJSONHandler(l.queue, &slog.HandlerOptions{ReplaceAttr: readableDurations}),
		asMMProxy: slog.NewJSONHandler(l.queue, &slog.HandlerOptions{AddSource: true, ReplaceAttr: mmproxyStyle}),
	}}
	window := sampleWindow
	if format == MMProxy {
		window = time.Second // as go-mmproxy has it
	}
	l.sampler = newSampler(window, root.write)
	l.Logger = slog.New(root)
	l.Set(level, format)
	return l
}

// Set changes the level and the format, also for loggers derived from l.
func (l *Log) Set(level slog.Level, format Format) {
	l.level.Set(level)
	l.format.Store(map[Format]int32{JSON: asJSON, MMProxy: asMMProxy}[format])
}

// Dropped counts the lines lost to a slow or failing output.
func (l *Log) Dropped() uint64 { return l.dropped.Load() }

// Flush waits, for 2 s at most, until every line so far has been written.
func (l *Log) Flush() { await(l.queue.flush(false)) }

// Close reports what sampling has held back, and flushes. Later lines are ignored.
func (l *Log) Close() {
	l.sampler.endWindow()
	await(l.queue.flush(true))
}

// handler keeps one handler for each format, so that a reload can switch.
type handler struct {
	log     *Log
	formats [formatCount]slog.Handler
}

func (h *handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.log.level.Level()
}

func (h *handler) Handle(_ context.Context, r slog.Record) error {
	if h.log.sampler.pass(r.Level, r.Message) {
		h.write(r)
	}
	return nil
}

func (h *handler) write(r slog.Record) {
	_ = h.formats[h.log.format.Load()].Handle(context.Background(), r) // a queue never fails
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return h.derive(func(f slog.Handler) slog.Handler { return f.WithAttrs(attrs) })
}

func (h *handler) WithGroup(name string) slog.Handler {
	return h.derive(func(f slog.Handler) slog.Handler { return f.WithGroup(name) })
}

func (h *handler) derive(with func(slog.Handler) slog.Handler) slog.Handler {
	next := &handler{log: h.log}
	for i, f := range h.formats {
		next.formats[i] = with(f)
	}
	return next
}

// readableDurations gives "1.5s" where JSON would have nanoseconds.
func readableDurations(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		return slog.String(a.Key, a.Value.Duration().String())
	}
	return a
}

func mmproxyStyle(groups []string, a slog.Attr) slog.Attr {
	switch v := a.Value.Any().(type) {
	case time.Time:
		if a.Key == slog.TimeKey {
			return slog.Float64("ts", float64(v.UnixMicro())/1e6)
		}
	case slog.Level:
		return slog.String(a.Key, strings.ToLower(v.String()))
	case *slog.Source:
		dir, file := path.Split(v.File)
		return slog.String("caller", fmt.Sprintf("%s/%s:%d", path.Base(dir), file, v.Line))
	}
	return readableDurations(groups, a)
}
