package logs

import (
	"context"
	"io"
	"log/slog"
	"net/netip"
	"time"
)

// Entry is one ended connection or UDP flow.
type Entry struct {
	Listener    string
	Client      netip.AddrPort
	User        string
	SNI         string
	Destination string // a pool, "telegram" or "mask"
	Backend     string // the address that was dialled
	Up, Down    uint64 // bytes from the client, and to it
	Duration    time.Duration
	Outcome     string

	// These are logged only when set.
	TLS        string // the version that the client negotiated, such as "1.3"
	Mode       string // "web" for a stream of the WEB proxy
	ClientCert string // the subject of its certificate
}

// Access is one access log. It is safe for concurrent use.
type Access struct {
	set        *AccessSet
	queue      *queue
	text, json slog.Handler
	file       io.WriteCloser // the set's lock guards it
}

// Write adds a line, stamped now. It does nothing on a nil or closed log.
func (a *Access) Write(e *Entry) {
	if a == nil {
		return
	}
	r := slog.NewRecord(time.Now(), 0, "", 0)
	r.AddAttrs(
		slog.String("listener", e.Listener),
		slog.String("client", e.Client.String()),
		slog.String("user", e.User),
		slog.String("sni", e.SNI),
		slog.String("to", e.Destination),
		slog.String("backend", e.Backend),
		slog.Uint64("bytes_up", e.Up),
		slog.Uint64("bytes_down", e.Down),
		slog.Float64("seconds", float64(e.Duration.Milliseconds())/1000),
		slog.String("outcome", e.Outcome),
	)
	if e.TLS != "" {
		r.AddAttrs(slog.String("tls", e.TLS))
	}
	if e.Mode != "" {
		r.AddAttrs(slog.String("mode", e.Mode))
	}
	if e.ClientCert != "" {
		r.AddAttrs(slog.String("client_cert", e.ClientCert))
	}
	h := a.text
	if a.set.json.Load() {
		h = a.json
	}
	_ = h.Handle(context.Background(), r) // a queue never fails
}

func newAccess(s *AccessSet, path string) *Access {
	q := &queue{dropped: &s.dropped, onLoss: func(lines uint64, err error) { s.reportLoss(path, lines, err) }}
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.LevelKey || a.Key == slog.MessageKey {
			return slog.Attr{}
		}
		return a
	}}
	return &Access{set: s, queue: q, text: slog.NewTextHandler(q, options), json: slog.NewJSONHandler(q, options)}
}
