package front

import (
	"net/netip"
	"time"

	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/reason"
	"mmgate/transparent"
)

// The levels of go-mmproxy's -v. The traces have go-mmproxy's messages and fields, in every mode.
const (
	traceFailures = 1
	traceSteps    = 2
)

// logRecord collects one connection's line in the access log, and writes its traces. It is nil when
// neither is wanted, and its methods then do nothing.
type logRecord struct {
	conn          *conn
	entry         logs.Entry
	began         time.Duration
	sender, local netip.AddrPort
}

func newLogRecord(c *conn) *logRecord {
	verbose := c.listener.snapshot.verbosity > 0
	if c.listener.access == nil && !verbose {
		return nil
	}
	r := &logRecord{conn: c, entry: logs.Entry{Listener: c.listener.Name}, began: c.loop.Now(), sender: c.client}
	if verbose {
		r.local, _ = transparent.LocalAddr(c.setup.reader.fd) // only for the log
		r.traceStep("new connection")
	}
	return r
}

func (r *logRecord) write() {
	if r == nil {
		return
	}
	r.traceStep("connection closing")
	c := r.conn
	r.entry.Client, r.entry.Duration, r.entry.Outcome = c.client, c.loop.Now()-r.began, c.why.String()
	if c.web {
		r.entry.Mode = "web"
	}
	c.listener.access.Write(&r.entry)
}

func (r *logRecord) setUser(name string) {
	if r != nil {
		r.entry.User = name
	}
}

func (r *logRecord) setServerName(name string) {
	if r != nil {
		r.entry.SNI = name
	}
}

func (r *logRecord) setDestination(name string) {
	if r != nil {
		r.entry.Destination = name
	}
}

// setBackend records the address or unix socket that was dialled last.
func (r *logRecord) setBackend(addr netip.AddrPort, path string) {
	switch {
	case r == nil:
	case addr.IsValid():
		r.entry.Backend = addr.String()
	case path != "":
		r.entry.Backend = "unix:" + path
	}
}

func (r *logRecord) traces(level int) bool {
	return r != nil && r.conn.listener.snapshot.verbosity >= level
}

func (r *logRecord) traceStep(message string) {
	if r.traces(traceSteps) {
		r.conn.srv.Log.Debug(message, r.traceFields()...)
	}
}

// traceHeader also names the target that go-mmproxy's flags lead to, as go-mmproxy does.
func (r *logRecord) traceHeader() {
	if r == nil {
		return
	}
	if l := r.conn.listener; l.snapshot.Config.MMProxy != nil && len(l.AllowedDestinations) == 0 {
		for _, target := range l.to.Settings.Backends {
			if target.Addr.Addr().Is4() == r.conn.client.Addr().Is4() {
				r.setBackend(target.Addr, "")
			}
		}
	}
	r.traceStep("successfully parsed PROXY header")
}

// traceFailure logs why the connection is about to be dropped. err may be nil.
func (r *logRecord) traceFailure(message string, err error) {
	if !r.traces(traceFailures) {
		return
	}
	fields := append(r.traceFields(), "dropConnection", true)
	if err != nil {
		fields = append(fields, "error", err.Error())
	}
	r.conn.srv.Log.Debug(message, fields...)
}

func (r *logRecord) traceFields() []any {
	c := r.conn
	fields := append(c.listener.traceFields(c.loop.Index()), "remoteAddr", r.sender.String(), "localAddr", r.local.String())
	if c.client != r.sender {
		fields = append(fields, "clientAddr", c.client.String())
	}
	if r.entry.Backend != "" {
		fields = append(fields, "targetAddr", r.entry.Backend)
	}
	if c.why != reason.None {
		fields = append(fields, "reason", c.why.String())
	}
	return fields
}

func (l *Listener) traceFields(loop int) []any {
	addr := l.Name
	if flags := l.snapshot.Config.MMProxy; flags != nil {
		addr = flags.ListenAdr
	}
	return []any{"listenerNum", loop, "protocol", string(l.Protocol), "listenAdr", addr}
}
