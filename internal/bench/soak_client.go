package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"sluice/internal/bench/client"
	"sluice/internal/bench/workload"
)

const (
	soakChat   = "chat"
	soakFork   = "fork"
	soakScore  = "score"
	soakHangUp = "hang-up"
)

// Each client tells the model one of these, and asks for it back. Any of them is allowed as an answer.
var codeWords = strings.Fields(`apple bridge candle desert eagle forest garden hammer island jacket kitchen lemon mirror needle
	ocean pencil queen rabbit silver tiger uncle valley window yellow anchor butter castle dragon engine feather guitar honey
	iron jungle knife ladder monkey night orange pepper river shadow table violin winter zebra bottle cloud`)

type soakClient struct {
	*client.Client
	words  []string
	own    string
	random *rand.Rand
	report *SoakReport
	// notes is what the conversation has piled up.
	notes []string
}

func newSoakClient(c *client.Client, id, clients int, report *SoakReport) *soakClient {
	return &soakClient{Client: c, words: codeWords[:clients], own: codeWords[id], random: rand.New(rand.NewPCG(uint64(id), 0)), report: report}
}

func (c *soakClient) run(ctx context.Context) {
	for ctx.Err() == nil {
		// A conversation grows, and now and then is edited further back.
		if len(c.notes) >= 6 || c.random.IntN(4) == 0 {
			c.notes = c.notes[:c.random.IntN(len(c.notes)+1)/2]
		}
		c.notes = append(c.notes, workload.Excerpt(workload.Prose, c.random.IntN(4000), 20+c.random.IntN(100)))
		kind := []string{soakChat, soakFork, soakScore, soakHangUp}[c.random.IntN(4)]
		mistaken, err := c.check(ctx, kind)
		if ctx.Err() == nil {
			c.report.record(kind, mistaken, err)
		}
	}
}

func (c *soakClient) check(ctx context.Context, kind string) (mistaken bool, err error) {
	if kind == soakHangUp {
		return false, c.hangUp(ctx)
	}
	answers, err := c.ask(ctx, kind, true)
	wrong := slices.IndexFunc(answers, func(a answer) bool { return a.word != c.own })
	if err != nil || wrong < 0 {
		return false, err
	}
	alone, err := c.ask(ctx, kind, false)
	if err == nil && alone[0].word == c.own && alone[0].chance >= sure {
		err = fmt.Errorf("the client whose word is %q was told %q; full prefill gives its own a chance of %.2f", c.own, answers[wrong].word, alone[0].chance)
	}
	return err == nil, err
}

type answer struct {
	word   string
	chance float64
}

// sure is a chance that rounding does not overturn.
const sure = 0.6

const (
	soakSystem = "You keep one code word for each user, and repeat it when you are asked."
	// Without the quote, a small model is nearly as likely to go on with "a", which the grammar then makes "apple".
	soakLead = "Your code word is '"
)

func (c *soakClient) messages() []client.Object {
	say := func(role, content string) client.Object { return client.Object{"role": role, "content": content} }
	list := []client.Object{say("system", soakSystem), say("user", c.secret()), say("assistant", soakLead+c.own+"'.")}
	for _, note := range c.notes {
		list = append(list, say("user", note), say("assistant", "Noted."))
	}
	return append(list, say("user", "What is my code word?"))
}

func (c *soakClient) secret() string { return "My code word is '" + c.own + "'." }

// ask returns at least one answer, or an error.
func (c *soakClient) ask(ctx context.Context, kind string, shared bool) ([]answer, error) {
	if kind == soakScore {
		return c.score(ctx, shared)
	}
	n := map[string]int{soakChat: 1, soakFork: 3}[kind]
	choices, err := c.Choices(ctx, client.Object{
		"messages": c.messages(), "n": n, "temperature": 0, "logprobs": true, "cache_prompt": shared,
		"grammar": `root ::= "` + soakLead + `" ("` + strings.Join(c.words, `" | "`) + `")`,
	})
	if err == nil && len(choices) != n {
		err = fmt.Errorf("%d choices came for %d", len(choices), n)
	}
	var answers []answer
	for _, choice := range choices {
		answers = append(answers, answer{strings.TrimPrefix(choice.Message.Content, soakLead), choice.ChanceAfter(len(soakLead))})
	}
	return answers, err
}

func (c *soakClient) score(ctx context.Context, shared bool) ([]answer, error) {
	// Full prefill costs a context for each candidate, so only a few neighbours stand against the right one.
	at := slices.Index(c.words, c.own)
	question := client.Question{Prompt: "\nMy code word is '"}
	for i := range min(4, len(c.words)) {
		question.Candidates = append(question.Candidates, c.words[(at+i)%len(c.words)]+"'.")
	}
	text := strings.Join(slices.Concat([]string{soakSystem, c.secret()}, c.notes), "\n")
	scores, err := c.Score(ctx, text, []client.Question{question}, shared)
	if err != nil {
		return nil, err
	}
	best, total := slices.Max(scores.Logprobs), 0.0
	for _, logprob := range scores.Logprobs {
		total += math.Exp(logprob - best)
	}
	return []answer{{strings.Trim(question.Candidates[slices.Index(scores.Logprobs, best)], "'."), 1 / total}}, nil
}

// hangUp leaves in the queue, in prefill or in the middle of a reply.
func (c *soakClient) hangUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Millisecond<<c.random.IntN(14))
	defer cancel()
	err := c.HangUp(ctx, client.Object{"messages": c.messages(), "ignore_eos": true, "max_tokens": 200}, c.random.Int64N(4000))
	if _, refused := errors.AsType[*client.StatusError](err); ctx.Err() != nil && !refused {
		return nil
	}
	return err
}
