package engine

import (
	"math"
	"slices"
	"time"

	"sluice/moe"
)

// meter gathers one request's Stats.
type meter struct {
	stats      Stats
	tokenBytes int64
	// cells counts the request's tokens, with shared ones counted once.
	cells                                    int
	arrived, admitted, firstToken, lastToken time.Time
	// gaps are the milliseconds between consecutive tokens of a choice.
	gaps []float64
}

// token records a generated token. previous is when its choice had the one before, or zero.
func (m *meter) token(previous time.Time) time.Time {
	m.lastToken = time.Now()
	if m.firstToken.IsZero() {
		m.firstToken = m.lastToken
	}
	if !previous.IsZero() {
		m.gaps = append(m.gaps, milliseconds(m.lastToken.Sub(previous)))
	}
	m.stats.CompletionTokens++
	m.cells++
	return m.lastToken
}

func (m *meter) finish() Stats {
	s, now := m.stats, time.Now()
	if m.admitted.IsZero() {
		m.admitted = now
	}
	if m.firstToken.IsZero() {
		m.firstToken, m.lastToken = now, now
	}
	s.QueueMS, s.TTFTMS = milliseconds(m.admitted.Sub(m.arrived)), milliseconds(m.firstToken.Sub(m.arrived))
	s.PrefillMS, s.DecodeMS = milliseconds(m.firstToken.Sub(m.admitted)), milliseconds(m.lastToken.Sub(m.firstToken))
	s.PrefillTPS, s.DecodeTPS = ratio(1000*float64(s.KV.ComputedTokens), s.PrefillMS), ratio(1000*float64(len(m.gaps)), s.DecodeMS)
	if slices.Sort(m.gaps); len(m.gaps) > 0 {
		at := func(share float64) float64 { return m.gaps[int(math.Ceil(share*float64(len(m.gaps))))-1] }
		s.ITLMS = Percentiles{at(0.50), at(0.95), at(0.99)}
	}
	s.KV.Bytes = int64(m.cells) * m.tokenBytes
	return s
}

// add counts work in one phase and in the total.
func (s *ExpertStats) add(decode bool, c moe.Counters, stall, reading time.Duration) {
	phase := &s.Prefill
	if decode {
		phase = &s.Decode
	}
	for _, counts := range [...]*ExpertCounts{phase, &s.ExpertCounts} {
		counts.Hits += c.Hits
		counts.RAMHits += c.NearHits
		counts.Misses += c.Misses
		counts.HitRate = ratio(float64(counts.Hits), float64(counts.Hits+counts.Misses))
		counts.StallMS += milliseconds(stall)
		counts.SSDBytes += c.Bytes
		counts.SSDReadMS += milliseconds(reading)
		counts.Prefetched += c.Prefetched
		counts.PrefetchUsed += c.PrefetchUsed
	}
}

// bill gives a batch's counters to its requests. Each of them sat through the whole of its waits,
// which the process's totals count once.
func (e *Engine) bill(batch []work, waits moe.Waits) {
	for i, w := range batch {
		counters := e.experts.shares[i].Counters
		first := !slices.ContainsFunc(batch[:i], func(other work) bool { return other.job == w.job })
		e.totals.Experts.add(w.decode, counters, when(i == 0, waits.Stall), when(i == 0, waits.Reading))
		w.job.meter.stats.Experts.add(w.decode, counters, when(first, waits.Stall), when(first, waits.Reading))
	}
}

func when(condition bool, d time.Duration) time.Duration {
	if condition {
		return d
	}
	return 0
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}
