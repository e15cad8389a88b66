package server

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"sluice/engine"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
)

func TestEarlierTurnsAreCachedThoughTheirReasoningIsDropped(t *testing.T) {
	c := start(t, Config{ChatTemplate: thinkingTemplate})
	messages := user(fresh(200))
	first := c.post(chatPath, obj{"messages": messages, "max_tokens": 4})
	messages = append(messages, obj{"role": "assistant", "content": "Yes", "reasoning_content": "Hmm"}, user("More")[0])
	second := c.post(chatPath, obj{"messages": messages, "max_tokens": 1})
	// All but "<think>" and its line break.
	second.want("usage.prompt_tokens_details.cached_tokens", first.num("usage.prompt_tokens")-2)
	c.post(chatPath, obj{"messages": messages, "max_tokens": 1, "cache_prompt": false}).want("usage.prompt_tokens_details.cached_tokens", 0)
}

func TestConcurrentChatsSeeOnlyTheirOwnContent(t *testing.T) {
	c := start(t, Config{})
	system := obj{"role": "system", "content": fresh(300)}
	var group sync.WaitGroup
	for i := range 16 {
		group.Go(func() {
			own := fmt.Sprintf("chat %d", i)
			chunks := c.stream(chatPath, says(own).and(obj{"messages": list{system, user(own)[0]}}))
			equal(t, "the reply", join(chunks, "choices.0.delta.content"), own)
		})
	}
	group.Wait()
	computed := 0
	for range 16 {
		computed += c.record().Stats.KV.ComputedTokens
	}
	if computed > 300+16*40 {
		t.Errorf("%d tokens were computed for a trunk of 300", computed)
	}
}

func TestEditResumesFromAMessageBoundary(t *testing.T) {
	for _, kind := range []synth.Kind{synth.GPTOSS, synth.Hybrid} {
		c := start(t, Config{Models: ownModel(t, engine.Config{Path: synthtest.Path(t, kind), Context: 2048})})
		history := append(user(fresh(300)), obj{"role": "assistant", "content": "Yes"})
		kept := len(c.post("/apply-template", obj{"messages": history, "add_generation_prompt": false}).each("tokens"))
		ask := func(letter string) doc {
			return c.post(chatPath, obj{"messages": append(history, user(strings.Repeat(letter, 100))[0]), "max_tokens": 40, "ignore_eos": true})
		}
		ask("A")
		for what, reply := range map[string]doc{"regenerating": ask("A"), "editing": ask("B")} {
			if cached := reply.num("stats.kv.cached_tokens"); int(cached) < kept {
				t.Errorf("%s on %s reused %v tokens, want at least %d", what, kind, cached, kept)
			}
		}
	}
}

func TestRequestsThatOutgrowTheContextTogetherBothFinish(t *testing.T) {
	c := start(t, Config{Models: ownModel(t, engine.Config{Context: 512})})
	var group sync.WaitGroup
	for range 2 {
		group.Go(func() {
			c.post(completionsPath, obj{"prompt": fresh(10), "max_tokens": 300, "ignore_eos": true}).want("usage.completion_tokens", 300)
		})
	}
	group.Wait()
}

func TestSideRequestLeavesALongChatCached(t *testing.T) {
	c := start(t, Config{Models: ownModel(t, engine.Config{Context: 1024, Parallel: 1})})
	long := obj{"messages": user(fresh(700)), "max_tokens": 1}
	total := c.post(chatPath, long).num("usage.prompt_tokens")
	c.post(chatPath, obj{"messages": user("Write a title"), "max_tokens": 8})
	c.post(chatPath, long).want("stats.kv.cached_tokens", total-1)
}
