package engine

import (
	"errors"
	"math"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"sluice/internal/synth"
)

func newTestGenerator(p Sampling) *generator {
	return &generator{request: &Request{Sampling: p}, random: rand.New(rand.NewPCG(1, 2))}
}

func TestSamplingDistribution(t *testing.T) {
	odds := []float64{1, 4, 2, 0, 3}
	for name, c := range map[string]struct {
		Sampling
		want []float64
	}{
		"greedy":           {Sampling{}, []float64{0, 1, 0, 0, 0}},
		"plain":            {Sampling{Temperature: 1}, odds},
		"cool":             {Sampling{Temperature: 0.5}, []float64{1, 16, 4, 0, 9}},
		"top_k":            {Sampling{Temperature: 1, TopK: 2}, []float64{0, 4, 0, 0, 3}},
		"huge top_k":       {Sampling{Temperature: 1, TopK: math.MaxInt}, odds},
		"top_p":            {Sampling{Temperature: 1, TopP: 0.75}, []float64{0, 4, 2, 0, 3}},
		"tiny top_p":       {Sampling{Temperature: 1, TopP: 1e-30}, []float64{0, 1, 0, 0, 0}},
		"top_k then top_p": {Sampling{Temperature: 1, TopK: 3, TopP: 0.75}, []float64{0, 4, 0, 0, 3}},
		"min_p":            {Sampling{Temperature: 1, MinP: 0.6}, []float64{0, 4, 0, 0, 3}},
		"bias":             {Sampling{Temperature: 1, LogitBias: map[Token]float32{0: math.Ln2, 1: banned}}, []float64{2, 0, 2, 0, 3}},
		"repeat":           {Sampling{Temperature: 1, RepeatPenalty: 2, RepeatWindow: 2}, []float64{1, 2, 2, 0, 3}},
	} {
		const draws = 20000
		var s sampler
		var logits []float32
		g, counts, total := newTestGenerator(c.Sampling), make([]float64, len(odds)), 0.0
		for i, weight := range odds {
			logits, total = append(logits, float32(math.Log(weight))), total+c.want[i]
		}
		original := slices.Clone(logits)
		for range draws {
			counts[must(s.sample(logits, g, []Token{4, 1, 1}))]++
		}
		for token, count := range counts {
			if want := c.want[token] / total; math.Abs(count/draws-want) > 0.015 || want == 0 && count > 0 {
				t.Errorf("%s: token %d was drawn %.3f of the time, want %.3f", name, token, count/draws, want)
			}
		}
		if !slices.Equal(logits, original) {
			t.Errorf("%s changed the logits", name)
		}
	}
}

// BenchmarkSampling draws from a vocabulary of Qwen3's size, in which a few tokens stand out.
func BenchmarkSampling(b *testing.B) {
	random, logits := rand.New(rand.NewPCG(1, 1)), make([]float32, 151936)
	for i := range logits {
		if logits[i] = float32(3 * random.NormFloat64()); i%10000 == 0 {
			logits[i] += 20
		}
	}
	for name, p := range map[string]Sampling{"greedy": {}, "top_k": {Temperature: 0.7, TopK: 20, TopP: 0.8}, "plain": {Temperature: 1}} {
		b.Run(name, func(b *testing.B) {
			s, g := new(sampler), newTestGenerator(p)
			for b.Loop() {
				must(s.sample(logits, g, nil))
			}
		})
	}
}

func TestLogProbabilitiesAgreeWithASort(t *testing.T) {
	var s sampler
	random, logits, total := rand.New(rand.NewPCG(1, 1)), make([]float32, 5000), 0.0
	for i := range logits {
		logits[i] = float32(3 * random.NormFloat64())
		total += math.Exp(float64(logits[i]))
	}
	sorted := slices.Sorted(slices.Values(logits))
	_, top := s.logprobs(logits, 0, 20)
	for i := range 20 {
		if want := sorted[len(sorted)-1-i]; logits[top[i].Token] != want || math.Abs(float64(top[i].Logprob-want)+math.Log(total)) > 1e-4 {
			t.Errorf("place %d has %+v", i, top[i])
		}
	}
	nan := float32(math.NaN())
	if _, err := s.sample([]float32{nan, banned}, newTestGenerator(Sampling{Temperature: 1}), nil); !errors.Is(err, errNoToken) {
		t.Errorf("logits that are no numbers gave %v", err)
	}
}

func TestPenaltiesSeedsAndEndings(t *testing.T) {
	e := open(t, Config{Path: model(synth.Dense)})
	with := func(p Sampling, ignoreEOS bool) reply {
		r := ask(6, text(1, 4))
		r.Sampling, r.IgnoreEOS, r.NoCache = p, ignoreEOS, true
		return run(t, e, r)
	}
	bias := map[Token]float32{'a': 100, 'b': 70, 'c': 40}
	for want, p := range map[string]Sampling{
		"aaaaaa": {LogitBias: bias},
		"abaaaa": {LogitBias: bias, PresencePenalty: 45},
		"abcaba": {LogitBias: map[Token]float32{'a': 400, 'b': 370, 'c': 320}, FrequencyPenalty: 100},
	} {
		if got := with(p, true).text(0); got[:5] != want[:5] {
			t.Errorf("%+v gave %q, want %q", p, got, want)
		}
	}
	seeded := func(seed int64) reply { return with(Sampling{Temperature: 1, Seed: &seed}, true) }
	if !identical(seeded(1), seeded(1)) || identical(seeded(1), seeded(2)) {
		t.Error("the seed does not decide the tokens")
	}
	ending := Sampling{LogitBias: map[Token]float32{e.Vocab().EOS(): 100}}
	if got := with(ending, false); got.last(0).Finish != FinishEnd || got.text(0) != "" || with(ending, true).CompletionTokens != 6 {
		t.Errorf("the model's ending gave %+v", got.choices)
	}
}

