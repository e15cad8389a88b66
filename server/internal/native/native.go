// Package native serves the routes that are Sluice's own: scoring, pinned prefixes and the tokenizer.
package native

import (
	"context"
	"net/http"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/openai"
	"sluice/server/internal/wire"
)

// API holds the routes.
type API struct{ *infer.Service }

// named is the field by which a request picks its model.
type named struct {
	Model string `json:"model"`
}

func (n *named) model() string { return n.Model }

// open decodes a request and finds its model, which the caller must release.
func (a API) open(r *http.Request, body interface{ model() string }) (*infer.Model, error) {
	if err := wire.Decode(r, body); err != nil {
		return nil, err
	}
	return a.Model(r.Context(), body.model())
}

// trunk tokenizes the start of a sequence: raw input, sent as param, or else a conversation.
func trunk(ctx context.Context, model *infer.Model, param string, raw *infer.Input, chat *openai.Chat) (engine.Prompt, error) {
	if (raw == nil) == (chat.Messages == nil) {
		return engine.Prompt{}, wire.Invalid(param, "send either %s or messages", param)
	}
	if raw != nil {
		return model.Prompt(param, *raw)
	}
	conversation, err := chat.Conversation()
	if err != nil {
		return engine.Prompt{}, err
	}
	_, prompt, err := model.Render(ctx, *conversation)
	return prompt, err
}
