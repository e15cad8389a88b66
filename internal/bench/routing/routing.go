// Package routing replays recorded expert choices through reference policies, which the server's
// own are judged against. Each gives every layer the same number of slots and starts cold.
package routing

import (
	"math"
	"slices"
)

// Layer is the experts that one layer chose, token by token.
type Layer [][]int16

// Policy returns a layer's ranking: after each use of an expert, it gives the expert's new worth.
// The resident expert of least worth is evicted.
type Policy func(layer Layer, experts int) func(token int, expert int16) float64

// LRU evicts the expert that was used longest ago. One token's experts tie.
func LRU(Layer, int) func(int, int16) float64 {
	return func(token int, _ int16) float64 { return float64(token) }
}

// halfLife is the number of tokens after which a use counts half.
const halfLife = 16

// UseCount evicts the expert with the lowest decaying count of uses. Counts outlive eviction.
func UseCount(_ Layer, experts int) func(int, int16) float64 {
	// Weighting new uses up ranks the same as decaying old ones. Logarithms keep that in range.
	logs := slices.Repeat([]float64{math.Inf(-1)}, experts)
	return func(token int, expert int16) float64 {
		now := float64(token) / halfLife
		logs[expert] = now + math.Log2(1+math.Exp2(logs[expert]-now))
		return logs[expert]
	}
}

// Belady evicts the expert whose next use is furthest off. With equal slots in each layer,
// no policy that loads on demand misses less.
func Belady(layer Layer, experts int) func(int, int16) float64 {
	uses := make([][]int, experts)
	for token, chosen := range layer {
		for _, expert := range chosen {
			uses[expert] = append(uses[expert], token)
		}
	}
	return func(_ int, expert int16) float64 {
		if uses[expert] = uses[expert][1:]; len(uses[expert]) == 0 {
			return math.Inf(-1)
		}
		return -float64(uses[expert][0])
	}
}

// Replay counts one layer's hits and misses. A token's experts cannot evict one another,
// so slots must be at least the number that it chooses.
func Replay(policy Policy, layer Layer, experts, slots int) (hits, misses int64) {
	rank := policy(layer, experts)
	worth := make([]float64, experts)
	loaded := make([]bool, experts)
	var resident, missing []int16
	for token, chosen := range layer {
		missing = missing[:0]
		for _, expert := range chosen {
			worth[expert] = math.Inf(1)
			if !loaded[expert] {
				missing = append(missing, expert)
			}
		}
		hits, misses = hits+int64(len(chosen)-len(missing)), misses+int64(len(missing))
		for _, expert := range missing {
			loaded[expert] = true
			if len(resident) < slots {
				resident = append(resident, expert)
				continue
			}
			victim := leastWorth(resident, worth)
			loaded[resident[victim]], resident[victim] = false, expert
		}
		for _, expert := range chosen {
			worth[expert] = rank(token, expert)
		}
	}
	return hits, misses
}

func leastWorth(resident []int16, worth []float64) (slot int) {
	least := math.Inf(1)
	for i, expert := range resident {
		if worth[expert] < least {
			slot, least = i, worth[expert]
		}
	}
	return slot
}
