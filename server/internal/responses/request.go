package responses

import (
	"cmp"
	"net/http"
	"slices"

	"sluice/internal/chat"
	"sluice/server/internal/infer"
	"sluice/server/internal/openai"
	"sluice/server/internal/wire"
)

type request struct {
	infer.Options
	Model              string                    `json:"model"`
	Instructions       string                    `json:"instructions"`
	Input              wire.StringOr[[]wireItem] `json:"input"`
	PreviousResponseID string                    `json:"previous_response_id"`
	Tools              []tool                    `json:"tools"`
	ToolChoice         wire.StringOr[toolChoice] `json:"tool_choice"`
	ParallelToolCalls  *bool                     `json:"parallel_tool_calls"`
	MaxOutputTokens    *int                      `json:"max_output_tokens"`
	Text               struct {
		Format openai.Format `json:"format"`
	} `json:"text"`
	Reasoning struct {
		Effort string `json:"effort"`
	} `json:"reasoning"`
	Kwargs      wire.Raw `json:"chat_template_kwargs"`
	Include     []string `json:"include"`
	TopLogprobs int      `json:"top_logprobs"`
	Metadata    wire.Raw `json:"metadata"`
	Stream      bool     `json:"stream"`
	Store       *bool    `json:"store"`

	Background   bool     `json:"background"`
	Conversation wire.Raw `json:"conversation"`
	Prompt       wire.Raw `json:"prompt"`
}

// turn is one request on its way to a response.
type turn struct {
	request
	id    string
	shelf *shelf
	// Set by translate: the whole conversation, and the tools by the names that the model knows.
	items []item
	tools map[string]tool
	run   *infer.Run
}

func (t *turn) translate() (infer.Request, error) {
	limit, limitErr := infer.TokenLimit("max_output_tokens", t.MaxOutputTokens)
	format, formatErr := t.Text.Format.Translate("text.format")
	if err := cmp.Or(limitErr, formatErr, t.unsupported()); err != nil {
		return infer.Request{}, err
	}
	if err := t.gather(); err != nil {
		return infer.Request{}, err
	}
	conversation := &chat.Conversation{
		Messages: messages(t.Instructions, t.items), Kwargs: t.Kwargs.JSON(), ReasoningEffort: t.Reasoning.Effort,
	}
	if err := t.declareTools(conversation); err != nil {
		return infer.Request{}, err
	}
	return infer.Request{
		Model: t.Model, Chat: conversation, Options: t.Options, MaxTokens: limit, Format: format,
		Logprobs: t.TopLogprobs > 0 || slices.Contains(t.Include, "message.output_text.logprobs"), TopLogprobs: t.TopLogprobs,
	}, t.chooseTools(conversation)
}

func (t *turn) unsupported() error {
	switch {
	case t.Background:
		return wire.Unsupported("background", "is not supported; stream the response instead")
	case t.Conversation != nil:
		return wire.Unsupported("conversation", "is not supported; use previous_response_id")
	case t.Prompt != nil:
		return wire.Unsupported("prompt", "stored prompts are not supported; send instructions and input")
	}
	return nil
}

// gather joins the earlier response's conversation and this request's input.
func (t *turn) gather() error {
	if id := t.PreviousResponseID; id != "" {
		previous, ok := t.shelf.get(id)
		if !ok {
			err := notStored(id)
			err.Status, err.Code, err.Param = http.StatusBadRequest, "previous_response_not_found", "previous_response_id"
			return err
		}
		t.items = slices.Clone(previous.items)
	}
	if t.Input.IsString {
		t.items = append(t.items, item{Message: chat.Message{Role: "user", Content: t.Input.String}})
	}
	if err := wire.Limit("input", len(t.items)+len(t.Input.Value), wire.MaxMessages, "items"); err != nil {
		return err
	}
	for i, in := range t.Input.Value {
		items, err := in.translate(i, t.shelf)
		if err != nil {
			return err
		}
		t.items = append(t.items, items...)
	}
	if len(t.items) == 0 {
		return wire.Invalid("input", "send a string or at least one message")
	}
	return nil
}

func (t *turn) stores() bool   { return t.Store == nil || *t.Store }
func (t *turn) parallel() bool { return t.ParallelToolCalls == nil || *t.ParallelToolCalls }
