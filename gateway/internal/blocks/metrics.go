package blocks

import "github.com/prometheus/client_golang/prometheus"

// maxSeries bounds the blocks that get labels of their own. The largest come first.
const maxSeries = 100

var (
	blockLabels   = []string{"network", "mode", "stage"}
	alarmsDesc    = prometheus.NewDesc("mmgate_blocks", "Blocks of client networks that last, without hints.", nil, nil)
	customersDesc = prometheus.NewDesc("mmgate_block_customers", "Customers whom a block affects.", blockLabels, nil)
	sinceDesc     = prometheus.NewDesc("mmgate_block_start_time_seconds", "When a block began.", blockLabels, nil)
	stallsDesc    = prometheus.NewDesc("mmgate_stalls_total", "Customers' connections that were seen to stall.", []string{"mode", "stage"}, nil)
)

// Describe implements prometheus.Collector.
func (d *Detector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{alarmsDesc, customersDesc, sinceDesc, stallsDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (d *Detector) Collect(out chan<- prometheus.Metric) {
	alarms := 0
	for i, b := range d.Report().Blocks {
		if b.Alarm {
			alarms++
		}
		if b.Ended == nil && i < maxSeries {
			out <- prometheus.MustNewConstMetric(customersDesc, prometheus.GaugeValue, float64(b.Customers), b.Network, b.Mode, b.Stage)
			out <- prometheus.MustNewConstMetric(sinceDesc, prometheus.GaugeValue, float64(b.Since.Unix()), b.Network, b.Mode, b.Stage)
		}
	}
	out <- prometheus.MustNewConstMetric(alarmsDesc, prometheus.GaugeValue, float64(alarms))

	d.mu.Lock()
	stalls := d.stalls
	d.mu.Unlock()
	for m := range mode(modes) {
		for s := range Stage(stages) {
			out <- prometheus.MustNewConstMetric(stallsDesc, prometheus.CounterValue, float64(stalls[m][s]), m.String(), s.String())
		}
	}
}
