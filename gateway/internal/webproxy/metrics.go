package webproxy

import "github.com/prometheus/client_golang/prometheus"

var (
	sessionsDesc      = prometheus.NewDesc("mmgate_web_sessions", "Open sessions of the WEB proxy.", nil, nil)
	sessionsTotalDesc = prometheus.NewDesc("mmgate_web_sessions_total", "Sessions that the WEB proxy has opened.", nil, nil)
	streamsDesc       = prometheus.NewDesc("mmgate_web_streams", "Open streams of the WEB proxy.", nil, nil)
	streamsTotalDesc  = prometheus.NewDesc("mmgate_web_streams_total", "Streams that the WEB proxy has opened.", nil, nil)
	heldDesc          = prometheus.NewDesc("mmgate_web_held_bytes", "Memory for the bytes that wait in WEB sessions.", nil, nil)
)

// Describe implements prometheus.Collector.
func (s *Server) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, out) }

// Collect implements prometheus.Collector.
func (s *Server) Collect(out chan<- prometheus.Metric) {
	s.mu.RLock()
	sessions := len(s.sessions)
	s.mu.RUnlock()
	out <- prometheus.MustNewConstMetric(sessionsDesc, prometheus.GaugeValue, float64(sessions))
	out <- prometheus.MustNewConstMetric(sessionsTotalDesc, prometheus.CounterValue, float64(s.sessionsTotal.Load()))
	out <- prometheus.MustNewConstMetric(streamsDesc, prometheus.GaugeValue, float64(s.streams.Load()))
	out <- prometheus.MustNewConstMetric(streamsTotalDesc, prometheus.CounterValue, float64(s.streamsTotal.Load()))
	out <- prometheus.MustNewConstMetric(heldDesc, prometheus.GaugeValue, float64(s.held.Load()))
}
