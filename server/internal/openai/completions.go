package openai

import (
	"fmt"
	"net/http"
	"slices"
	"unicode/utf8"

	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// defaultCompletionTokens is OpenAI's max_tokens for this route.
const defaultCompletionTokens = 16

type completionRequest struct {
	generation
	Prompt   infer.Inputs `json:"prompt"`
	Logprobs *int         `json:"logprobs"`
	Echo     bool         `json:"echo"`
	Suffix   string       `json:"suffix"`
	BestOf   int          `json:"best_of"`
}

func (c *completionRequest) translate() (infer.Request, error) {
	if c.MaxTokens == nil {
		c.MaxTokens = new(defaultCompletionTokens)
	}
	req, err := c.request()
	switch {
	case c.Suffix != "":
		return req, wire.Unsupported("suffix", "is not supported; write the model's fill-in-the-middle tokens into the prompt")
	case c.BestOf > max(req.N, 1):
		return req, wire.Unsupported("best_of", "is not supported; ask for n choices with logprobs and pick one")
	case c.Echo && c.Logprobs != nil:
		return req, wire.Unsupported("echo", "the prompt's own logprobs are not reported; use /v1/score")
	}
	req.Prompts = c.Prompt
	if c.Logprobs != nil {
		req.Logprobs, req.TopLogprobs = true, *c.Logprobs
	}
	return req, err
}

// Completions serves POST /v1/completions.
func (a API) Completions(w http.ResponseWriter, r *http.Request) error {
	var body completionRequest
	run, err := a.Begin(r, &body, body.translate)
	if err != nil {
		return err
	}
	defer run.Close()
	texts := make(completionTexts, len(run.Choices))
	if body.Echo {
		n := len(run.Choices) / len(body.Prompt)
		echoed := 0
		for i := range texts {
			if texts[i].echo = texts[i-i%n].echo; i%n == 0 {
				texts[i].echo = run.Model.Spell(body.Prompt[i/n])
			}
			echoed += len(texts[i].echo)
		}
		if err := wire.Limit("echo", echoed, wire.MaxBodyBytes, "bytes over all choices"); err != nil {
			return err
		}
	}
	return answer(w, &body.generation, run, shape[completionChoice]{
		idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion",
		whole: texts.whole, piece: texts.piece,
	})
}

type completionChoice struct {
	Index        int                 `json:"index"`
	Text         string              `json:"text"`
	Logprobs     *completionLogprobs `json:"logprobs"`
	FinishReason *string             `json:"finish_reason"`
}

type completionLogprobs struct {
	Tokens        []string             `json:"tokens"`
	TokenLogprobs []float32            `json:"token_logprobs"`
	TopLogprobs   []map[string]float32 `json:"top_logprobs"`
	TextOffset    []int                `json:"text_offset"`
}

// completionTexts holds, for each choice, the prompt still to be echoed and the characters reported so far.
type completionTexts []struct {
	echo   string
	offset int
}

func (t completionTexts) whole(choice *infer.Choice) completionChoice {
	piece, _ := t.piece(infer.Event{Step: infer.Finish, Choice: choice, Text: choice.Text(infer.Content), Logprobs: choice.Logprobs})
	return piece
}

func (t completionTexts) piece(event infer.Event) (completionChoice, bool) {
	if event.Step == infer.Open || event.Step == infer.Close {
		return completionChoice{}, false
	}
	state := &t[event.Choice.Index]
	piece := completionChoice{Index: event.Choice.Index, Text: state.echo + event.Text, FinishReason: finishReason(event)}
	state.echo = ""
	if len(event.Logprobs) > 0 {
		piece.Logprobs = newCompletionLogprobs(event.Logprobs, &state.offset)
	}
	return piece, true
}

func newCompletionLogprobs(logprobs []infer.Logprob, offset *int) *completionLogprobs {
	out := &completionLogprobs{}
	for _, token := range logprobs {
		top := map[string]float32{}
		for _, rival := range slices.Backward(token.Top) { // of two that are spelled alike, the likelier stays
			top[spell(rival.Token)] = rival.Logprob
		}
		out.Tokens = append(out.Tokens, spell(token.Token))
		out.TokenLogprobs = append(out.TokenLogprobs, token.Logprob)
		out.TopLogprobs = append(out.TopLogprobs, top)
		out.TextOffset = append(out.TextOffset, *offset)
		for _, b := range []byte(token.Token) {
			if utf8.RuneStart(b) {
				*offset++
			}
		}
	}
	return out
}

// spell writes a token that is part of a character as OpenAI does: bytes:\xe2\x82.
func spell(token string) string {
	if utf8.ValidString(token) {
		return token
	}
	text := []byte("bytes:")
	for _, b := range []byte(token) {
		text = fmt.Appendf(text, `\x%02x`, b)
	}
	return string(text)
}
