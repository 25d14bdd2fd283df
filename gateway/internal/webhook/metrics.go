package webhook

import "github.com/prometheus/client_golang/prometheus"

var (
	eventsDesc  = prometheus.NewDesc("mmgate_webhook_events_total", "Events that were delivered, or lost.", []string{"webhook", "result"}, nil)
	queuedDesc  = prometheus.NewDesc("mmgate_webhook_queued", "Events that wait.", []string{"webhook"}, nil)
	failingDesc = prometheus.NewDesc("mmgate_webhook_failing", "1 while events wait because the latest attempt failed.", []string{"webhook"}, nil)
)

// Describe implements prometheus.Collector.
func (s *Sender) Describe(out chan<- *prometheus.Desc) {
	out <- eventsDesc
	out <- queuedDesc
	out <- failingDesc
}

// Collect implements prometheus.Collector.
func (s *Sender) Collect(out chan<- prometheus.Metric) {
	for _, w := range s.Status() {
		failing := 0.0
		if w.Error != "" {
			failing = 1
		}
		out <- prometheus.MustNewConstMetric(eventsDesc, prometheus.CounterValue, float64(w.Delivered), w.Name, "delivered")
		out <- prometheus.MustNewConstMetric(eventsDesc, prometheus.CounterValue, float64(w.Lost), w.Name, "lost")
		out <- prometheus.MustNewConstMetric(queuedDesc, prometheus.GaugeValue, float64(w.Queued), w.Name)
		out <- prometheus.MustNewConstMetric(failingDesc, prometheus.GaugeValue, failing, w.Name)
	}
}
