package infer

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"sluice/engine"
	"sluice/internal/chat"
	"sluice/internal/grammar"
	"sluice/server/internal/wire"
)

// Begin decodes an HTTP request into body, and starts what translate then makes of that.
func (s *Service) Begin(r *http.Request, body any, translate func() (Request, error)) (*Run, error) {
	if err := wire.Decode(r, body); err != nil {
		return nil, err
	}
	req, err := translate()
	if err != nil {
		return nil, err
	}
	return s.Start(r.Context(), req)
}

// Start queues a request. Whatever is wrong with it is reported here, before a stream opens.
// The caller must Close the Run.
func (s *Service) Start(ctx context.Context, req Request) (run *Run, err error) {
	if err := req.check(); err != nil {
		return nil, err
	}
	started := time.Now()
	model, err := s.Model(ctx, req.Model)
	if err != nil {
		return nil, err
	}
	loaded := time.Since(started)
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if run == nil {
			cancel()
			model.Release()
		}
	}()
	work, rendered, err := model.prepare(ctx, req)
	if err != nil {
		return nil, err
	}
	stream, err := model.Generate(ctx, work)
	if err != nil {
		return nil, err
	}
	run = &Run{
		Model: model, Started: started, LoadTime: loaded,
		ctx: ctx, cancel: cancel, stream: stream, logprobs: req.Logprobs, stops: req.stops(), open: req.choices(),
	}
	for _, prompt := range work.Prompts {
		run.PromptTokens += len(prompt.Tokens)
	}
	for i := range req.choices() {
		choice := &Choice{Index: i}
		if rendered != nil {
			choice.parser = rendered.NewParser()
		}
		run.Choices = append(run.Choices, choice)
	}
	return run, nil
}

// prepare builds the engine's request. The Rendered is nil for raw prompts.
func (m *Model) prepare(ctx context.Context, req Request) (engine.Request, *chat.Rendered, error) {
	work := engine.Request{
		Scope: Scope(ctx, req.CachePrompt), N: req.N, MaxTokens: req.MaxTokens,
		Sampling: req.sampling(m.Info()), Stop: req.stops(), IgnoreEOS: req.IgnoreEOS,
		Logprobs: req.Logprobs, TopLogprobs: req.TopLogprobs,
	}
	if req.Logprobs {
		perToken, context := req.choices()*(req.TopLogprobs+1), m.Info().Context
		if err := wire.Limit("max_tokens", perToken*min(req.MaxTokens, context), wire.MaxLogprobs, "log-probabilities in the reply"); err != nil {
			return work, nil, err
		}
		work.MaxTokens = cmp.Or(req.MaxTokens, wire.MaxLogprobs/perToken)
	}
	if req.Chat == nil {
		err := m.prepareRaw(req, &work)
		return work, nil, err
	}
	rendered, prompt, err := m.Render(ctx, req.Conversation())
	if err != nil {
		return work, nil, err
	}
	work.Prompts = []engine.Prompt{prompt}
	work.Grammar, work.GrammarAfter, work.KeepControl = rendered.Grammar, rendered.GrammarAfter, rendered.KeepControl
	work.Stop = append(work.Stop, rendered.Stop...)
	return work, rendered, nil
}

func (m *Model) prepareRaw(req Request, work *engine.Request) (err error) {
	work.Grammar = req.Grammar
	if req.Format.Schema != nil {
		if work.Grammar, err = grammar.FromSchema(req.Format.Schema, req.Format.Strict); err != nil {
			return wire.Invalid("schema", "%v", err)
		}
	}
	work.Prompts = make([]engine.Prompt, len(req.Prompts))
	for i, in := range req.Prompts {
		if work.Prompts[i], err = m.Prompt("prompt", in); err != nil {
			return err
		}
	}
	return nil
}
