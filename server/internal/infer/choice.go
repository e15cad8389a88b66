package infer

import (
	"strings"

	"sluice/engine"
	"sluice/internal/chat"
	"sluice/server/internal/wire"
)

// Kind says what a Block holds.
type Kind int

// The kinds of Block.
const (
	Content Kind = iota
	Reasoning
	ToolCall
)

// Block is a run of one kind of output.
type Block struct {
	Kind Kind
	// Index is the block's place in its choice.
	Index int
	// A tool call has a random ID without any dialect's prefix, and is its choice's CallIndex-th.
	ID, Name  string
	CallIndex int
	// Logprobs are those that came with the block's Deltas.
	Logprobs []Logprob

	text strings.Builder
}

// Text is the block's text so far; for a tool call, its JSON arguments.
func (b *Block) Text() string { return b.text.String() }

// Choice is one continuation.
type Choice struct {
	Index    int
	Blocks   []*Block
	Logprobs []Logprob
	// Finish is set once the choice has ended, and Stop if one of the request's stop strings ended it.
	Finish engine.Finish
	Stop   string

	parser          *chat.Parser // nil for a raw prompt
	current         *Block
	calls           int
	sentLogprobs    int
	reasoningTokens int
}

// Text joins the blocks of one kind.
func (c *Choice) Text(kind Kind) string {
	var text strings.Builder
	for _, block := range c.Blocks {
		if block.Kind == kind {
			text.WriteString(block.Text())
		}
	}
	return text.String()
}

// Reason is why the choice ended, in OpenAI's words. A call that was cut off is "length".
func (c *Choice) Reason() string {
	switch {
	case c.Finish == engine.FinishLength:
		return "length"
	case c.calls > 0:
		return "tool_calls"
	default:
		return "stop"
	}
}

// feed takes the text of one token.
func (c *Choice) feed(text string, emit func(Event)) {
	if c.parser == nil {
		c.write(Content, text, emit)
		return
	}
	wasReasoning := c.parser.InReasoning()
	c.apply(c.parser.Feed(text), emit)
	if wasReasoning || c.parser.InReasoning() {
		c.reasoningTokens++
	}
}

func (c *Choice) finish(last engine.Event, emit func(Event)) {
	if c.parser != nil {
		c.apply(c.parser.Finish(), emit)
	}
	c.Finish, c.Stop = last.Finish, last.Stop
	c.closeBlock(emit)
}

func (c *Choice) apply(deltas []chat.Delta, emit func(Event)) {
	for _, delta := range deltas {
		c.write(Reasoning, delta.Reasoning, emit)
		c.write(Content, delta.Content, emit)
		if call := delta.Call; call != nil {
			if call.Index >= c.calls {
				c.calls++
				c.openBlock(&Block{Kind: ToolCall, ID: wire.NewID(""), Name: call.Name, CallIndex: call.Index}, emit)
			}
			c.write(ToolCall, call.Arguments, emit)
		}
	}
}

func (c *Choice) write(kind Kind, text string, emit func(Event)) {
	if text == "" {
		return
	}
	if c.current == nil || c.current.Kind != kind {
		c.openBlock(&Block{Kind: kind}, emit)
	}
	c.current.text.WriteString(text)
	logprobs := c.unsentLogprobs()
	c.current.Logprobs = append(c.current.Logprobs, logprobs...)
	emit(Event{Step: Delta, Choice: c, Block: c.current, Text: text, Logprobs: logprobs})
}

func (c *Choice) openBlock(block *Block, emit func(Event)) {
	c.closeBlock(emit)
	block.Index = len(c.Blocks)
	c.Blocks, c.current = append(c.Blocks, block), block
	emit(Event{Step: Open, Choice: c, Block: block})
}

func (c *Choice) closeBlock(emit func(Event)) {
	if c.current != nil {
		emit(Event{Step: Close, Choice: c, Block: c.current})
		c.current = nil
	}
}

func (c *Choice) unsentLogprobs() []Logprob {
	unsent := c.Logprobs[c.sentLogprobs:]
	c.sentLogprobs = len(c.Logprobs)
	return unsent
}
