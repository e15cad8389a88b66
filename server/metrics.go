package server

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"sluice/engine"
)

// metrics counts requests. Labels are route patterns and resolved names, never a client's own text.
type metrics struct {
	registry                          *prometheus.Registry
	requests, tokens, phaseSeconds    *prometheus.CounterVec
	duration, queue, firstToken, step *prometheus.HistogramVec
}

func newMetrics(c Config) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), engines{c.Models})
	add := promauto.With(registry)
	add.NewGauge(prometheus.GaugeOpts{
		Name: "sluice_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": c.Version},
	}).Set(1)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Namespace: "sluice", Name: name, Help: help}, labels)
	}
	histogram := func(name, help, label string) *prometheus.HistogramVec {
		buckets := prometheus.ExponentialBuckets(0.005, 2, 19) // up to 22 minutes
		return add.NewHistogramVec(prometheus.HistogramOpts{Namespace: "sluice", Name: name, Help: help, Buckets: buckets}, []string{label})
	}
	return &metrics{
		registry:     registry,
		requests:     counter("requests_total", "Finished requests.", "route", "status"),
		tokens:       counter("tokens_total", "Tokens of finished requests. Cached, restored and computed are kinds of prompt token.", "model", "kind"),
		phaseSeconds: counter("phase_seconds_total", "Time that finished requests spent in prefill and in decode.", "model", "phase"),
		duration:     histogram("request_duration_seconds", "Time from a request's arrival to its last byte.", "route"),
		queue:        histogram("queue_seconds", "Time that requests waited for the engine.", "model"),
		firstToken:   histogram("time_to_first_token_seconds", "Time to a request's first token.", "model"),
		step:         histogram("inter_token_seconds", "Each request's median time between tokens.", "model"),
	}
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}

// observe counts a finished request; ran says that it reached the engine.
func (m *metrics) observe(r Record, ran bool) {
	m.requests.WithLabelValues(r.Route, strconv.Itoa(r.Status)).Inc()
	m.duration.WithLabelValues(r.Route).Observe(r.DurationMS / 1000)
	if !ran {
		return
	}
	model, stats := label(r.Model), r.Stats
	for kind, count := range map[string]int{
		"prompt": r.PromptTokens, "completion": r.CompletionTokens,
		"cached": r.CachedTokens, "restored": stats.KV.RestoredTokens, "computed": stats.KV.ComputedTokens,
	} {
		m.tokens.WithLabelValues(model, kind).Add(float64(max(count, 0)))
	}
	m.phaseSeconds.WithLabelValues(model, "prefill").Add(max(stats.PrefillMS, 0) / 1000)
	m.phaseSeconds.WithLabelValues(model, "decode").Add(max(stats.DecodeMS, 0) / 1000)
	m.queue.WithLabelValues(model).Observe(stats.QueueMS / 1000)
	if r.CompletionTokens > 0 {
		m.firstToken.WithLabelValues(model).Observe(stats.TTFTMS / 1000)
	}
	if r.CompletionTokens > 1 {
		m.step.WithLabelValues(model).Observe(stats.ITLMS.P50 / 1000)
	}
}

// label makes a model's name, which comes from a file's, the UTF-8 that Prometheus insists on.
func label(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

// engines reports each loaded engine's Snapshot at the time of the scrape.
type engines struct{ models Models }

// Describe sends nothing, which makes this an unchecked collector: models come and go.
func (engines) Describe(chan<- *prometheus.Desc) {}

func (c engines) Collect(out chan<- prometheus.Metric) {
	for name, e := range c.models.Loaded() {
		snapshot, model := e.Snapshot(), label(name)
		send(out, prometheus.Labels{"model": model}, engineSamples(e.Info(), snapshot))
		send(out, prometheus.Labels{"model": model, "phase": "prefill"}, expertSamples(snapshot.Experts.Prefill))
		send(out, prometheus.Labels{"model": model, "phase": "decode"}, expertSamples(snapshot.Experts.Decode))
	}
}

// sample is a counter if its name ends in _total, and else a gauge.
type sample struct {
	name, help string
	value      float64
}

func send(out chan<- prometheus.Metric, labels prometheus.Labels, samples []sample) {
	for _, s := range samples {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(s.name, "_total") {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("sluice_"+s.name, s.help, nil, labels), kind, s.value)
	}
}

func engineSamples(info engine.Info, s engine.Snapshot) []sample {
	return []sample{
		{"memory_planned_bytes", "Memory that the plan gives the model.", float64(info.MemoryBytes)},
		{"requests_running", "Requests being computed.", float64(s.Running)},
		{"requests_waiting", "Requests in the queue.", float64(s.Waiting)},
		{"preemptions_total", "Times that a running request gave way for lack of context.", float64(s.Preemptions)},
		{"expert_warm_bytes_total", "Bytes of experts read in the background, for no request.", float64(s.WarmBytes)},
		{"expert_pool_slots", "Experts that the pool can hold.", float64(s.PoolSlots)},
		{"expert_pool_resident", "Experts in the pool.", float64(s.PoolResident)},
		{"expert_pool_bytes", "Size of the pool.", float64(s.PoolBytes)},
		{"kv_tokens", "Context in use, by running requests and cached prefixes.", float64(s.KVTokens)},
		{"kv_capacity_tokens", "Size of the context.", float64(s.KVCapacity)},
		{"kv_evicted_tokens_total", "Cached tokens evicted from memory.", float64(s.KVEvictedTokens)},
		{"kv_checkpoint_bytes", "Memory held by checkpoints.", float64(s.CheckpointBytes)},
		{"kv_disk_bytes", "Size of the prefixes on disk.", float64(s.DiskBytes)},
		{"kv_disk_written_bytes_total", "Bytes of prefixes written to disk.", float64(s.DiskWrittenBytes)},
	}
}

func expertSamples(c engine.ExpertCounts) []sample {
	return []sample{
		{"expert_hits_total", "Lookups that found their expert ready.", float64(c.Hits)},
		{"expert_ram_hits_total", "Hits that were not in a GPU's own memory, but in RAM.", float64(c.RAMHits)},
		{"expert_misses_total", "Lookups that did not.", float64(c.Misses)},
		{"expert_stall_seconds_total", "Time that compute waited for experts.", c.StallMS / 1000},
		{"expert_ssd_bytes_total", "Bytes of experts read for requests.", float64(c.SSDBytes)},
		{"expert_ssd_read_seconds_total", "Time spent in those reads.", c.SSDReadMS / 1000},
		{"expert_prefetched_total", "Experts read ahead of need.", float64(c.Prefetched)},
		{"expert_prefetch_used_total", "Experts read ahead and then used.", float64(c.PrefetchUsed)},
	}
}
