package engine

// Stats says where one request's time and bytes went.
type Stats struct {
	QueueMS    float64     `json:"queue_ms"`
	TTFTMS     float64     `json:"ttft_ms"`
	PrefillMS  float64     `json:"prefill_ms"`
	DecodeMS   float64     `json:"decode_ms"`
	PrefillTPS float64     `json:"prefill_tps"`
	DecodeTPS  float64     `json:"decode_tps"`
	ITLMS      Percentiles `json:"itl_ms"`
	Experts    ExpertStats `json:"experts"`
	KV         KVStats     `json:"kv"`

	// PromptTokens counts each prompt once, however many branches it has.
	PromptTokens int `json:"-"`
	// CompletionTokens counts generated tokens over all choices.
	CompletionTokens int `json:"-"`
}

// Percentiles summarizes a distribution.
type Percentiles struct {
	P50 float64 `json:"p50"`
	P95 float64 `json:"p95"`
	P99 float64 `json:"p99"`
}

// ExpertStats is the expert cache's work, in total and by phase.
type ExpertStats struct {
	ExpertCounts
	Prefill ExpertCounts `json:"prefill"`
	Decode  ExpertCounts `json:"decode"`
}

// ExpertCounts counts lookups: one token choosing one expert in one layer.
type ExpertCounts struct {
	Hits         int64   `json:"hits"`
	Misses       int64   `json:"misses"`
	HitRate      float64 `json:"hit_rate"`
	StallMS      float64 `json:"stall_ms"`
	SSDBytes     int64   `json:"ssd_bytes"`
	SSDReadMS    float64 `json:"ssd_read_ms"`
	Prefetched   int64   `json:"prefetched"`
	PrefetchUsed int64   `json:"prefetch_used"`
	// RAMHits of the Hits were not in a GPU's own memory, but in RAM.
	RAMHits int64 `json:"ram_hits"`
}

// KVStats says where a request's prompt tokens came from.
type KVStats struct {
	// CachedTokens were not computed for this request; RestoredTokens of them came from disk.
	CachedTokens   int `json:"cached_tokens"`
	ComputedTokens int `json:"computed_tokens"`
	RestoredTokens int `json:"restored_tokens"`
	Branches       int `json:"branches"`
	// Bytes is the context memory of the request's tokens, with shared ones counted once.
	Bytes int64 `json:"bytes"`
}

// Snapshot is the whole process's state and totals since it started.
type Snapshot struct {
	// Running counts branches, and Waiting requests that have not started.
	Running, Waiting int
	Preemptions      int64
	// GeneratedTokens were sampled; ComputedTokens are those of prompts that were not cached.
	GeneratedTokens, ComputedTokens int64
	// Experts is the sum over all requests, with time that they shared counted once.
	// WarmBytes were read in the background, for none of them.
	Experts   ExpertStats
	WarmBytes int64
	// PoolSlots can each hold an expert, in PoolBytes; PoolResident do.
	PoolSlots, PoolResident int
	PoolBytes               int64
	// KVTokens of KVCapacity are in use, by running requests and cached prefixes.
	KVTokens, KVCapacity int
	KVEvictedTokens      int64
	// StateBytes is the memory that the context has taken, of which CheckpointBytes are checkpoints.
	StateBytes, CheckpointBytes int64
	// DiskBytes is the size of the persisted prefixes.
	DiskBytes, DiskWrittenBytes int64
}
