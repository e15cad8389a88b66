// Package grammar writes GBNF from JSON Schema, and checks GBNF before llama.cpp sees it.
package grammar

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Limits on a grammar. llama.cpp parses and matches by recursion on a C stack, expands
// repetitions in memory, and follows every way of reading the text without sharing work.
const (
	maxBytes    = 2 << 20
	maxNesting  = 64        // groups inside groups
	maxRepeat   = 2000      // llama.cpp's own bound on {m,n}
	maxElements = 500_000   // after expansion
	maxCopied   = 2_000_000 // elements over all the choices of a request
	maxDescent  = 1024      // rules entered without consuming a character
	maxFanOut   = 16_384    // steps taken without consuming a character
	maxSurvey   = 1 << 24   // the sum of all rules' fan-outs, which llama.cpp walks at load
	maxStacks   = 4096      // readings of the text that are open at once
	maxReadings = 512       // of those, the ones that wait at one place in the grammar

	unbounded = math.MaxInt
)

type verdict struct {
	elements int
	err      error
}

var verdicts, _ = lru.New[[sha256.Size]byte, verdict](256)

// Check reports why a grammar must not reach llama.cpp, or nil if it may.
func Check(gbnf string) error { return CheckCopies(gbnf, 1) }

// CheckCopies is Check for a grammar that this many choices follow, each with a copy of its own.
func CheckCopies(gbnf string, copies int) error {
	if len(gbnf) > maxBytes {
		return fmt.Errorf("the grammar has %d bytes, and the limit is %d; shorten it", len(gbnf), maxBytes)
	}
	key := sha256.Sum256([]byte(gbnf))
	v, known := verdicts.Get(key)
	if !known {
		v.elements, v.err = check(gbnf)
		verdicts.Add(key, v)
	}
	if v.err == nil && v.elements*copies > maxCopied {
		return fmt.Errorf("the grammar expands to %d elements for each of %d choices, and the limit is %d in all; ask for fewer", v.elements, copies, maxCopied)
	}
	return v.err
}

func check(gbnf string) (elements int, err error) {
	if strings.ContainsRune(gbnf, 0) || !utf8.ValidString(gbnf) {
		return 0, errors.New("the grammar holds a NUL byte or is not UTF-8")
	}
	p, err := parse(gbnf)
	if err != nil {
		return 0, err
	}
	if _, ok := p.ids["root"]; !ok {
		return 0, errors.New(`the grammar has no rule named "root"`)
	}
	for _, step := range []func(*program) error{checkDefined, checkFanOut, checkFinite, checkAmbiguity} {
		if err := step(p); err != nil {
			return 0, err
		}
	}
	return p.elements, nil
}

// ruleError blames one rule, so that a Builder can name the part of a schema behind it.
type ruleError struct{ rule, fault string }

func (e *ruleError) Error() string { return fmt.Sprintf("rule %.80q %s", e.rule, e.fault) }

const (
	faultLoop = "can reach itself without consuming a character (left recursion, or a loop over " +
		"something that may be empty); make it consume one first"
	faultWide      = "opens too many alternatives at once; factor out their common beginnings"
	faultEndless   = "can never finish; give its recursion a way out"
	faultAmbiguous = "can read one text in ever more ways; make its alternatives differ before they repeat or recurse"
)

func checkDefined(p *program) error {
	for _, r := range p.rules {
		if r.options == nil {
			return &ruleError{r.name, "is used but not defined"}
		}
	}
	return nil
}

// fanOut is the cost of llama_grammar_advance_stack from some point to the end of its rule.
type fanOut struct {
	steps, depth int
	empties      int // the ways to get there without a character
}

type survey struct {
	*program
	costs   []fanOut
	entered []bool
	err     error
}

func checkFanOut(p *program) error {
	s := survey{program: p, costs: make([]fanOut, len(p.rules)), entered: make([]bool, len(p.rules))}
	total := 0
	for id, r := range p.rules {
		if total += s.enter(id, 0).steps; total > maxSurvey {
			s.fail(id, faultWide)
		}
		// Matching also resumes after each element. Later ones go first, so a run costs linear time.
		for _, option := range r.options {
			after := fanOut{empties: 1}
			for i := len(option) - 1; i >= 0 && s.err == nil; i-- {
				after = s.then(id, s.element(option[i], 0), after)
			}
		}
		if s.err != nil {
			return s.err
		}
	}
	return nil
}

func (s *survey) fail(id int, fault string) fanOut {
	if s.err == nil {
		s.err = &ruleError{s.rules[id].name, fault}
	}
	return fanOut{}
}

func (s *survey) element(e element, depth int) fanOut {
	if e.chars != nil {
		return fanOut{steps: 1, depth: 1}
	}
	return s.enter(e.rule, depth+1)
}

func (s *survey) then(id int, first, second fanOut) fanOut {
	if first.empties == 0 {
		return first
	}
	return s.bound(id, fanOut{
		steps:   first.steps + first.empties*second.steps,
		depth:   first.depth + second.depth,
		empties: first.empties * second.empties,
	})
}

func (s *survey) bound(id int, cost fanOut) fanOut {
	if cost.steps > maxFanOut || cost.empties > maxFanOut || cost.depth > maxDescent {
		return s.fail(id, faultWide)
	}
	return cost
}

func (s *survey) enter(id, depth int) fanOut {
	switch {
	case s.err != nil || s.costs[id].steps > 0:
		return s.costs[id]
	case s.entered[id]:
		return s.fail(id, faultLoop)
	case depth > maxDescent:
		return s.fail(id, faultWide)
	}
	s.entered[id] = true
	cost := fanOut{steps: 1}
	for _, option := range s.rules[id].options {
		run := fanOut{empties: 1}
		for i := 0; i < len(option) && run.empties > 0; i++ {
			run = s.then(id, run, s.element(option[i], depth))
		}
		cost = fanOut{cost.steps + max(1, run.steps), max(cost.depth, run.depth+1), cost.empties + run.empties}
	}
	s.costs[id] = s.bound(id, cost)
	return s.costs[id]
}

// checkFinite refuses rules that no text can complete, since a model that enters one never ends.
func checkFinite(p *program) error {
	type option struct{ rule, waiting int }
	users := make([][]*option, len(p.rules))
	var ready []int
	for id, r := range p.rules {
		for _, elements := range r.options {
			o := &option{rule: id}
			for _, e := range elements {
				if e.chars == nil {
					o.waiting++
					users[e.rule] = append(users[e.rule], o)
				}
			}
			if o.waiting == 0 {
				ready = append(ready, id)
			}
		}
	}
	finite := make([]bool, len(p.rules))
	for i := 0; i < len(ready); i++ {
		if finite[ready[i]] {
			continue
		}
		finite[ready[i]] = true
		for _, o := range users[ready[i]] {
			if o.waiting--; o.waiting == 0 {
				ready = append(ready, o.rule)
			}
		}
	}
	for id := range p.rules {
		if !finite[id] {
			return &ruleError{p.rules[p.culprit(id, finite)].name, faultEndless}
		}
	}
	return nil
}

// culprit follows endless rules from id until they come round.
func (p *program) culprit(id int, finite []bool) int {
	for seen := map[int]bool{}; !seen[id]; {
		seen[id] = true
		for _, e := range p.rules[id].options[0] {
			if e.chars == nil && !finite[e.rule] {
				id = e.rule
				break
			}
		}
	}
	return id
}
