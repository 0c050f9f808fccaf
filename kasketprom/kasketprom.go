// Package kasketprom exports a cache's Stats and Status to Prometheus:
//
//	prometheus.MustRegister(kasketprom.NewCollector(cache))
//
// The metrics are named gorm_kasket_*. Their labels are tables, store nodes,
// states and reasons for a bypass, and never keys or values.
package kasketprom

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kasket-go/kasket"
)

// NewCollector returns a collector for cache, which need not be in use yet.
//
// Each scrape asks the store and the database for their state, and waits two
// seconds at most. If that fails the counts are still exported, and
// gorm_kasket_status_up is 0.
//
// To register several caches, give each a label with [prometheus.WrapRegistererWith].
func NewCollector(cache *kasket.Cache) prometheus.Collector {
	c := &collector{cache: cache}
	c.stats = newStatsMetrics(&c.descriptions)
	c.status = newStatusMetrics(&c.descriptions)
	return c
}

type collector struct {
	descriptions descriptions
	cache        *kasket.Cache
	stats        statsMetrics
	status       statusMetrics
}

// Describe implements [prometheus.Collector].
func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range c.descriptions {
		out <- d
	}
}

// Collect implements [prometheus.Collector].
func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.stats.collect(out, c.cache)
	c.status.collect(out, c.cache)
}

// descriptions lists the metrics as they are defined.
type descriptions []*prometheus.Desc

func (ds *descriptions) counter(name, help string, labels ...string) metric {
	return ds.add(prometheus.CounterValue, name+"_total", help, labels)
}

func (ds *descriptions) gauge(name, help string, labels ...string) metric {
	return ds.add(prometheus.GaugeValue, name, help, labels)
}

func (ds *descriptions) add(kind prometheus.ValueType, name, help string, labels []string) metric {
	desc := prometheus.NewDesc("gorm_kasket_"+name, help, labels, nil)
	*ds = append(*ds, desc)
	return metric{desc, kind}
}

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func (m metric) at(value float64, labels ...string) prometheus.Metric {
	for i := range labels {
		labels[i] = label(labels[i])
	}
	return prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
}

// label makes any name a valid label value.
func label(name string) string { return strings.ToValidUTF8(name, "?") }
