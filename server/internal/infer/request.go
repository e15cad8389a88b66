package infer

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"sluice/engine"
	"sluice/internal/chat"
	"sluice/server/internal/wire"
)

// Request is what every dialect translates to.
type Request struct {
	Model string
	// Chat goes through the model's template. Without it, Prompts are continued as they are.
	Chat    *chat.Conversation
	Prompts []Input
	Options
	// N is the number of continuations of each prompt; 0 means 1.
	N int
	// MaxTokens bounds each continuation; 0 means until the context is full.
	MaxTokens   int
	Format      Format
	Logprobs    bool
	TopLogprobs int
}

// Format is a JSON Schema for the answer. The zero value leaves the answer free.
type Format struct {
	Schema json.RawMessage
	Strict bool
}

// AnyObject asks for a JSON object of any shape.
var AnyObject = Format{Schema: json.RawMessage(`{"type":"object"}`)}

// Options are the fields that every dialect takes under the same names.
// Sampling fields left out keep the model's defaults.
type Options struct {
	Temperature       *float32                 `json:"temperature"`
	TopK              *int                     `json:"top_k"`
	TopP              *float32                 `json:"top_p"`
	MinP              *float32                 `json:"min_p"`
	RepeatPenalty     *float32                 `json:"repeat_penalty"`
	RepetitionPenalty *float32                 `json:"repetition_penalty"`
	RepeatLastN       *int                     `json:"repeat_last_n"`
	PresencePenalty   *float32                 `json:"presence_penalty"`
	FrequencyPenalty  *float32                 `json:"frequency_penalty"`
	LogitBias         map[engine.Token]float32 `json:"logit_bias"`
	Seed              *int64                   `json:"seed"`
	Stop              wire.StringOr[[]string]  `json:"stop"`
	IgnoreEOS         bool                     `json:"ignore_eos"`
	CachePrompt       *bool                    `json:"cache_prompt"`
	Grammar           string                   `json:"grammar"`
}

// Count reads an optional field that must be positive. Absent gives 0.
func Count(param string, value *int) (int, error) {
	if value == nil {
		return 0, nil
	}
	if *value < 1 {
		return 0, wire.Invalid(param, "must be at least 1, not %d", *value)
	}
	return *value, nil
}

// TokenLimit reads a dialect's bound on generated tokens. As in llama.cpp, -1 means none.
func TokenLimit(param string, value *int) (int, error) {
	if value != nil && *value == -1 {
		return 0, nil
	}
	return Count(param, value)
}

// Conversation is Chat with the request's constraints on the answer.
func (r *Request) Conversation() chat.Conversation {
	c := *r.Chat
	c.Grammar, c.Schema, c.StrictSchema = r.Grammar, r.Format.Schema, r.Format.Strict
	return c
}

// EndsInReply reports whether the last message is the assistant's text,
// which Anthropic's and Ollama's APIs take as the start of the reply.
func EndsInReply(messages []chat.Message) bool {
	last := len(messages) - 1
	return last >= 0 && messages[last].Role == "assistant" && len(messages[last].ToolCalls) == 0
}

func (r *Request) choices() int { return max(len(r.Prompts), 1) * max(r.N, 1) }

// check holds a request to the API's limits before a model is loaded. The engine checks the rest.
func (r *Request) check() error {
	if r.Chat == nil && len(r.Prompts) == 0 {
		return wire.Invalid("prompt", "send a prompt")
	}
	if r.Grammar != "" && r.Format.Schema != nil {
		return wire.Invalid("grammar", "cannot be combined with a JSON format; send one of them")
	}
	stops, longest := r.stops(), 0
	for _, stop := range stops {
		longest = max(longest, len(stop))
	}
	return cmp.Or(
		wire.Limit("n", r.N, wire.MaxN, "continuations"),
		wire.Limit("prompt", r.choices(), wire.MaxChoices, "choices (prompts times n)"),
		wire.Limit("stop", len(stops), wire.MaxStops, "stop strings"),
		wire.Limit("stop", longest, wire.MaxStopBytes, "bytes in a stop string"),
		within("top_logprobs", &r.TopLogprobs, 0, wire.MaxTopLogprobs),
		within("top_k", r.TopK, -1, math.MaxInt32),
		within("repeat_last_n", r.RepeatLastN, -1, math.MaxInt32),
		within("presence_penalty", r.PresencePenalty, -2, 2),
		within("frequency_penalty", r.FrequencyPenalty, -2, 2),
	)
}

func within[T int | float32](param string, value *T, low, high T) error {
	if value != nil && (*value < low || *value > high) {
		return wire.Invalid(param, "must be from %v to %v, not %v", low, high, *value)
	}
	return nil
}

func (o *Options) stops() []string {
	stops := append([]string{o.Stop.String}, o.Stop.Value...)
	return slices.DeleteFunc(stops, func(s string) bool { return s == "" })
}

// sampling lays the options over a model's defaults.
func (o *Options) sampling(info engine.Info) engine.Sampling {
	s := info.Sampling
	override(&s.Temperature, o.Temperature)
	override(&s.TopK, o.TopK)
	override(&s.TopP, o.TopP)
	override(&s.MinP, o.MinP)
	override(&s.RepeatPenalty, cmp.Or(o.RepeatPenalty, o.RepetitionPenalty))
	override(&s.RepeatWindow, o.RepeatLastN)
	override(&s.PresencePenalty, o.PresencePenalty)
	override(&s.FrequencyPenalty, o.FrequencyPenalty)
	s.LogitBias = o.LogitBias

	// Where 0 or -1 means one thing to clients and another to the engine:
	s.TopK = max(s.TopK, 0)
	if o.TopP != nil && *o.TopP == 0 {
		s.TopK = 1
	}
	if o.RepeatLastN != nil && *o.RepeatLastN == 0 {
		s.RepeatPenalty = 1
	}
	if s.RepeatWindow < 0 || s.RepeatWindow > info.Context {
		s.RepeatWindow = info.Context
	}
	if o.Seed != nil && *o.Seed != -1 {
		s.Seed = o.Seed
	}
	return s
}

func override[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}
