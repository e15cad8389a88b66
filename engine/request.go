package engine

import (
	"errors"
	"fmt"
)

// Token is an index into the model's vocabulary.
type Token = int32

// Scope says which cached prefixes a request may use and leave behind.
type Scope struct {
	// Tenant names a prefix tree. Requests of different tenants share nothing.
	Tenant string
	// NoCache asks for full prefill: no prefix is reused or kept, and branches share none.
	NoCache bool
}

// Prompt is tokenized input.
type Prompt struct {
	Tokens []Token
	// Boundaries are the offsets in Tokens at which messages start, in ascending order.
	// Sliding-window and recurrent models keep checkpoints there.
	Boundaries []int
}

// Request asks for N continuations of each prompt. Continuation j of prompt i is choice i*N+j.
type Request struct {
	Scope
	Prompts []Prompt
	// N is the number of continuations per prompt; 0 means 1.
	N int
	// MaxTokens bounds each continuation; 0 means until the context is full.
	MaxTokens int
	Sampling  Sampling
	// Stop ends a continuation before the first of these strings.
	Stop []string
	// IgnoreEOS keeps the model from ending a continuation itself.
	IgnoreEOS bool
	// KeepControl writes control tokens into Event.Text, except the one that ends a continuation.
	KeepControl bool
	// Logprobs reports each token's log-probability and TopLogprobs alternatives to it.
	Logprobs    bool
	TopLogprobs int
	// Grammar is GBNF, with the start rule "root", that the output must match.
	Grammar string
	// GrammarAfter, if set, leaves the output free until it contains this text.
	GrammarAfter string
}

// Sampling chooses the next token. The zero value is greedy.
type Sampling struct {
	Temperature float32
	// TopK, TopP and MinP are off at 0.
	TopK int
	TopP float32
	MinP float32
	// RepeatPenalty divides the logits of the last RepeatWindow tokens, prompt included.
	// It is off at 0 and 1. A window of 0 means 64.
	RepeatPenalty float32
	RepeatWindow  int
	// PresencePenalty and FrequencyPenalty count generated tokens only.
	PresencePenalty  float32
	FrequencyPenalty float32
	LogitBias        map[Token]float32
	// Seed makes sampling repeatable; nil draws one.
	Seed *int64
}

// Finish says why a continuation ended.
type Finish string

// The reasons for which a continuation ends.
const (
	FinishEnd    Finish = "end"    // the model ended it
	FinishStop   Finish = "stop"   // a stop string did
	FinishLength Finish = "length" // MaxTokens or the context did
)

// Event is one generated token of one choice.
type Event struct {
	Choice int
	Token  Token
	// Text is what the token releases: whole characters, and nothing that may start a stop string.
	Text string
	// Logprob and Top are set if the request asks for them. They are the model's own, before sampling.
	Logprob float32
	Top     []Alternative
	// Finish is set on a choice's last event, with the matched string in Stop for FinishStop.
	Finish Finish
	Stop   string
}

// Alternative is a token that the model considered.
type Alternative struct {
	Token   Token
	Logprob float32
}

// ScoreRequest asks how likely each candidate is after the context and its question.
type ScoreRequest struct {
	Scope
	Context   Prompt
	Questions []Question
}

// Question is a prompt and its possible answers.
type Question struct {
	Prompt     []Token
	Candidates [][]Token
}

// Prefix describes a pinned prefix.
type Prefix struct {
	ID      string `json:"id"`
	Tokens  int    `json:"tokens"`
	Bytes   int64  `json:"bytes"`
	Created int64  `json:"created"`
}

// ErrBusy reports that the queue is full; the same request may succeed later.
var ErrBusy = errors.New("the request queue is full")

// ErrClosed reports that the engine has shut down.
var ErrClosed = errors.New("the server is shutting down")

// ContextError reports input that the context cannot hold.
type ContextError struct{ Tokens, Context int }

func (e *ContextError) Error() string {
	return fmt.Sprintf("the prompt has %d tokens, but the context holds %d, reply included; shorten it or raise --ctx",
		e.Tokens, e.Context)
}

// InvalidError reports a request that can never succeed as it stands.
type InvalidError struct{ Param, Reason string }

func (e *InvalidError) Error() string { return e.Param + ": " + e.Reason }
