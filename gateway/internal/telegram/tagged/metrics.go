package tagged

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/internal/telegram/middle"
)

var (
	tagOn = prometheus.NewDesc("mmgate_ad_tag_on",
		"1 while every listed DC has a middle proxy link.", nil, nil)
	tagOff = prometheus.NewDesc("mmgate_ad_tag_off",
		"1 for the reason why clients with an ad tag go direct to some or all DCs. All are 0 when there is no tag.", []string{"reason"}, nil)
	tagMissed = prometheus.NewDesc("mmgate_ad_tag_missed_total",
		"Clients with an ad tag that went direct for lack of a link.", nil, nil)
	linksOpen = prometheus.NewDesc("mmgate_middle_links",
		"Middle proxy links that take new clients.", []string{"dc"}, nil)
	wayLinks = prometheus.NewDesc("mmgate_egress_links",
		"Middle proxy links that take new clients, by way out. It is 0 for a way that cannot carry the tag.", []string{"way"}, nil)
	clientsOpen = prometheus.NewDesc("mmgate_tagged_clients",
		"Clients on middle proxy links.", nil, nil)
	bytesHeld = prometheus.NewDesc("mmgate_tagged_held_bytes",
		"Memory held for tagged clients' part-received packets and unread answers.", nil, nil)
)

// A Collector exports the state of the tag.
type Collector struct {
	Pool    *middle.Pool
	Carrier *Carrier
}

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{tagOn, tagOff, tagMissed, linksOpen, wayLinks, clientsOpen, bytesHeld} {
		out <- d
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	one := map[bool]int64{true: 1}
	status, stats := c.Pool.Status(), c.Carrier.Stats()
	gauge(tagOn, one[status.Wanted && status.Fault == nil])
	for _, cause := range middle.Causes() {
		gauge(tagOff, one[status.Fault != nil && status.Fault.Cause == cause], string(cause))
	}
	for _, dc := range status.DCs {
		gauge(linksOpen, int64(dc.Links), strconv.Itoa(dc.DC))
	}
	for name, way := range status.Ways {
		gauge(wayLinks, int64(way.Links), name)
	}
	gauge(clientsOpen, int64(stats.Clients))
	gauge(bytesHeld, stats.Held)
	out <- prometheus.MustNewConstMetric(tagMissed, prometheus.CounterValue, float64(stats.Missed))
}
