package main

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
)

// provider gives a queue the usual Prometheus series, with the buckets that Kubernetes' components use.
type provider struct{}

func gauge(name string) prometheus.Gauge {
	return prometheus.NewGauge(prometheus.GaugeOpts{Name: name})
}

func counter(name string) prometheus.Counter {
	return prometheus.NewCounter(prometheus.CounterOpts{Name: name})
}

func histogram(name string) prometheus.Histogram {
	buckets := prometheus.ExponentialBuckets(1e-8, 10, 10)
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Buckets: buckets})
}

func (provider) NewDepthMetric(string) workqueue.GaugeMetric { return gauge("depth") }

func (provider) NewAddsMetric(string) workqueue.CounterMetric { return counter("adds") }

func (provider) NewRetriesMetric(string) workqueue.CounterMetric { return counter("retries") }

func (provider) NewLatencyMetric(string) workqueue.HistogramMetric { return histogram("queued") }

func (provider) NewWorkDurationMetric(string) workqueue.HistogramMetric { return histogram("work") }

func (provider) NewUnfinishedWorkSecondsMetric(string) workqueue.SettableGaugeMetric {
	return gauge("unfinished")
}

func (provider) NewLongestRunningProcessorSecondsMetric(string) workqueue.SettableGaugeMetric {
	return gauge("longest")
}
