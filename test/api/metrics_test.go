package api

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

// families parses the metrics as Prometheus's own library does.
func (b *bot) families() map[string]*dto.MetricFamily {
	b.t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(b.Metrics()))
	lab.Check(b.t, err)
	return families
}

func TestMetricsCountWhatClientsDid(t *testing.T) {
	b := startBot(t, "")
	b.add("alice")
	b.add("idle")
	c := b.Connect(testbed.Rekeyed, "alice")
	lab.Check(t, c.Download(50_000))
	equal(t, "a stranger is served", b.Serves(mt.Secret("stranger")), false)

	b.WaitMetric(float64(c.WireReceived.Load()), "mmgate_listener_bytes_total", `listener=":445"`, `direction="down"`)
	b.WaitMetric(float64(c.WireSent.Load()), "mmgate_listener_bytes_total", `listener=":445"`, `direction="up"`)
	b.WaitMetric(1, "mmgate_backend_connections", `pool="rekeyed"`, `backend="127.0.0.1:8090"`)
	b.WaitMetric(1, "mmgate_refused_total", `listener=":443"`, `reason="stranger"`)
	for name, want := range map[string]float64{
		"mmgate_users": 2, "mmgate_users_online": 1, "mmgate_connections": 1, "mmgate_masked_total": 1, "mmgate_store_ok": 1,
		"mmgate_handshake_seconds_count": 1, "mtprotoproxy_connects_all": 2, "mtprotoproxy_connects_bad": 1, "mtprotoproxy_user_connects_curr": 1,
	} {
		b.WaitMetric(want, name)
	}
	equal(t, "a user who never came has series", strings.Contains(b.Metrics(), `user="idle"`), false)
}

func TestPerUserSeriesCanBeTurnedOff(t *testing.T) {
	b := startBot(t, "[metrics]\nper_user = false")
	b.add("alice")
	b.Connect(testbed.Direct, "alice")
	b.WaitMetric(1, "mtprotoproxy_connects_all")
	equal(t, "a user is named", strings.Contains(b.Metrics(), "alice"), false)
}

var (
	metricName = regexp.MustCompile(`\b(?:mmgate|mtprotoproxy|process|go)_\w*\w`)
	labelUse   = regexp.MustCompile(`by \(([^)]*)\)|\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
	labelMatch = regexp.MustCompile(`(reason|result)=~?"([^"]*)"`)
)

func TestDashboardAlertsAndManualUseTheNamesThatAreExported(t *testing.T) {
	certs := "[tls]\ncerts = " + pki.NewCA(t).For("example.org").TOML() + "\n"
	webhook := "[[webhook]]\nurl = \"http://127.0.0.1:9\"\nsecret = \"whsec_" + strings.Repeat("A", 32) + "\"\n"
	b := newBot(t, certs+webhook+"[fleet]\nredis = \"redis://127.0.0.1:6379\"\n[users.secrets]\nalice = \""+mt.Secret("alice")+`"`)
	b.Edge.Redis(6379)
	b.Start()
	b.Connect(testbed.Spliced, "alice")
	families, text := b.families(), b.Metrics()
	read := func(path string) string {
		content, err := os.ReadFile(filepath.Join(lab.Root(t), path))
		lab.Check(t, err)
		return string(content)
	}

	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	lab.Check(t, json.Unmarshal([]byte(read("scripts/grafana/dashboard.json")), &dashboard))
	queries := strings.Split(read("scripts/grafana/alerts.yml"), "- alert: ")[2:] // past the comment, and the one about Prometheus's own "up"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr+" "+target.LegendFormat)
		}
	}
	equal(t, "there are queries to check", len(queries) > 30, true)
	for _, query := range queries {
		if err := checkQuery(query, families, text); err != nil {
			t.Errorf("%v, in %s", err, query)
		}
	}

	manual := metricName.FindAllString(read("docs/monitoring.md"), -1)
	for name := range families {
		if strings.HasPrefix(name, "m") && !slices.Contains(manual, name) {
			t.Errorf("docs/monitoring.md lacks %s", name)
		}
	}
	// These have series only with a middle proxy, several ways out, or a block.
	conditional := []string{"mmgate_middle_links", "mmgate_egress_links", "mmgate_egress_up", "mmgate_block_customers", "mmgate_block_start_time_seconds"}
	for _, name := range manual {
		if families[name] == nil && !slices.Contains(conditional, name) {
			t.Errorf("docs/monitoring.md has %s, which is not exported", name)
		}
	}
}

// checkQuery reports a metric, a label or a label's value that is not exported.
func checkQuery(query string, families map[string]*dto.MetricFamily, text string) error {
	labels := []string{"instance", "le"}
	for _, name := range metricName.FindAllString(query, -1) {
		family := families[strings.TrimSuffix(name, "_bucket")]
		if family == nil {
			return fmt.Errorf("there is no metric %s", name)
		}
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
	}
	for _, use := range labelUse.FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(use[1]+use[2], ", ") {
			if !slices.Contains(labels, label) {
				return fmt.Errorf("there is no label %s", label)
			}
		}
	}
	for _, match := range labelMatch.FindAllStringSubmatch(query, -1) {
		for value := range strings.SplitSeq(match[2], "|") {
			if !strings.Contains(text, fmt.Sprintf("%s=%q", match[1], value)) {
				return fmt.Errorf("%s is never %q", match[1], value)
			}
		}
	}
	return nil
}
