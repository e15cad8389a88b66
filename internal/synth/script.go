package synth

import (
	"fmt"

	"sluice/internal/trace"
)

const (
	// hiddenShare of the choices show only once a layer's own attention has nudged them. A predictor that
	// runs the router a layer early misses those, as it misses about so many on the real model.
	hiddenShare = 0.15
	// decoyReach is how many steps away a decoy may have been chosen.
	decoyReach = 200
)

// script is what one layer's router sees, by expert and step: a score, plus nudgeGain times a nudge.
// The sum is at least 3 for the experts to choose, and at most 0 for the others.
type script struct {
	scores [replayExperts][steps]float32
	nudges [replayExperts][steps]int8
}

func newScript(routing *trace.Trace, layer int) *script {
	s, rng := new(script), newGenerator(fmt.Sprint("script ", layer))
	chosen := func(step int) []int16 { return routing.At(step%routing.Tokens(), layer) }
	// A wrong guess should look like a real one, so a decoy is an expert that is chosen nearby, if any is free.
	decoy := func(step int) int {
		for try := 0; ; try++ {
			expert := int(chosen(max(0, step-decoyReach) + rng.below(2*decoyReach))[rng.below(replayUsed)])
			if try > 100 {
				expert = rng.below(replayExperts)
			}
			if s.scores[expert][step] == 0 {
				return expert
			}
		}
	}
	for step := range steps {
		for _, expert := range chosen(step) {
			s.scores[expert][step] = rng.between(3, 5)
		}
		for _, expert := range chosen(step) {
			if rng.between(0, 1) < hiddenShare {
				other := decoy(step)
				s.scores[expert][step], s.nudges[expert][step] = 0.5, 1
				s.scores[other][step], s.nudges[other][step] = rng.between(2.5, nudgeGain), -1
			}
		}
	}
	return s
}
