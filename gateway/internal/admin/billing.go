package admin

import (
	"fmt"
	"io"
	"strings"
	"time"

	"mmgate/gateway/internal/users/store"
)

// The mtprotoproxy_* metrics bypass the Prometheus library. It would write ten
// million as 1e+07, which billing scripts do not parse, and would hold some
// kilobytes for each user during a scrape.

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// billed is a user who has connected to this host.
type billed struct {
	label string
	conns int64
	store.Traffic
}

var userSeries = []struct {
	name, kind, help string
	value            func(billed) int64
}{
	{"user_connects", "counter", "The user's connections, ever.", func(b billed) int64 { return b.Connects }},
	{"user_connects_curr", "gauge", "The user's open connections.", func(b billed) int64 { return b.conns }},
	{"user_octets", "counter", "The user's bytes in both directions, ever.", func(b billed) int64 { return b.Bytes() }},
	{"user_octets_from", "counter", "Bytes from the user, ever.", func(b billed) int64 { return b.Up }},
	{"user_octets_to", "counter", "Bytes to the user, ever.", func(b billed) int64 { return b.Down }},
}

func (s *Server) writeBilling(w io.Writer) error {
	head := func(name, kind, help string) {
		fmt.Fprintf(w, "# HELP mtprotoproxy_%s %s\n# TYPE mtprotoproxy_%[1]s %[3]s\n", name, help, kind)
	}
	counter := func(name, help string, value int64) {
		head(name, "counter", help)
		fmt.Fprintf(w, "mtprotoproxy_%s %d\n", name, value)
	}
	h := s.handshakes()
	counter("uptime", "Seconds since this process started.", int64(time.Since(s.started).Seconds()))
	counter("connects_all", "Connections to the MTProto listeners.", h.all)
	counter("connects_bad", "Of those, the ones with no valid handshake.", h.bad)
	counter("handshake_timeouts", "Of those, the ones that timed out before the handshake ended.", h.late)

	all := s.billedUsers()
	for _, series := range userSeries {
		if len(all) > 0 {
			head(series.name, series.kind, series.help)
		}
		for _, b := range all {
			if _, err := fmt.Fprintf(w, "mtprotoproxy_%s{user=\"%s\"} %d\n", series.name, b.label, series.value(b)); err != nil {
				return err
			}
		}
	}
	return nil
}

// billedUsers gives this host's share alone, so that the series add up over a fleet.
func (s *Server) billedUsers() (all []billed) {
	if !s.settings.Load().Metrics.PerUser {
		return nil
	}
	for v := range s.opts.Users.All() {
		if v.LocalConns > 0 || v.Edge != (store.Traffic{}) {
			all = append(all, billed{labelEscaper.Replace(v.Name), int64(v.LocalConns), v.Edge})
		}
	}
	return all
}
