package logs

import "github.com/prometheus/client_golang/prometheus"

var droppedLines = prometheus.NewDesc("mmgate_log_lines_dropped_total", "Log lines lost to a slow or failing output.", []string{"log"}, nil)

// Collector implements prometheus.Collector for a gateway's logs.
type Collector struct {
	Log    *Log
	Access *AccessSet
}

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) { out <- droppedLines }

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(droppedLines, prometheus.CounterValue, float64(c.Log.Dropped()), "gateway")
	out <- prometheus.MustNewConstMetric(droppedLines, prometheus.CounterValue, float64(c.Access.Dropped()), "access")
}
