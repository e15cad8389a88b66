package synth_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/engine"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
	"sluice/internal/trace"
	"sluice/loader"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(path string) *engine.Engine {
	return must(engine.Open(engine.Config{Path: path, Context: 256, Parallel: 1, Threads: 1}))
}

// score is the log-probability of a text in which each of 94 characters comes once.
func score(t *testing.T, path string) float64 {
	e := open(path)
	defer e.Close()
	var text []engine.Token
	for b := '!'; b <= '~'; b++ {
		text = append(text, b)
	}
	scores, _, err := e.Score(t.Context(), engine.ScoreRequest{
		Context:   engine.Prompt{Tokens: text[:1]},
		Questions: []engine.Question{{Prompt: text[1:2], Candidates: [][]engine.Token{text[2:]}}},
	})
	if err != nil || math.IsNaN(scores[0][0]) || math.IsInf(scores[0][0], 0) {
		t.Fatalf("scores %v: %v", scores, err)
	}
	return scores[0][0]
}

// Each expert number is silenced in one layer and one tensor, taking both in turn.
func TestExpertsMoveTheLogits(t *testing.T) {
	for _, kind := range synth.Kinds() {
		path := synthtest.Path(t, kind)
		whole, layers := score(t, path), must(loader.Open(path)).ExpertLayers()
		if again := score(t, path); again != whole {
			t.Fatalf("%s scores %v and then %v", kind, whole, again)
		}
		original := must(os.ReadFile(path))
		file := must(os.OpenFile(path, os.O_WRONLY, 0))
		for expert := 0; len(layers) > 0 && expert < layers[0].Experts; expert++ {
			layer := layers[expert%len(layers)]
			tensor := layer.Tensors[expert/len(layers)%len(layer.Tensors)]
			size := tensor.Size / int64(layer.Experts)
			at := tensor.Offset + int64(expert)*size
			must(file.WriteAt(make([]byte, size), at))
			if score(t, path) == whole {
				t.Errorf("%s: expert %d of %s changes nothing", kind, expert, tensor.Name)
			}
			must(file.WriteAt(original[at:at+size], at))
		}
		must(0, file.Close())
	}
}

func TestSplitModelScoresTheSame(t *testing.T) {
	first := must(synth.WriteSplit(filepath.Join(t.TempDir(), "model.gguf"), synth.Mixed, 5))
	if split, whole := score(t, first), score(t, synthtest.Path(t, synth.Mixed)); split != whole {
		t.Errorf("split %v, whole %v", split, whole)
	}
}

func TestTokenizerSpellsEveryByte(t *testing.T) {
	e := open(synthtest.Path(t, synth.Dense))
	defer e.Close()
	for b := range 256 {
		if piece := e.Vocab().Piece(engine.Token(b)); piece != string([]byte{byte(b)}) {
			t.Errorf("token %d is %q", b, piece)
		}
	}
	if got := fmt.Sprint(must(e.Vocab().Tokenize("<|im_start|>é the<think>", true))); got != "[282 195 169 263 284]" {
		t.Errorf("got %s", got)
	}
}

func TestReplayFollowsItsTrace(t *testing.T) {
	if testing.Short() {
		t.Skip("writes 1.1 GiB")
	}
	const layers, steps, first, generated = 2, 1791, 1786, 12
	routing, rng := must(trace.New(layers, 128, 8)), rand.New(rand.NewPCG(1, 1))
	for range steps {
		var token []int16
		for _, expert := range slices.Concat(rng.Perm(128)[:8], rng.Perm(128)[:8]) {
			token = append(token, int16(expert))
		}
		must(0, routing.Append(token))
	}
	path, record := filepath.Join(t.TempDir(), "replay.gguf"), filepath.Join(t.TempDir(), "routing")
	must(0, must(synth.Replay(routing, layers)).Save(t.Context(), path, nil))

	e := must(engine.Open(engine.Config{Path: path, Context: 256, Threads: 1, ExpertSlots: 128, RecordRouting: record}))
	text := generate(t, e, "t1784 t1785 ", generated)
	must(0, e.Close())
	if want := "t1786 t1787 t1788 t1789 t1790 t0000 t0001 t0002 t0003 t0004 t0005 t0006 "; text != want {
		t.Errorf("got %q", text)
	}
	recorded := must(trace.Read(record))
	if recorded.Tokens() != generated-1 { // the last token is never fed back
		t.Fatalf("recorded %d tokens", recorded.Tokens())
	}
	for token := range recorded.Tokens() {
		for layer := range layers {
			got, want := recorded.At(token, layer), routing.At((first+token)%steps, layer)
			if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
				t.Errorf("token %d, layer %d: chose %v, want %v", token, layer, got, want)
			}
		}
	}
}

func generate(t *testing.T, e *engine.Engine, prompt string, tokens int) string {
	prompts := []engine.Prompt{{Tokens: must(e.Vocab().Tokenize(prompt, false))}}
	stream := must(e.Generate(t.Context(), engine.Request{Prompts: prompts, MaxTokens: tokens}))
	var text strings.Builder
	for done := false; !done; {
		<-stream.Ready()
		var events []engine.Event
		events, done = stream.Take()
		for _, event := range events {
			text.WriteString(event.Text)
		}
	}
	must(stream.Result())
	return text.String()
}
