package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// A bot drives a bed through its API. Every answer that it gets is validated against the OpenAPI file.
type bot struct {
	*testbed.Bed
	t      *testing.T
	http   *http.Client // nil for the admin socket
	base   string
	header http.Header
	called map[string]bool // the operations that have succeeded
}

func newBot(t *testing.T, tables string) *bot {
	t.Parallel()
	return &bot{Bed: testbed.EveryPath(t, tables), t: t, base: "http://mmgate", header: http.Header{}, called: map[string]bool{}}
}

func startBot(t *testing.T, tables string) *bot {
	b := newBot(t, tables)
	b.Start()
	return b
}

type answer struct {
	Status int `json:"-"`
	header http.Header
	body   string

	Data     json.RawMessage
	Revision string
	Warnings []string
	Error    struct{ Code, Message string }
}

func (b *bot) do(method, path, body string) answer {
	b.t.Helper()
	request, err := http.NewRequest(method, b.base+path, strings.NewReader(body))
	lab.Check(b.t, err)
	request.Header = b.header.Clone()
	response, err := cmp.Or(b.http, &http.Client{Transport: b.Admin().Transport, Timeout: lab.Patience}).Do(request)
	lab.Check(b.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	lab.Check(b.t, err)
	a := answer{Status: response.StatusCode, header: response.Header, body: string(text)}
	_ = json.Unmarshal(text, &a) // conform fails for one that should be JSON and is not
	b.conform(request, body, a)
	return a
}

// must makes a request that has to succeed.
func (b *bot) must(method, path, body string) answer {
	b.t.Helper()
	a := b.do(method, path, body)
	if a.Status >= http.StatusMultipleChoices {
		b.t.Fatalf("%s %s: %d %s", method, path, a.Status, a.body)
	}
	return a
}

// refused makes a request that has to fail, with a message that holds the words.
func (b *bot) refused(method, path, body string, status int, code, words string) {
	b.t.Helper()
	a := b.do(method, path, body)
	if a.Status != status || a.Error.Code != code || !strings.Contains(a.Error.Message, words) {
		b.t.Errorf("%s %s %.80s: %d %s, want %d, %s and %q", method, path, body, a.Status, a.body, status, code, words)
	}
}

func data[T any](t *testing.T, a answer) (v T) {
	t.Helper()
	lab.Check(t, json.Unmarshal(a.Data, &v))
	return v
}

func get[T any](b *bot, path string) T {
	b.t.Helper()
	return data[T](b.t, b.must("GET", path, ""))
}

// user is spelled out here, so that a renamed field in the gateway fails a test.
type user struct {
	Name     string   `json:"username"`
	Enabled  bool     `json:"enabled"`
	Status   string   `json:"status"`
	Source   string   `json:"source"`
	MaxConns *int64   `json:"max_tcp_conns"`
	Quota    *int64   `json:"data_quota_bytes"`
	Expires  string   `json:"expiration_rfc3339"`
	Conns    int      `json:"current_connections"`
	Addrs    []string `json:"active_unique_ips_list"`
	Total    int64    `json:"total_octets"`
	Up       int64    `json:"octets_up"`
	Down     int64    `json:"octets_down"`
	Used     int64    `json:"used_bytes"`
	Links    struct{ Classic, Secure, TLS []string }
}

type usage struct {
	Day, Username, Worker string
	Total                 int64 `json:"total_octets"`
}

func userPath(name string) string { return "/v1/users/" + url.PathEscape(name) }

func (b *bot) user(name string) user {
	b.t.Helper()
	return get[user](b, userPath(name))
}

// add makes a user whose secret is mt.Secret(name). settings are members of a JSON object.
func (b *bot) add(name string, settings ...string) {
	b.t.Helper()
	quoted, err := json.Marshal(name)
	lab.Check(b.t, err)
	members := append(settings, fmt.Sprintf(`"username": %s, "secret": %q`, quoted, mt.Secret(name)))
	b.must("POST", "/v1/users", "{"+strings.Join(members, ", ")+"}")
}

func (b *bot) waitConns(name string, want int) {
	b.t.Helper()
	lab.EventuallyEqual(b.t, name+"'s connections", want, func() int { return b.user(name).Conns })
}

func (b *bot) waitTotal(name string, want int64) {
	b.t.Helper()
	lab.EventuallyEqual(b.t, name+"'s bytes", want, func() int64 { return b.user(name).Total })
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// forEachPath runs a test with a gateway of its own for each of testbed.Paths.
func forEachPath(t *testing.T, test func(*testing.T, *bot, testbed.Path)) {
	t.Parallel()
	for _, way := range testbed.Paths {
		t.Run(way.Name, func(t *testing.T) { test(t, startBot(t, ""), way) })
	}
}
