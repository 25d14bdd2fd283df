package api

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

var spec struct {
	sync.Mutex // the library compiles patterns as it goes
	*openapi3.T
}

// loadSpec returns the description. The caller holds its lock.
func loadSpec(t *testing.T) *openapi3.T {
	if spec.T == nil {
		doc, err := openapi3.NewLoader().LoadFromFile(filepath.Join(lab.Root(t), "gateway/internal/admin/openapi.yaml"))
		lab.Check(t, err)
		lab.Check(t, doc.Validate(context.Background()))
		spec.T = doc
	}
	return spec.T
}

func findOperation(doc *openapi3.T, r *http.Request) (name string, op *openapi3.Operation) {
	segments := strings.Split(strings.TrimSuffix(r.URL.EscapedPath(), "/"), "/")
	for path, item := range doc.Paths.Map() {
		if slices.EqualFunc(strings.Split(path, "/"), segments, func(want, got string) bool { return want == got || strings.HasPrefix(want, "{") }) {
			return r.Method + " " + path, item.GetOperation(r.Method)
		}
	}
	return "", nil
}

// conform fails the test for an answer that the description does not allow, and
// for an accepted request that it does not describe.
func (b *bot) conform(r *http.Request, body string, a answer) {
	b.t.Helper()
	spec.Lock()
	defer spec.Unlock()
	doc := loadSpec(b.t)
	name, op := findOperation(doc, r)
	response := doc.Components.Responses["Error"]
	if op != nil && op.Responses.Status(a.Status) != nil {
		response, b.called[name] = op.Responses.Status(a.Status), true
		aboutTheBody := func(warning string) bool { return !strings.Contains(warning, "rekey") }
		if !slices.ContainsFunc(a.Warnings, aboutTheBody) && body != "" {
			b.fits("the request of "+name, op.RequestBody.Value.Content.Get("application/json").Schema, body)
		}
	}
	kind, _, _ := mime.ParseMediaType(a.header.Get("Content-Type"))
	content := response.Value.Content.Get(kind)
	if content == nil {
		b.t.Fatalf("%s %s: status %d with %q is not described", r.Method, r.URL, a.Status, kind)
	}
	b.fits("the answer of "+name, content.Schema, a.body)
}

func (b *bot) fits(what string, schema *openapi3.SchemaRef, text string) {
	b.t.Helper()
	if schema == nil {
		return
	}
	var value any
	lab.Check(b.t, json.Unmarshal([]byte(text), &value))
	if err := schema.Value.VisitJSON(value); err != nil {
		b.t.Errorf("%s: %v", what, err)
	}
	if extra := undescribed("", schema.Value, value); extra != nil {
		b.t.Errorf("%s has fields that are not described: %v", what, extra)
	}
}

// undescribed lists the fields that the schema, which allows any, does not name.
func undescribed(at string, schema *openapi3.Schema, value any) (extra []string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			extra = append(extra, undescribed(at+"[]", schema.Items.Value, item)...)
		}
	case map[string]any:
		known := openapi3.Schemas{}
		maps.Copy(known, schema.Properties)
		for _, part := range schema.AllOf {
			maps.Copy(known, part.Value.Properties)
		}
		for name, field := range value {
			if known[name] == nil {
				extra = append(extra, at+"."+name)
			} else {
				extra = append(extra, undescribed(at+"."+name, known[name].Value, field)...)
			}
		}
	}
	return extra
}

func TestEveryDescribedOperationAnswersAsDescribed(t *testing.T) {
	b := newBot(t, "[fleet]\nredis = \"redis://127.0.0.1:6379\"\nname = \"one\"")
	b.Edge.Redis(6379)
	b.Start()
	b.WaitMetric(1, "mmgate_fleet_up")
	b.add("alice", `"max_tcp_conns": 1, "max_unique_ips": 2, "data_quota_bytes": 5000000, "quota_period": "monthly"`,
		`"expiration_rfc3339": "2100-01-01T00:00:00Z", "rate_limit_up_bps": 80000000, "rate_limit_down_bps": 80000000`)
	b.add("bob", `"user_ad_tag": "0123456789abcdef0123456789abcdef"`)
	b.Connect(testbed.Spliced, "alice")
	b.WantRefused(testbed.Direct, "", "alice", "user_connections")
	lab.Eventually(t, "the edge to describe itself", func() bool { return strings.Contains(b.must("GET", "/v1/fleet", "").body, "busiest") })

	b.must("PATCH", "/v1/users/bob", `{"extend_secs": 60, "reset_quota": true, "user_ad_tag": null}`)
	b.must("POST", "/v1/import", "name,quota\ncarol,1GB\n")
	b.must("GET", "/v1/usage?by=day,user,worker", "")
	for _, path := range strings.Fields(`users/bob/rotate-secret users/bob/disable users/bob/enable users/bob/reset-quota users/bob/kick
		backends/127.0.0.1:8083/drain backends/127.0.0.1:8083/resume`) {
		b.must("POST", "/v1/"+path, "")
	}
	b.must("DELETE", "/v1/users/bob", "")
	b.must("PATCH", "/v1/selection?search=carol", `{"note": "from a file"}`)
	b.must("DELETE", "/v1/selection?search=carol", "")

	spec.Lock()
	paths := loadSpec(t).Paths.Map()
	spec.Unlock()
	for path, item := range paths {
		if item.Get != nil {
			b.must("GET", strings.Replace(path, "{name}", "alice", 1), "")
		}
		for method := range item.Operations() {
			if name := fmt.Sprint(method, " ", path); !b.called[name] {
				t.Errorf("%s is described, but was never seen to succeed", name)
			}
		}
	}
}
