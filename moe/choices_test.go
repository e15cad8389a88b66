package moe

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func flatLayers(count int) []Layer { return slices.Repeat([]Layer{{0, 1}}, count) }

func TestDemandedReadsStartBeforeGuesses(t *testing.T) {
	r := newRig(t, 1, Config{Layers: flatLayers(2), Experts: 12, Used: 4, Depth: 1, Predictor: "router"})
	r.resize(0, 20)
	r.pool.Begin([]Share{{Tokens: 1, Outputs: 1, Decode: true}})
	r.pool.Route(0, []int32{0, 1, 2, 3})
	r.pool.Guess([]float32{9, 9, 9, 9, 0, 0, 0, 0, 0, 0, 0, 0})
	var layers []int
	for len(r.inFlight) > 0 {
		layers = append(layers, r.inFlight[0].Layer)
		r.pool.collect(1)
		r.pool.pump()
	}
	if !slices.Equal(layers, []int{0, 0, 0, 0, 1, 1, 1, 1}) {
		t.Errorf("reads started for layers %v", layers)
	}
}

func TestAutoGuessesOnlyWhileItPays(t *testing.T) {
	r := newRig(t, 1, Config{Layers: flatLayers(8), Experts: 32, Used: 2, Depth: 8, Predictor: "auto"})
	r.resize(0, 32)
	// guessing decodes until the pool has settled, and counts which of the last hundred tokens it guessed for.
	guessing := func(routing func() [][]int32) (tokens int) {
		for token := range 1000 {
			if _, err := r.decode(routing()); err != nil {
				t.Fatal(err)
			}
			if token >= 900 && r.pool.WantsGuess() {
				tokens++
			}
		}
		return tokens
	}
	same := r.route(1)
	if tokens := guessing(func() [][]int32 { return same }); tokens > 10 {
		t.Errorf("it guessed for %d of 100 tokens that all hit", tokens)
	}
	if tokens := guessing(func() [][]int32 { return r.route(1) }); tokens < 100 {
		t.Errorf("it guessed for %d of 100 tokens that miss", tokens)
	}
}

func TestAPromptSparesWhatAReplyUses(t *testing.T) {
	r := newRig(t, 1, Config{Layers: flatLayers(4), Experts: 64, Used: 2, Depth: 8, Predictor: "none"})
	r.resize(0, 4*16)
	reply := slices.Repeat([][]int32{{62, 63}}, 4)
	for round := range 30 {
		shares, routing := []Share{{Tokens: 1, Outputs: 1, Decode: true}}, slices.Clone(reply)
		if round >= 20 {
			shares = append(shares, Share{Sequence: 1, Tokens: 200, Outputs: 200})
			for layer, prompt := range r.route(200) {
				routing[layer] = slices.Concat(reply[layer], prompt)
			}
		}
		if _, err := r.batch(shares, routing); err != nil || round > 0 && shares[0].Misses > 0 {
			t.Errorf("round %d: the reply had %d misses, and the error %v", round, shares[0].Misses, err)
		}
	}
}

func TestDecayMissesLessThanLRU(t *testing.T) {
	const layers, experts, tokens = 4, 64, 2000
	random := rand.New(rand.NewPCG(1, 1))
	popular, routing := rand.NewZipf(random, 1.2, 4, experts-1), make([][]int16, tokens*layers)
	for i := range routing {
		for len(routing[i]) < 4 {
			if expert := int16(popular.Uint64()); !slices.Contains(routing[i], expert) {
				routing[i] = append(routing[i], expert)
			}
		}
	}
	misses := map[string]int64{}
	for _, policy := range Policies() {
		var err error
		c := ReplayConfig{Layers: layers, Experts: experts, Slots: 16, Policy: policy}
		if _, misses[policy], err = Replay(c, tokens, func(token, layer int) []int16 { return routing[token*layers+layer] }); err != nil {
			t.Fatal(err)
		}
	}
	if misses["decay"]*10 > misses["lru"]*9 {
		t.Errorf("misses: %v", misses)
	}
}
