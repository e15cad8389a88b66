package dashboard

import (
	"maps"
	"net/http"
	"slices"
	"strconv"

	"sluice/engine"
)

// sample is what the page polls a few times a second. assets/api.js has the same types.
type sample struct {
	Loaded []string `json:"loaded"`
	// Model is nil if none is loaded.
	Model *model `json:"model"`
}

type model struct {
	Name         string `json:"name"`
	Architecture string `json:"architecture"`
	Quantization string `json:"quantization"`
	Parameters   int64  `json:"parameters"`
	FileBytes    int64  `json:"file_bytes"`
	Dense        bool   `json:"dense"`
	// ClockMS is when this was seen. The page sends it back as "since".
	ClockMS int64  `json:"clock_ms"`
	Running int    `json:"running"`
	Waiting int    `json:"waiting"`
	Totals  totals `json:"totals"`
	Memory  memory `json:"memory"`
	// Experts is nil without an expert cache.
	Experts *experts `json:"experts"`
}

// totals count from when the model was loaded.
type totals struct {
	Generated int64   `json:"generated"`
	Computed  int64   `json:"computed"`
	Hits      int64   `json:"hits"`
	Misses    int64   `json:"misses"`
	StallMS   float64 `json:"stall_ms"`
	SSDBytes  int64   `json:"ssd_bytes"`
}

// memory is in bytes, but for the tokens.
type memory struct {
	Ceiling       int64 `json:"ceiling"`
	Experts       int64 `json:"experts"`
	Weights       int64 `json:"weights"`
	Context       int64 `json:"context"`
	Runtime       int64 `json:"runtime"`
	Disk          int64 `json:"disk"`
	Tokens        int   `json:"tokens"`
	TokenCapacity int   `json:"token_capacity"`
}

type experts struct {
	Layers   int `json:"layers"`
	PerLayer int `json:"per_layer"`
	PerToken int `json:"per_token"`
	Resident int `json:"resident"`
	// States has one digit per expert, layer by layer.
	States string `json:"states"`
	// Chosen is the expert that the page asked about, if any.
	Chosen *expert `json:"chosen"`
}

type expert struct {
	Index      int    `json:"index"`
	Hits       uint32 `json:"hits"`
	Misses     uint32 `json:"misses"`
	Prefetches uint32 `json:"prefetches"`
}

func (d *Dashboard) serveSample(w http.ResponseWriter, r *http.Request) {
	query, loaded := r.URL.Query(), d.models.Loaded()
	s := sample{Loaded: slices.AppendSeq([]string{}, maps.Keys(loaded))}
	slices.Sort(s.Loaded)
	if name, e := choose(loaded, query.Get("model")); e != nil {
		// A page that has just opened has neither number, and one that is out of date still gets its sample.
		since, _ := strconv.ParseInt(query.Get("since"), 10, 64)
		chosen, err := strconv.Atoi(query.Get("expert"))
		if err != nil {
			chosen = -1
		}
		s.Model = describe(name, e, d.watchers.observe(e, since), chosen)
	}
	serveJSON(w, s)
}

func describe(name string, e *engine.Engine, o observation, chosen int) *model {
	info, plan, s := e.Info(), e.Plan(), o.snapshot
	m := &model{
		Name: name, Architecture: info.Architecture, Quantization: info.Quantization, Parameters: info.Parameters,
		FileBytes: info.FileBytes, Dense: plan.Experts == 0, ClockMS: o.clock, Running: s.Running, Waiting: s.Waiting,
		Totals: totals{
			Generated: s.GeneratedTokens, Computed: s.ComputedTokens, Hits: s.Experts.Hits, Misses: s.Experts.Misses,
			StallMS: s.Experts.StallMS, SSDBytes: s.Experts.SSDBytes + s.WarmBytes,
		},
		Memory: memory{
			Ceiling: plan.Ceiling, Weights: plan.Weights, Context: s.StateBytes, Runtime: plan.Runtime,
			Disk: s.DiskBytes, Tokens: s.KVTokens, TokenCapacity: s.KVCapacity,
		},
	}
	if len(o.activity) == 0 {
		// Without the cache, any experts are mapped whole.
		m.Memory.Experts = plan.Experts
		return m
	}
	m.Experts = describeExperts(plan, o, chosen)
	// Layers may differ in their experts' size, so this goes by the mean.
	m.Memory.Experts = plan.Experts * int64(m.Experts.Resident) / int64(len(o.activity))
	return m
}

func describeExperts(plan engine.Plan, o observation, chosen int) *experts {
	x := &experts{Layers: plan.ExpertLayers, PerLayer: plan.ExpertsPerLayer, PerToken: plan.ExpertsPerToken, States: o.states}
	for _, a := range o.activity {
		x.Resident += flag(a.Resident, 1)
	}
	if chosen >= 0 && chosen < len(o.activity) {
		a := o.activity[chosen]
		x.Chosen = &expert{chosen, a.Hits, a.Misses, a.Prefetches}
	}
	return x
}