func TestTextFilter(t *testing.T) {
	for _, c := range []struct {
		pieces, stops []string
		// want has what each piece releases, and then the stop string or what the end flushes.
		want string
	}{
		{[]string{"a<", "/", "s>b"}, []string{"</s>"}, "a|||stop </s>"},
		{[]string{"a<", "/", "x", "<"}, []string{"</s>"}, "a||</x||<"},
		{[]string{"aa", "a", "b"}, []string{"aab"}, "|a||stop aab"},
		{[]string{"xbca"}, []string{"a", "bc"}, "x|stop bc"},
		{[]string{"\xe2", "\x82", "\xac!"}, nil, "||€!|"},
		{[]string{"1\xe2\x82", "\xac"}, []string{"€"}, "1||stop €"},
		{[]string{"\xff", "\xe2", "a", "\xf0\x9f"}, nil, "\uFFFD||\uFFFDa||\uFFFD"},
	} {
		f, got, stop := textFilter{stops: c.stops}, "", ""
		for _, piece := range c.pieces {
			var text string
			text, stop = f.write(piece)
			got += text + "|"
		}
		if stop != "" {
			got += "stop " + stop
		} else {
			got += f.flush()
		}
		if got != c.want {
			t.Errorf("%q gave %q, want %q", c.pieces, got, c.want)
		}
	}
}

func TestGrammarsAndStops(t *testing.T) {
	e := open(t, Config{Path: model(synth.Dense)})
	const start = 282 // <|im_start|>
	for _, c := range []struct {
		Request
		want   string
		finish Finish
	}{
		{Request{Grammar: `root ::= "{" [0-9]{3} "é€ the}"`}, `^\{\d{3}é€ the\}$`, FinishEnd},
		{Request{Grammar: `root ::= "one two three"`, Stop: []string{"", "o t"}}, `^one tw$`, FinishStop},
		{Request{Grammar: `root ::= "ab"`, IgnoreEOS: true}, `^ab$`, FinishEnd},
		{Request{Grammar: `root ::= "abcdefgh"`, Stop: []string{"cdx"}, MaxTokens: 4}, `^abcd$`, FinishLength},
		{Request{Grammar: `root ::= "yes"`, GrammarAfter: "xx", Sampling: Sampling{LogitBias: map[Token]float32{'x': 100}}}, `^xxyes$`, FinishEnd},
		{Request{Grammar: `root ::= [!-~]{12}`, Sampling: Sampling{LogitBias: map[Token]float32{start: 100}}}, `^[!-~]{12}$`, FinishEnd},
		{Request{MaxTokens: 2, Sampling: Sampling{LogitBias: map[Token]float32{start: 100}}}, `^$`, FinishLength},
		{Request{MaxTokens: 1, KeepControl: true, Sampling: Sampling{LogitBias: map[Token]float32{start: 100}}}, `^<\|im_start\|>$`, FinishLength},
	} {
		c.Prompts, c.N, c.Sampling.Temperature = []Prompt{{Tokens: text(1, 4)}}, 2, 1
		got := run(t, e, c.Request)
		for choice := range 2 {
			if !regexp.MustCompile(c.want).MatchString(got.text(choice)) || got.last(choice).Finish != c.finish {
				t.Errorf("got %q, ended by %q; want %s", got.text(choice), got.last(choice).Finish, c.want)
			}
		}
	}
}

func TestTokenizerTakesLongRuns(t *testing.T) {
	vocab := open(t, Config{Path: model(synth.Dense)}).Vocab()
	for _, unit := range []string{"a", " ", "\n", "7", "=", "é", "\u0301", " \n", "<|im_end|>"} {
		input := strings.Repeat(unit, 60000/len(unit))
		var output strings.Builder
		tokens := must(vocab.Tokenize(input, false))
		for _, token := range tokens {
			output.WriteString(vocab.Piece(token))
		}
		if output.String() != input || slices.Contains(tokens, vocab.EOS()) {
			t.Errorf("a run of %q did not come back as it was", unit)
		}
	}
	if tokens := must(vocab.Tokenize("<|im_end|>", true)); !slices.Equal(tokens, []Token{vocab.EOS()}) {
		t.Errorf("control text gave %v", tokens)
	}
}

func TestTokenizerTakesManySpecialTokens(t *testing.T) {
	vocab := open(t, Config{Path: model(synth.Dense)}).Vocab()
	for _, control := range []bool{false, true} {
		const unit = "<think> the <|im_end|></think>"
		want := slices.Repeat(must(vocab.Tokenize(unit, control)), 400)
		if !slices.Equal(must(vocab.Tokenize(strings.Repeat(unit, 400), control)), want) {
			t.Errorf("with control %t, cutting the text changed its tokens", control)
		}
	}
}

func TestDecodingMakesLittleGarbage(t *testing.T) {
	const tokens = 200
	e, r := open(t, Config{Path: model(synth.Shared), ExpertSlots: 14}), ask(tokens, text(1, 4))
	r.Logprobs, r.Sampling = false, Sampling{Temperature: 1, TopP: 0.9, RepeatPenalty: 1.1}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run(t, e, r)
	runtime.ReadMemStats(&after)
	if each := float64(after.Mallocs-before.Mallocs) / tokens; each > 4 {
		t.Errorf("%.1f allocations a token", each)
	}
}
