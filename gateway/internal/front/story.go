package front

import (
	"net/netip"
	"time"

	"mmgate/gateway/internal/logs"
	"mmgate/gateway/internal/reason"
	"mmgate/transparent"
)

// The levels of go-mmproxy's -v. The messages and fields here are also go-mmproxy's, in every mode.
const (
	traceFailures = 1
	traceSteps    = 2
)

// story is what the logs tell of one connection.
type story struct {
	entry         logs.Entry
	began         time.Duration
	sender, local netip.AddrPort
}

func (s *session) beginStory() {
	verbose := s.in.era.verbosity > 0
	if s.in.access == nil && !verbose {
		return
	}
	s.story = &story{entry: logs.Entry{Listener: s.in.Name}, began: s.loop.Now(), sender: s.client}
	if verbose {
		s.story.local, _ = transparent.LocalAddr(s.setup.fd) // only for the log
		s.traceStep("new connection")
	}
}

func (s *session) endStory() {
	if s.story == nil {
		return
	}
	s.traceStep("connection closing")
	e := &s.story.entry
	e.Client, e.Duration, e.Outcome = s.client, s.loop.Now()-s.story.began, s.why.String()
	s.in.access.Write(e)
}

func (s *session) noteUser(name string) {
	if s.story != nil {
		s.story.entry.User = name
	}
}

func (s *session) noteServerName(name string) {
	if s.story != nil {
		s.story.entry.SNI = name
	}
}

func (s *session) noteDestination(name string) {
	if s.story != nil {
		s.story.entry.Destination = name
	}
}

// noteBackend records the address that was dialled last.
func (s *session) noteBackend(addr netip.AddrPort) {
	switch {
	case s.story == nil:
	case addr.IsValid():
		s.story.entry.Backend = addr.String()
	case s.setup.dial.path != "":
		s.story.entry.Backend = "unix:" + s.setup.dial.path
	}
}

func (s *session) traceStep(message string) {
	if s.in.era.verbosity >= traceSteps {
		s.g.Log.Debug(message, s.traceFields()...)
	}
}

// traceHeader also names the target that go-mmproxy's flags lead to, as go-mmproxy does.
func (s *session) traceHeader() {
	if cfg := s.in.era.Config; cfg.MMProxy != nil && s.story != nil && len(s.in.AllowedDestinations) == 0 {
		for _, target := range cfg.Pools[s.in.To].Backends {
			if target.Addr.Addr().Is4() == s.client.Addr().Is4() {
				s.noteBackend(target.Addr)
			}
		}
	}
	s.traceStep("successfully parsed PROXY header")
}

// traceFailure logs why the connection is about to be dropped. err may be nil.
func (s *session) traceFailure(message string, err error) {
	if s.in.era.verbosity < traceFailures {
		return
	}
	fields := append(s.traceFields(), "dropConnection", true)
	if err != nil {
		fields = append(fields, "error", err.Error())
	}
	s.g.Log.Debug(message, fields...)
}

func (s *session) traceFields() []any {
	st := s.story
	fields := append(s.in.traceFields(s.loop.Index()), "remoteAddr", st.sender.String(), "localAddr", st.local.String())
	if s.client != st.sender {
		fields = append(fields, "clientAddr", s.client.String())
	}
	if st.entry.Backend != "" {
		fields = append(fields, "targetAddr", st.entry.Backend)
	}
	if s.why != reason.None {
		fields = append(fields, "reason", s.why.String())
	}
	return fields
}

func (in *Listener) traceFields(loop int) []any {
	addr := in.Name
	if flags := in.era.Config.MMProxy; flags != nil {
		addr = flags.ListenAdr
	}
	return []any{"listenerNum", loop, "protocol", string(in.Protocol), "listenAdr", addr}
}

// warnUnserved logs that no destination took the client.
func (s *session) warnUnserved(err error) {
	const message = "failed to establish upstream connection"
	if s.in.era.Config.MMProxy != nil {
		s.traceFailure(message, err)
		return
	}
	fields := []any{"listener", s.in.Name, "client", s.client, "error", err, "cure", "mmgate doctor tries the whole path"}
	if r := s.setup.route; r != nil {
		fields = append(fields, "to", r.name)
	}
	if dc := s.setup.dc; dc.DC != 0 {
		fields = append(fields, "dc", dc.DC, "addresses", dc.Addrs)
	}
	s.g.Log.Warn(message, fields...)
}

// warnIfFull logs the refusals that the operator can mend by raising a limit.
func (s *session) warnIfFull(why reason.Reason) {
	switch why {
	case reason.TooManyConns, reason.TooManyWaiting, reason.ScanBusy, reason.ReplayFull, reason.Memory:
		s.g.Log.Warn(why.Explain(), "listener", s.in.Name, "reason", why.String())
	default:
	}
}

// traceListening says what go-mmproxy says at start. Other modes print a Summary.
func (g *Server) traceListening(e *Snapshot) {
	if e.Config.MMProxy != nil {
		g.Log.Info("listening", e.Listeners[0].traceFields(0)...)
	}
}

func (g *Server) traceBindFailure(in *Listener, err error) {
	if in.era.Config.MMProxy != nil {
		g.Log.Error("failed to bind listener", append(in.traceFields(0), "error", err.Error())...)
	}
}
