package panel

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"mmgate/gateway/api"
)

// answers stands for the API: the data for each path. Any other path fails.
type answers map[string]any

func (a answers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer := api.Envelope[any]{}
	if answer.Data, answer.OK = a[r.URL.Path]; !answer.OK {
		answer.Error = &api.Error{Code: "unavailable", Message: "no answer for " + r.URL.Path}
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(answer) // the test's own values
}

func edgePanel(t *testing.T, a answers) *Panel {
	p := New(Options{Log: slog.New(slog.DiscardHandler), API: a})
	p.Configure(Settings{Fleet: true})
	t.Cleanup(p.Close)
	return p
}

var markup = regexp.MustCompile(`(<[^>]*>|\s)+`)

// wantPage checks that a page's text has each part, or lacks it if it starts with "!".
func wantPage(t *testing.T, a answers, page func(*request) error, address string, parts ...string) {
	t.Helper()
	w := httptest.NewRecorder()
	r := &request{Request: httptest.NewRequestWithContext(t.Context(), http.MethodGet, address, nil), w: w, api: api.NewHandlerClient(a)}
	if err := withForm(page)(r); err != nil {
		t.Fatal(err)
	}
	text := markup.ReplaceAllString(w.Body.String(), " ")
	for _, part := range parts {
		if part, unwanted := strings.CutPrefix(part, "!"); strings.Contains(text, part) == unwanted {
			t.Errorf("whether %s has %q: got %v, want %v\n%s", address, part, unwanted, !unwanted, text)
		}
	}
}

func TestTheOverviewShowsBlocks(t *testing.T) {
	alarm := api.Block{Alarm: true, Message: "<b>stalls</b>", Fix: "move"}
	blocks := []api.Block{alarm}
	for i := range 100 {
		blocks = append(blocks, api.Block{Message: fmt.Sprintf("network %d is absent", i), Fix: "ask"})
	}
	blocks = append(blocks, api.Block{Message: "long over", Ended: new(time.Now())})
	a := answers{"/v1/status": api.Status{Problems: []api.Problem{alarm.Problem()}}, "/v1/blocks": api.Blocks{Blocks: blocks}, "/v1/backends": nil}
	wantPage(t, a, edgePanel(t, a).overview, "/panel/",
		"Outage: &lt;b&gt;stalls&lt;/b&gt; Fix: move Possible block: network 0 is absent Fix: ask", "network 2 is", "!network 3 is", "And 97 more", "!long over")
}

func TestTheOverviewOfAFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := answers{"/v1/status": api.Status{Users: 9}, "/v1/blocks": api.Blocks{}, "/v1/backends": nil}
		p := edgePanel(t, a)
		want := func(parts ...string) {
			t.Helper()
			wantPage(t, a, p.overview, "/panel/?fleet", parts...)
			time.Sleep(2 * time.Second)
		}
		read := func(down int64) {
			live := &api.Live{Time: time.Now(), Conns: 20, Online: 3, Down: down}
			a["/v1/fleet"] = api.Fleet{Edges: []api.Edge{{Name: "one", Alive: true, Live: live}, {Name: "two", Alive: true, Live: live}, {Name: "three"}}}
		}
		// What is not known must not pass for zero.
		unknown := []string{"Users online …", "Connections …", "!Nobody is online"}
		want(append(unknown, "No answer for /v1/fleet")...)
		read(0)
		want(unknown...)
		read(1_000_000)
		want("Users online 6", "Connections 40", "one Up 20 4.00 two Up 20 4.00 three Down")
	})
}

func TestAUserWithBlocksAndSeveralEdges(t *testing.T) {
	edge := func(name string, alive bool) api.EdgeLinks {
		return api.EdgeLinks{Edge: name, Alive: alive, Page: "https://example.org/my/token", Links: api.Links{TLS: []string{"tg://proxy?server=" + name}}}
	}
	alarm := api.Block{Alarm: true, Message: "stalls", Fix: "move"}
	a := answers{
		"/v1/users/ann/links": []api.EdgeLinks{edge("one", true), edge("two", false)},
		"/v1/users/ann/why": api.Why{
			User: api.User{Name: "ann", Status: "ok"}, Problems: []api.Problem{alarm.Problem()}, Blocks: []api.Block{alarm, {Message: "absent", Fix: "ask"}},
		},
	}
	wantPage(t, a, edgePanel(t, a).userPage, "/panel/user?name=ann", "Outage: stalls Fix: move Possible block: absent Fix: ask",
		"one, FakeTLS tg://proxy?server=one", "Open Their own page https://example.org/my/token", "two, FakeTLS Down tg://proxy?server=two", "!two, Their own page")
}
