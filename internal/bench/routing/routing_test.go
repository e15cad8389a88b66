package routing

import (
	"math/bits"
	"math/rand/v2"
	"testing"
)

func TestPoliciesOnKnownSequences(t *testing.T) {
	cycle := Layer{{0}, {1}, {2}, {0}, {1}, {2}}
	favourite := Layer{{0}, {0}, {0}, {1}, {2}, {0}}
	for name, test := range map[string]struct {
		policy Policy
		layer  Layer
		misses int64
	}{
		"LRU thrashes on a cycle":   {LRU, cycle, 6},
		"Belady does not":           {Belady, cycle, 4},
		"LRU forgets a favourite":   {LRU, favourite, 4},
		"the use count keeps it":    {UseCount, favourite, 3},
		"a miss spares a later hit": {LRU, Layer{{0, 1}, {2, 0}}, 3},
	} {
		hits, misses := Replay(test.policy, test.layer, 3, 2)
		if misses != test.misses || int(hits+misses) != len(test.layer)*len(test.layer[0]) {
			t.Errorf("%s: %d hits and %d misses, want %d misses", name, hits, misses, test.misses)
		}
	}
}

// fewestMisses tries every choice of evictions.
func fewestMisses(layer Layer, slots int) int64 {
	cost := map[uint]int{0: 0}
	for _, chosen := range layer {
		var needed uint
		for _, expert := range chosen {
			needed |= 1 << expert
		}
		next := map[uint]int{}
		for resident, before := range cost {
			for kept := range resident + 1 {
				after, misses := kept&resident|needed, before+bits.OnesCount(needed&^resident)
				if known, ok := next[after]; bits.OnesCount(after) <= slots && (!ok || misses < known) {
					next[after] = misses
				}
			}
		}
		cost = next
	}
	fewest := len(layer) * slots
	for _, misses := range cost {
		fewest = min(fewest, misses)
	}
	return int64(fewest)
}

func TestBeladyIsOptimal(t *testing.T) {
	const experts = 6
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		layer, slots := make(Layer, 20), 2+random.IntN(3)
		for token := range layer {
			order := random.Perm(experts)
			layer[token] = []int16{int16(order[0]), int16(order[1])}
		}
		if _, misses := Replay(Belady, layer, experts, slots); misses != fewestMisses(layer, slots) {
			t.Fatalf("%d misses in %d slots on %v, and %d are possible", misses, slots, layer, fewestMisses(layer, slots))
		}
	}
}
