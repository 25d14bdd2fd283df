package e2e

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// The request is shorter than an opening. Were the gateway to wait for more, the
// test would end before the handshake's deadline.
func TestShortRequestGetsTheSitesPageAtOnce(t *testing.T) {
	r := newRig(t).start(config{Listen: `handshake_timeout = "1h"`})
	conn := r.Client.Dial(edge4)
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	page, err := io.ReadAll(conn)
	if err != nil || string(page) != fake.SitePage {
		t.Errorf("got %q and %v", page, err)
	}
}

func TestMaskThatLeadsBackMakesNoLoop(t *testing.T) {
	r := newRig(t)
	r.Run(strings.Replace(withUsers(config{}), siteAddr, edge4, 1))
	conn := r.Client.Dial(edge4)
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	testbed.WantEnd(t, conn)
	conn.Close()
	r.connect(mt.Options{})
	r.WaitMetric(1, "mmgate_connections")
	if accepted := r.Metric("mmgate_listener_accepted_total"); accepted > 20 {
		t.Errorf("two clients led to %v connections", accepted)
	}
}

func TestIdleStrangersKeepNoUserOut(t *testing.T) {
	const room, strangers = 40, 200
	r := newRig(t).start(config{Top: "loops = 1", Tables: fmt.Sprintf("[limits]\nconnections = %d", room)})
	for i := range strangers {
		request := fmt.Appendf(nil, "GET /%d HTTP/1.1\r\n", i) // the site waits for the rest
		_, err := r.Client.Dial(edge4).Write(request)
		lab.Check(t, err)
		r.Site.WaitFor(t, request)
	}
	for range room / 2 {
		r.connect(mt.Options{})
	}
	if open := r.Metric("mmgate_connections"); open > room {
		t.Errorf("%v connections are open, with room for %d", open, room)
	}
}
