package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/fleet"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/store"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newServer returns a server on an empty store, with no gateway.
func newServer(t testing.TB) *Server {
	directory, err := users.Open(users.Options{Path: filepath.Join(t.TempDir(), "users.db"), Offline: true})
	check(t, err)
	t.Cleanup(func() { check(t, directory.Close()) })
	return New(Options{Log: slog.New(slog.DiscardHandler), Users: directory, Fleet: func() Fleet { return nil }})
}

func ask(handler http.Handler, method, path, token string, body io.Reader) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequest(method, path, body), httptest.NewRecorder()
	request.Header.Set("Authorization", token)
	handler.ServeHTTP(answer, request)
	return answer
}

func TestRoutesAreThoseOfTheOpenAPIFile(t *testing.T) {
	doc, err := openapi3.NewLoader().LoadFromData(openAPI)
	check(t, err)
	var described, served []string
	for path, item := range doc.Paths.Map() {
		for method := range item.Operations() {
			described = append(described, method+" "+path)
		}
	}
	for _, route := range newServer(t).routes {
		served = append(served, route.Method+" "+route.Path)
	}
	slices.Sort(described)
	if slices.Sort(served); !slices.Equal(described, served) {
		t.Errorf("described %q\nserved    %q", described, served)
	}
}

func TestTCPGetsNoAddedRouteAndNothingWithoutAToken(t *testing.T) {
	s := newServer(t)
	s.Add(Route{Method: "POST", Path: "/v1/own", Handle: func(*Request) (any, error) { return "done", nil }})
	got := []int{ask(s.TokenHandler(), "GET", "/v1/users", "", nil).Code}
	s.Configure(Settings{Admin: config.Admin{Token: "word"}})
	got = append(got, ask(s.TokenHandler(), "GET", "/v1/users", "word", nil).Code,
		ask(s.TokenHandler(), "POST", "/v1/own", "word", nil).Code, ask(s.LocalHandler(), "POST", "/v1/own", "", nil).Code)
	if want := []int{401, 200, 404, 200}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestBodyOfUnknownLengthIsBounded(t *testing.T) {
	var body endless
	if answer := ask(newServer(t).LocalHandler(), "POST", "/v1/users", "", &body); answer.Code != 413 || body.read > 2*maxBody {
		t.Errorf("status %d after %d bytes", answer.Code, body.read)
	}
}

func serve(t *testing.T, s *Server) (addr string, stop func()) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	stop = s.Serve(ln, s.LocalHandler())
	t.Cleanup(s.Wait)
	t.Cleanup(stop)
	return ln.Addr().String(), stop
}

func TestRefusalWaitsUntilTheClientHasSentItsBody(t *testing.T) {
	addr, _ := serve(t, newServer(t))
	const size = 32 << 20 // more than the sockets can buffer
	for path, want := range map[string]int{"/v1/users": 413, "/v1/nothing": 404} {
		conn, err := net.Dial("tcp", addr)
		check(t, err)
		defer conn.Close()
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: %d\r\n\r\n", path, size)
		check(t, err)
		_, err = io.CopyN(conn, new(endless), size)
		check(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		check(t, err)
		if response.StatusCode != want {
			t.Errorf("%s: status %d, want %d", path, response.StatusCode, want)
		}
	}
}

type failingFleet struct {
	Fleet
	err error
}

func (f failingFleet) Usage(context.Context, store.Query) ([]store.Usage, error) { return nil, f.err }

func TestOnlyAnOutageIsCalledUnreachable(t *testing.T) {
	for err, unreachable := range map[error]bool{fmt.Errorf("%w of a day", fleet.ErrEvicted): false, errors.New("timeout"): true} {
		s := newServer(t)
		s.opts.Fleet = func() Fleet { return failingFleet{err: err} }
		answer := ask(s.LocalHandler(), "GET", "/v1/usage?fleet=true", "", nil)
		body := answer.Body.String()
		if answer.Code != 503 || !strings.Contains(body, err.Error()) || strings.Contains(body, "cannot be reached") != unreachable {
			t.Errorf("%v: %d %s", err, answer.Code, body)
		}
	}
}

func TestRequestThatStopsItsOwnServiceIsAnswered(t *testing.T) {
	s, stops := newServer(t), make(chan func(), 1)
	s.Add(Route{Method: "GET", Path: "/leave", Handle: func(*Request) (any, error) {
		(<-stops)()
		return "left", nil
	}})
	addr, stop := serve(t, s)
	stops <- stop
	conn, err := net.Dial("tcp", addr)
	check(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET /leave HTTP/1.1\r\nHost: x\r\n\r\n")
	check(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(t, err)
	if body, err := io.ReadAll(response.Body); err != nil || !strings.Contains(string(body), "left") {
		t.Errorf("got %q and %v", body, err)
	}
}

func TestAnswerThatFailsHalfwayDoesNotLookWhole(t *testing.T) {
	s := newServer(t)
	s.Add(Route{Method: "GET", Path: "/half", Handle: func(*Request) (any, error) {
		return Raw{"text/plain", func(w io.Writer) error {
			_, err := w.Write(make([]byte, 100_000))
			return errors.Join(err, errors.New("the disk failed"))
		}}, nil
	}})
	addr, _ := serve(t, s)
	response, err := http.Get("http://" + addr + "/half")
	check(t, err)
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err == nil {
		t.Errorf("%d bytes ended without an error", len(body))
	}
}

// FuzzPatch checks that a body either applies, or is refused as the client's fault and changes nothing.
func FuzzPatch(f *testing.F) {
	for _, seed := range []string{
		`{"max_tcp_conns": 18446744073709551615, "rate_limit_up_bps": 18446744073709551615}`, `{"expiration_rfc3339": "0000-01-01T00:00:00Z"}`,
		`{"expiration_rfc3339": "9999-12-31T23:59:59-23:00"}`, `{"extend_secs": 3000000000, "reset_quota": null}`, `{"secret": "dd"}`, "\ufeff{}", `[`,
	} {
		f.Add(seed)
	}
	s := newServer(f)
	ask(s.LocalHandler(), "POST", "/v1/users", "", strings.NewReader(`{"username": "a"}`))
	f.Fuzz(func(t *testing.T, body string) {
		before := s.revision()
		answer := ask(s.LocalHandler(), "PATCH", "/v1/users/a", "", strings.NewReader(body))
		refused := answer.Code == 400 || answer.Code == 413
		if !json.Valid(answer.Body.Bytes()) || !refused && answer.Code != 200 || refused && s.revision() != before || strings.Contains(answer.Body.String(), `_bps":-`) {
			t.Errorf("%d %s", answer.Code, answer.Body)
		}
	})
}
