package infer

import (
	"cmp"
	"context"
	"math"

	"sluice/engine"
	"sluice/server/internal/wire"
)

// EmbedRequest asks for one vector per input. OpenAI's and Ollama's APIs name its fields alike.
type EmbedRequest struct {
	Model       string `json:"model"`
	Input       Inputs `json:"input"`
	Dimensions  *int   `json:"dimensions"`
	CachePrompt *bool  `json:"cache_prompt"`
}

// Embeddings are unit vectors, in the order of their inputs.
type Embeddings struct {
	Model   string
	Vectors [][]float32
	Stats   engine.Stats
}

// Embed runs an EmbedRequest.
func (s *Service) Embed(ctx context.Context, req EmbedRequest) (*Embeddings, error) {
	if len(req.Input) == 0 {
		return nil, wire.Invalid("input", "send at least one text")
	}
	dimensions, err := Count("dimensions", req.Dimensions)
	if err = cmp.Or(err, wire.Limit("input", len(req.Input), wire.MaxInputs, "inputs")); err != nil {
		return nil, err
	}
	model, err := s.Model(ctx, req.Model)
	if err != nil {
		return nil, err
	}
	defer model.Release()
	if err := wire.Limit("dimensions", dimensions, model.Info().Embedding, "dimensions"); err != nil {
		return nil, err
	}
	inputs := make([][]engine.Token, len(req.Input))
	for i, in := range req.Input {
		prompt, err := model.Prompt("input", in)
		if err != nil {
			return nil, err
		}
		inputs[i] = prompt.Tokens
	}
	vectors, stats, err := model.Embed(ctx, Scope(ctx, req.CachePrompt), inputs)
	CallOf(ctx).Stats = &stats
	if err != nil {
		return nil, err
	}
	for i, vector := range vectors {
		if 0 < dimensions && dimensions < len(vector) {
			vectors[i] = normalize(vector[:dimensions])
		}
	}
	return &Embeddings{Model: model.Name, Vectors: vectors, Stats: stats}, nil
}

func normalize(vector []float32) []float32 {
	var squares float64
	for _, x := range vector {
		squares += float64(x) * float64(x)
	}
	if squares > 0 {
		scale := float32(1 / math.Sqrt(squares))
		for i := range vector {
			vector[i] *= scale
		}
	}
	return vector
}
