package moe

import (
	"fmt"
	"strings"
)

// Policies lists the eviction policies, the default first.
func Policies() []string { return []string{"decay", "lru"} }

// A policy values experts; the least valuable is evicted. Each layer keeps its own clock, so values
// compare across layers wherever a batch has got to.
type policy interface {
	observe(layer int, ids []int32, used int, r *rows)
	values(layer int) []float32
	// seed sets what is known of an expert from an earlier run; lasting gives it for the next.
	seed(k key, value float32)
	lasting(k key) float32
}

func newPolicy(name string, layers, experts, used int) (policy, error) {
	switch name {
	case "", "decay":
		return newDecay(layers, experts, used), nil
	case "lru":
		value := make([]float32, layers*experts)
		for i := range value {
			value[i] = -maxAge
		}
		return &lru{experts: experts, value: value}, nil
	}
	return nil, fmt.Errorf("there is no expert policy %q; choose from %s", name, strings.Join(Policies(), ", "))
}

// lru values an expert at minus its age in tokens.
type lru struct {
	experts int
	value   []float32
}

// maxAge keeps ages where float32 still counts in ones.
const maxAge = 1 << 20

func (l *lru) observe(layer int, ids []int32, used int, r *rows) {
	values := l.values(layer)
	for i := range values {
		values[i] = max(values[i]-float32(r.ticks), -maxAge)
	}
	tokens := len(ids) / used
	for i, expert := range ids {
		values[expert] = -float32(r.ticks) * float32(tokens-1-i/used) / float32(tokens)
	}
}

func (l *lru) values(layer int) []float32 { return l.value[layer*l.experts:][:l.experts] }
func (l *lru) lasting(k key) float32      { return 1 / (1 - l.value[k]) }
func (l *lru) seed(k key, value float32)  { l.value[k] = max(1-1/value, -maxAge) }
