package api

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

// leaveIdle opens connections that stay open, each after it has said the same thing.
func (b *bot) leaveIdle(n int, network, addr, says string) {
	for range n {
		conn, err := b.Edge.DialContext(b.t.Context(), network, addr)
		lab.Check(b.t, err)
		b.t.Cleanup(func() { conn.Close() })
		conn.SetDeadline(time.Time{})
		_, err = io.WriteString(conn, says)
		lab.Check(b.t, err)
	}
}

func TestIdleConnectionsToTheSocketDoNotHoldUpCommands(t *testing.T) {
	b := startBot(t, "")
	for range 257 {
		conn, err := net.Dial("unix", filepath.Join(b.StateDir, "admin.sock"))
		lab.Check(t, err)
		t.Cleanup(func() { conn.Close() })
		_, err = io.WriteString(conn, "GET /v1/health HTTP/1.1\r\nHost: x\r\n\r\n") // kept alive for minutes
		lab.Check(t, err)
	}
	b.add("alice") // gives up long before the idle ones time out
	b.Cmd("user", "ls")
}

func TestIdleConnectionsToThePortsHoldUpNobody(t *testing.T) {
	b := newBot(t, onTCP(9091, token)+"[metrics]\nlisten = \"127.0.0.1:9090\"\n"+verifyTable)
	b.Wrap = []string{"prlimit", "--nofile=1024"}
	b.Start()
	b.add("alice")
	b.leaveIdle(257, "tcp", "127.0.0.1:9091", "POST /v1/users HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n")
	b.leaveIdle(257, "tcp", "127.0.0.1:9090", "GET / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n")
	b.leaveIdle(1025, "tcp", "127.0.0.1:9999", "")
	b.must("GET", "/v1/users", "")
	b.Connect(testbed.Direct, "alice")

	equal(t, "a scrape's status", b.scrape("127.0.0.1:9090", "").StatusCode, http.StatusOK)
	worker := b.Edge.Dial("127.0.0.1:9999")
	_, err := worker.Write(opening("alice").Flight)
	lab.Check(t, err)
	lab.Check(t, fake.Expect(worker, []byte(`{"success":true,"user":"alice"}`)))
	b.http, b.base = b.Edge.HTTP(), "http://127.0.0.1:9091"
	b.header.Set("Authorization", token)
	b.must("GET", "/v1/users", "")
}

func (b *bot) scrape(addr, authorization string) *http.Response {
	request, err := http.NewRequest(http.MethodGet, "http://"+addr+"/metrics", nil)
	lab.Check(b.t, err)
	request.Header.Set("Authorization", authorization)
	response, err := b.Edge.HTTP().Do(request)
	lab.Check(b.t, err)
	b.t.Cleanup(func() { response.Body.Close() })
	return response
}

func TestMetricsTokenGuardsUsersNames(t *testing.T) {
	addr := lab.Addr(lab.Edge4, 9090)
	b := startBot(t, onTCP(9091, "admin"+token)+fmt.Sprintf("[metrics]\nlisten = %q\ntoken = %q", addr, token))
	b.add("alice")
	b.Connect(testbed.Direct, "alice")
	for authorization, want := range map[string]int{"": 401, "Bearer admin" + token: 401, token[1:]: 401, "Bearer " + token: 200} {
		response := b.scrape(addr, authorization)
		text, err := io.ReadAll(response.Body)
		lab.Check(t, err)
		equal(t, "status", response.StatusCode, want)
		equal(t, "a name is shown", strings.Contains(string(text), "alice"), want == 200)
	}
	b.http, b.base = b.Edge.HTTP(), "http://127.0.0.1:9091"
	b.header.Set("Authorization", token)
	b.refused("GET", "/v1/users", "", 401, "unauthorized", "admin.token")
}

func TestVerifyServiceAnswersOnlyThoseWhoAreAllowed(t *testing.T) {
	table := "[verify]\nlisten = \"" + lab.Addr(lab.Edge4, 9999) + "\"\nallow = [%q]"
	b := startBot(t, fmt.Sprintf(table, "10.99.0.0/16"))
	b.add("alice")
	ask := func() net.Conn {
		worker := b.Client.Dial(lab.Addr(lab.Edge4, 9999))
		_, _ = worker.Write(opening("alice").Flight) // one that is refused may have been closed already
		return worker
	}
	testbed.WantEnd(t, ask())
	b.reload(fmt.Sprintf(table, lab.Client4+"/32"), "ok")
	lab.Check(t, fake.Expect(ask(), []byte(`{"success":true,"user":"alice"}`)))
}
