package workload

import (
	"slices"
	"testing"
)

func TestReplayPromptsWrapAndSpread(t *testing.T) {
	source := NewSource(Shape{OutputTokens: 2, ReplayTokens: 3, ReplayOffset: 7, ReplaySteps: 10}, 1)
	var got []string
	for _, prompt := range append(source.Prompts(Replay, 2), source.Prompts(Replay, 1)...) {
		got = append(got, prompt.Prompt+"> "+prompt.Expected)
	}
	want := []string{"t0007 t0008 t0009 > t0000 t0001 ", "t0002 t0003 t0004 > t0005 t0006 ", "t0008 t0009 t0000 > t0001 t0002 "}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if n := len(source.Prompts(Replay, 25)); n != 25 {
		t.Errorf("%d prompts for more streams than steps", n)
	}
}

func TestChatsAreSaltedByTheSeed(t *testing.T) {
	for _, name := range slices.DeleteFunc(Names(), func(name string) bool { return name == Replay }) {
		a, b := NewSource(Shape{}, 1).Prompts(name, 2), NewSource(Shape{}, 1).Prompts(name, 2)
		if a[0].Prompt == "" || a[0].System == a[1].System || !slices.Equal(a, b) {
			t.Errorf("%s: %+v and %+v", name, a, b)
		}
	}
}

func TestFitReachesTheCount(t *testing.T) {
	count := func(text string) (int, error) { return (len(text) + 3) / 4, nil }
	for _, tokens := range []int{1, 19, 4000} {
		text, err := NewSource(Shape{}, 1).Fit("1.", tokens, count)
		if n, _ := count(text); err != nil || n != tokens {
			t.Errorf("%d tokens (%v), want %d", n, err, tokens)
		}
	}
}
