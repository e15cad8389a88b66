package loader_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/engine"
	"sluice/internal/gguf"
	"sluice/internal/synth"
)

var (
	mutants      = flag.Int("mutants", 100, "how many mutated models that pass the checks to load")
	mutationSeed = flag.Uint64("mutation-seed", 1, "chooses the mutations")
)

const childVariable = "SLUICE_TEST_LOAD_MODELS"

// TestCheckedModelsDoNotAbort mutates small models, and has a child process serve a request
// from each that passes the checks. The engine may refuse it, but the child must live.
func TestCheckedModelsDoNotAbort(t *testing.T) {
	if os.Getenv(childVariable) != "" {
		serveEachPath(t.Context())
		return
	}
	drafts, kinds := allDrafts(t), synth.Kinds()
	rng := rand.New(rand.NewPCG(*mutationSeed, 0))
	path := filepath.Join(t.TempDir(), "mutant.gguf")
	child, outcomes := startChild(t), map[string]int{}
	for loaded := 0; loaded < *mutants; {
		kind := pick(rng, kinds...)
		var edits []edit
		for range 1 + rng.IntN(2) {
			edits = append(edits, mutate(rng, drafts[kind]))
		}
		mutant := drafts[kind].with(edits...)
		if _, err := mutant.encode(false); err != nil || inspect(t, mutant) != nil {
			outcomes["stopped by the checks"]++
			continue
		}
		loaded++
		check(t, os.WriteFile(path, mutant.bytes(t, true), 0o644))
		outcome, alive := child.load(path)
		if !alive {
			t.Errorf("%s with %.200s ended the process:\n%.600s", kind, fmt.Sprint(edits), outcome)
			child, outcome = startChild(t), "aborted"
		}
		outcomes[outcome]++
	}
	t.Log(outcomes)
	if outcomes["served"] < *mutants/5 {
		t.Errorf("too few mutants were served to show anything: %v", outcomes)
	}
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// absentKeys are read by llama.cpp, and not all set by the small models.
var absentKeys = strings.Fields(`
	.vocab_size .expert_count .expert_used_count .expert_group_count .expert_group_used_count .expert_gating_func
	.expert_shared_count .leading_dense_block_count .nextn_predict_layers .pooling_type .attention.causal
	.attention.sliding_window .rope.dimension_count .rope.dimension_sections .rope.scaling.type .rope.scaling.factor
	.rope.scaling.original_context_length .rope.scaling.attn_factor .classifier.output_labels .ssm.state_size
	.wkv.head_size tokenizer.ggml.scores tokenizer.ggml.eot_token_id tokenizer.ggml.padding_token_id
	tokenizer.ggml.add_eos_token tokenizer.ggml.precompiled_charsmap general.alignment split.count`)

func mutate(rng *rand.Rand, d *draft) edit {
	switch rng.IntN(10) {
	case 0:
		return becomes(pick(rng, strings.Fields(`llama qwen2 qwen3 qwen2moe qwen3moe qwen3vlmoe olmoe granitemoe dots1
			bailingmoe smollm3 arcee internlm2 mistral3 minicpm ernie4_5 ernie4_5-moe glm4moe minimax-m2 smallthinker
			gemma deci llama4 phi3 phimoe baichuan xverse exaone mamba bert novel`)...))
	case 1:
		return edit{pick(rng, d.tensors...).Name, gguf.Type(rng.IntN(40))}
	case 2:
		tensor := pick(rng, d.tensors...)
		longer := slices.Concat(tensor.Shape, []int64{int64(1 + rng.IntN(2))})
		return edit{tensor.Name, pick[any](rng, nil, longer, tensor.Shape[:1], "blk.9.ffn_up_exps.weight")}
	case 3:
		return pick(rng, token(rng.IntN(vocabularySize), pick(rng, "", "a", "\xff", "<|end|>", "a\x00", "\xf7\xbf\xbf\xbf")),
			edit{"tokenizer.ggml.model", pick(rng, "llama", "bert", "t5", "rwkv", "plamo2", "none")},
			edit{"tokenizer.ggml.token_type", slices.Repeat([]int32{int32(rng.IntN(8))}, vocabularySize)})
	}
	key := pick(rng, slices.Concat(slices.Sorted(maps.Keys(d.meta)), absentKeys)...)
	old, _ := gguf.ValueOf(d.meta[key])
	n, _ := old.Uint(0)
	near := uint32(n)
	if rng.IntN(2) == 0 {
		return edit{key, pick(rng, 0, 1, 2, 3, near-1, near+1, near/2, near*2, 512, 1<<16, 1<<31, math.MaxUint32)}
	}
	return edit{key, pick[any](rng, nil, true, false, "", "yarn", "phi3", uint64(near), int32(-1),
		float32(0), float32(-1), float32(1e30), float32(math.NaN()), []string{"a"}, []float32{1, 1, 1, 1}, []uint8{1},
		[]int32{}, []uint32{near, near, near, near}, []uint32{near, 0, near, near}, []uint32{near, near, near, near / 2})}
}

type child struct {
	cmd      *exec.Cmd
	paths    io.WriteCloser
	outcomes *bufio.Scanner
	log      strings.Builder
}

func startChild(t *testing.T) *child {
	c := &child{cmd: exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")}
	c.cmd.Env = append(os.Environ(), childVariable+"=1", "GGML_NO_BACKTRACE=1")
	c.cmd.Stderr = &c.log
	out, err := c.cmd.StdoutPipe()
	check(t, err)
	c.outcomes = bufio.NewScanner(out)
	c.paths, err = c.cmd.StdinPipe()
	check(t, err)
	check(t, c.cmd.Start())
	t.Cleanup(c.stop)
	return c
}

func (c *child) stop() {
	c.paths.Close()
	_ = c.cmd.Wait() // load has reported any crash
}

// load returns the child's answer, or else its last words.
func (c *child) load(path string) (outcome string, alive bool) {
	fmt.Fprintln(c.paths, path)
	if c.outcomes.Scan() {
		return c.outcomes.Text(), true
	}
	c.stop()
	log := c.log.String()
	crash := max(0, strings.Index(log, "SIG"), strings.Index(log, "panic: "))
	return log[max(0, crash-200):], false
}

// serveEachPath tries each model with the expert cache, and without.
func serveEachPath(ctx context.Context) {
	for paths := bufio.NewScanner(os.Stdin); paths.Scan(); {
		if errors.Join(serveOnce(ctx, paths.Text(), false), serveOnce(ctx, paths.Text(), true)) == nil {
			fmt.Println("served")
		} else {
			fmt.Println("refused")
		}
	}
}

func serveOnce(ctx context.Context, path string, plain bool) error {
	e, err := engine.Open(engine.Config{Path: path, Context: 256, Parallel: 1, Threads: 1, Plain: plain})
	if err != nil {
		return err
	}
	defer e.Close()
	tokens, err := e.Vocab().Tokenize("Hi é\n\x01", true)
	if err != nil {
		return err
	}
	stream, err := e.Generate(ctx, engine.Request{Prompts: []engine.Prompt{{Tokens: tokens}}, MaxTokens: 2})
	if err != nil {
		return err
	}
	for done := false; !done; _, done = stream.Take() {
		<-stream.Ready()
	}
	_, err = stream.Result()
	return err
}
