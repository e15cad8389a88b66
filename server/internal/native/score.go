package native

import (
	"fmt"
	"math"
	"net/http"
	"slices"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/openai"
	"sluice/server/internal/wire"
)

type scoreRequest struct {
	named
	openai.Chat
	Context     *infer.Input `json:"context"`
	Questions   []question   `json:"questions"`
	CachePrompt *bool        `json:"cache_prompt"`
}

type question struct {
	Prompt     infer.Input   `json:"prompt"`
	Candidates []infer.Input `json:"candidates"`
}

type scoreResult struct {
	Logprobs      []float64 `json:"logprobs"`
	Probabilities []float64 `json:"probabilities"`
	Best          int       `json:"best"`
}

// Score serves POST /v1/score.
func (a API) Score(w http.ResponseWriter, r *http.Request) error {
	var body scoreRequest
	model, err := a.open(r, &body)
	if err != nil {
		return err
	}
	defer model.Release()
	ctx := r.Context()
	req := engine.ScoreRequest{Scope: infer.Scope(ctx, body.CachePrompt)}
	if req.Questions, err = tokenizeQuestions(model, body.Questions); err != nil {
		return err
	}
	if req.Context, err = trunk(ctx, model, "context", body.Context, &body.Chat); err != nil {
		return err
	}
	scores, stats, err := model.Score(ctx, req)
	infer.CallOf(ctx).Stats = &stats
	if err != nil {
		return err
	}
	results := make([]scoreResult, len(scores))
	for i, logprobs := range scores {
		results[i] = rank(logprobs)
	}
	return wire.Reply(w, wire.Object{
		"object": "score", "model": model.Name, "results": results, "usage": openai.NewUsage(stats), "stats": stats,
	})
}

func tokenizeQuestions(model *infer.Model, questions []question) ([]engine.Question, error) {
	if len(questions) == 0 {
		return nil, wire.Invalid("questions", "send at least one question")
	}
	candidates := 0
	for _, q := range questions {
		candidates += len(q.Candidates)
	}
	if err := wire.Limit("questions", candidates, wire.MaxCandidates, "candidates in all"); err != nil {
		return nil, err
	}
	out := make([]engine.Question, len(questions))
	for i, q := range questions {
		var err error
		if out[i], err = q.tokenize(model, fmt.Sprintf("questions[%d]", i)); err != nil {
			return nil, err
		}
	}
	return out, nil
}

func (q question) tokenize(model *infer.Model, param string) (out engine.Question, err error) {
	if len(q.Candidates) == 0 {
		return out, wire.Invalid(param+".candidates", "send at least one candidate")
	}
	for i, candidate := range q.Candidates {
		name := fmt.Sprintf("%s.candidates[%d]", param, i)
		tokens, err := model.Tokens(name, candidate)
		if err != nil {
			return out, err
		}
		if len(tokens) == 0 {
			return out, wire.Invalid(name, "must not be empty")
		}
		out.Candidates = append(out.Candidates, tokens)
	}
	out.Prompt, err = model.Tokens(param+".prompt", q.Prompt)
	return out, err
}

// rank normalizes one question's scores over its candidates.
func rank(logprobs []float64) scoreResult {
	for i, logprob := range logprobs {
		if math.IsInf(logprob, 0) || math.IsNaN(logprob) {
			logprobs[i] = -math.MaxFloat32 // JSON has no infinity, and a long candidate's sum has no other floor
		}
	}
	best, total := slices.Max(logprobs), 0.0
	probabilities := make([]float64, len(logprobs))
	for i, logprob := range logprobs {
		probabilities[i] = math.Exp(logprob - best)
		total += probabilities[i]
	}
	for i := range probabilities {
		probabilities[i] /= total
	}
	return scoreResult{Logprobs: logprobs, Probabilities: probabilities, Best: slices.Index(logprobs, best)}
}
