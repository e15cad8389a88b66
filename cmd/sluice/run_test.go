package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sluice/internal/convert/converttest"
	"sluice/internal/store/storetest"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
)

var shortReply = []string{"--ctx=256", "--threads=1", "--max-tokens=4", "--temperature=0"}

func TestRunPullsConvertsAndAnswers(t *testing.T) {
	_, hub := storetest.Isolate(t)
	for _, modelType := range []string{"llama", "granitemoe", "qwen2", "qwen3", "qwen3_moe", "olmoe"} {
		hub.Put("owner/"+modelType, converttest.New(modelType).Files(2))
		out, aside, err := typeCommand(t, "", append([]string{"run", "owner/" + modelType, "Hi"}, shortReply...)...)
		// "user: Hi", the end token and "assistant: ", at one token a byte.
		if err != nil || out == "" || !strings.Contains(aside, "\n20 in (0 cached)") || !strings.Contains(aside, "4 out") {
			t.Errorf("%s: got %q and %q, %v", modelType, out, aside, err)
		}
	}
}

func TestRunJoinsThePromptAndPipedInput(t *testing.T) {
	storetest.Isolate(t)
	run := append([]string{"run", synthtest.Path(t, synth.Qwen3MoE), "--cache-dir=off"}, shortReply...)
	counts := regexp.MustCompile(`(?m)^(\d+) in .* experts \d+% hit`)
	ask := func(input string, prompt ...string) string {
		out, aside, err := typeCommand(t, input, append(run, prompt...)...)
		if err != nil || !counts.MatchString(aside) {
			t.Fatalf("got %q and %q, %v", out, aside, err)
		}
		return counts.FindStringSubmatch(aside)[1] + out
	}
	if joined, whole := ask("the text\n", "Sum", "up:"), ask("Sum up:\n\nthe text"); joined != whole || joined == ask("", "Sum up:") {
		t.Errorf("got %q, want %q", joined, whole)
	}
}

func TestRunExplainsFailures(t *testing.T) {
	home, _ := storetest.Isolate(t)
	model := synthtest.Path(t, synth.Dense)
	for want, args := range map[string][]string{
		"name a model":         {"run"},
		"nothing to ask":       {"run", model},
		"file does not exist":  {"run", filepath.Join(home, "absent.gguf"), "Hi"},
		"raise --ctx":          {"run", model, strings.Repeat("many words ", 500), "--ctx=256"},
		"did you mean smollm2": {"run", "smolm2", "Hi"},
	} {
		if _, _, err := typeCommand(t, "", args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
