package web

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/webapp"
)

// unreliable loses and repeats the requests of lanes.
type unreliable struct {
	next http.RoundTripper
	mu   sync.Mutex
	dice *rand.Rand
}

var errLost = errors.New("lost on purpose")

func (u *unreliable) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("X-Lane-ID") == "" {
		return u.next.RoundTrip(r)
	}
	body, _ := io.ReadAll(r.Body) // it is in memory
	send := func() (*http.Response, error) {
		again := r.Clone(r.Context())
		again.Body = io.NopCloser(bytes.NewReader(body))
		return u.next.RoundTrip(again)
	}
	sendAndForget := func() {
		if answer, err := send(); err == nil {
			answer.Body.Close()
		}
	}
	u.mu.Lock()
	throw := u.dice.IntN(8)
	u.mu.Unlock()
	switch throw {
	case 0:
		return nil, errLost
	case 1:
		sendAndForget()
		return nil, errLost
	case 2:
		go sendAndForget()
	}
	return send()
}

func TestLostAndRepeatedRequestsLoseAndDoubleNothing(t *testing.T) {
	r := newRig(t).start("")
	app := r.run(r.clientOver(&unreliable{next: r.transport(""), dice: rand.New(rand.NewPCG(1, 2))}, r.page("alice")))
	var streams sync.WaitGroup
	for range 4 {
		conn := r.connect(app, "alice")
		streams.Go(func() {
			defer conn.Close()
			for i := range 20 {
				if err := errors.Join(conn.Echo(100), conn.Download(i*20_000), conn.Upload(i*10_000)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	streams.Wait()
	r.waitEmpty()
	if n := r.DC.Visits.Len(); n != 4 {
		t.Errorf("4 streams made %d connections", n)
	}
}

// capture keeps what is written to it.
type capture struct {
	net.Conn
	written []byte
}

func (c *capture) Write(b []byte) (int, error) {
	c.written = append(c.written, b...)
	return len(b), nil
}

// opening returns the frames that start a stream, and ask for an echo.
func opening(t *testing.T, id uint32) []byte {
	var sent capture
	conn, err := mt.Handshake(&sent, options("alice"))
	lab.Check(t, errors.Join(err, conn.Send(mt.Pattern(100))))
	return append(webapp.Frame(webapp.Open, id), webapp.Frame(webapp.Data, id, sent.written...)...)
}

func TestEachRequestMayBeRepeatedLater(t *testing.T) {
	r := newRig(t).start("")
	c := r.login("alice")
	if again := c.Create(); again.Header.Get("X-Session-Token") != c.Token || r.Metric("mmgate_web_sessions_total") != 1 {
		t.Errorf("asking again made another session: %v", again)
	}
	first := opening(t, 7)
	r.wantStatus("the first upload", c.Up(7, 1, first), http.StatusNoContent)
	r.wantStatus("its copy", c.Up(7, 1, first), http.StatusNoContent)
	answer := c.Down(7, 0)
	if again := c.Down(7, 0); len(answer.Body) < 100 || !bytes.Equal(again.Body, answer.Body) || again.Header.Get("X-Down-Cursor") != "1" {
		t.Errorf("a poll got %x, and its copy %x", answer.Body, again.Body)
	}

	// Of two polls at once, the one that came first is sent away empty.
	polls := make(chan webapp.Answer, 2)
	for range cap(polls) {
		go func() { polls <- c.Down(7, 1) }()
	}
	r.wantStatus("the older poll", <-polls, http.StatusNoContent)
	r.wantStatus("a late copy of the first poll", c.Down(7, 0), http.StatusNoContent)

	r.wantStatus("closing", c.Up(7, 2, webapp.Frame(webapp.Close, 7)), http.StatusNoContent)
	if last := <-polls; last.Header.Get("X-Lane-Closed") != "1" {
		t.Errorf("the waiting poll got %v", last)
	}
	r.wantStatus("a late copy of the first upload", c.Up(7, 1, first), http.StatusNoContent)
	r.waitEmpty()
	if n := r.Metric("mmgate_web_streams_total"); n != 1 {
		t.Errorf("%v streams were opened", n)
	}
}

func TestBreakingTheProtocolEndsTheSession(t *testing.T) {
	r := newRig(t).start("")
	open, megabyte := webapp.Frame(webapp.Open, 1), webapp.Frame(webapp.Data, 1, mt.Pattern(1<<20)...)
	for cause, send := range map[string]func(*webapp.Client) webapp.Answer{
		"cut short":      func(c *webapp.Client) webapp.Answer { return c.Up(1, 1, open, megabyte[:100]) },
		"of type 0x7":    func(c *webapp.Client) webapp.Answer { return c.Up(1, 1, webapp.Frame(7, 1, 4, 192, 0, 2, 1, 0, 80)) },
		"another stream": func(c *webapp.Client) webapp.Answer { return c.Up(2, 1, open) },
		"opened twice":   func(c *webapp.Client) webapp.Answer { return c.Up(1, 1, open, open) },
		"too large":      func(c *webapp.Client) webapp.Answer { return c.Up(1, 1, open, megabyte, megabyte) },
		"skips one":      func(c *webapp.Client) webapp.Answer { c.Up(1, 1, open); return c.Up(1, 3, megabyte) },
		"was never sent": func(c *webapp.Client) webapp.Answer { c.Up(1, 1, open); return c.Down(1, 1) },
		"window allows": func(c *webapp.Client) (a webapp.Answer) {
			c.Up(1, 1, opening(t, 1))
			for seq := 2; seq <= 5; seq++ {
				a = c.Up(1, seq, megabyte)
			}
			return a
		},
	} {
		c := r.login("alice")
		send(c) // the refusal of a large body may reset the request
		r.WaitMetric(0, "mmgate_web_sessions")
		r.wantStatus(cause, c.Down(0, 0), http.StatusNotFound)
		lab.WantText(t, r.Cmd("user", "why", "alice"), cause)
	}
	r.waitEmpty()
}

func TestSessionsAndStreamsHaveBounds(t *testing.T) {
	const maxStreams = 128
	r := newRig(t)
	r.web = "sessions = 3\nuser_sessions = 2"
	r.start("")
	r.AddUser("bob", "")
	first := r.login("alice")
	r.login("alice")
	for _, c := range []struct{ name, key string }{{"alice", "the user has web.user_sessions"}, {"bob", "the gateway has web.sessions"}} {
		if c.name == "bob" {
			r.login("bob")
		}
		extra := r.client(c.name)
		if extra.Login() == nil {
			t.Fatalf("%s got a session too many", c.name)
		}
		r.wantStatus("a session too many", extra.Create(), http.StatusServiceUnavailable)
		lab.WantText(t, r.Cmd("user", "why", c.name), c.key)
	}
	first.Delete()

	app := r.app("alice")
	for range maxStreams - 1 {
		r.connect(app, "alice")
	}
	last := r.connect(app, "alice")
	if err := try(app, "alice"); !errors.Is(err, io.EOF) {
		t.Errorf("a stream too many ended with %v", err)
	}
	r.WaitRefused(1, "web_streams")
	last.Close()
	r.WaitMetric(maxStreams-1, "mmgate_web_streams")
	r.connect(app, "alice")
}

func TestUploadsToAStalledServerStayWithinTheUsersMemory(t *testing.T) {
	forEachCarrier(t, func(t *testing.T, r *rig) {
		const share, streams = 2 << 20, 3
		r.web += fmt.Sprintf("memory = %d", 8*share)
		r.start("")
		r.AddUser("bob", "")
		app := r.app("alice")
		var conns []*mt.Conn
		for range streams {
			conns = append(conns, r.connect(app, "alice"))
		}
		r.DC.Freeze()
		ended := make(chan error)
		for _, conn := range conns {
			go func() { ended <- conn.Upload(3 * webapp.InitialWindow) }()
		}
		lab.Eventually(t, "the queues to fill", func() bool { return r.Metric("mmgate_web_held_bytes") > share/2 })
		lab.Check(t, r.client("bob").Login())
		r.DC.Thaw()
		for running := streams; running > 0; {
			select {
			case err := <-ended:
				lab.Check(t, err)
				running--
			case <-time.After(10 * time.Millisecond): // a request's body is in memory twice while it is queued
				if held := r.Metric("mmgate_web_held_bytes"); held > 2*share+streams*(64<<10) {
					t.Fatalf("%v bytes are held", held)
				}
			}
		}
	})
}
