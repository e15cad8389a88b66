package device

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestBanksKeepEveryLimit(t *testing.T) {
	for seed := range 500 {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		experts, layers := 16<<random.IntN(4), make([]Layer, 1+random.IntN(60))
		var all int64
		for i := range layers {
			layers[i] = []Layer{{"a", 100, 40}, {"b", 100, 50}, {"c", 140, 70}}[random.IntN(1+seed%3)]
			all += layers[i].SlotBytes * int64(experts)
		}
		r := Rules{MaxSlots: experts + random.IntN(900), MaxBankBytes: int64(140 * (experts + random.IntN(900))), Mapped: true}
		budget := random.Int64N(all * 5 / 4)
		banks, err := r.Banks(layers, experts, budget)
		least, _ := r.Banks(layers, experts, 0)
		if err != nil || Bytes(banks) > max(budget, Bytes(least)) || Bytes(banks) < min(budget, all)*2/3 {
			t.Fatalf("seed %d: %d bytes of a budget of %d: %v", seed, Bytes(banks), budget, err)
		}
		var seen []int
		for _, b := range banks {
			seen = append(seen, b.Layers...)
			mixed := slices.ContainsFunc(b.Layers, func(l int) bool { return layers[l] != layers[b.Layers[0]] })
			if mixed || b.Slots < experts || b.Slots > min(r.MaxSlots, experts*len(b.Layers)) || Bytes([]Bank{b}) > r.MaxBankBytes ||
				budget >= all && len(b.Layers) > 1 {
				t.Fatalf("seed %d: %+v under %+v", seed, b, r)
			}
		}
		if slices.Sort(seen); len(seen) != len(layers) || len(slices.Compact(seen)) != len(layers) {
			t.Fatalf("seed %d: the banks hold layers %v", seed, seen)
		}
	}
}

func TestALayerThatFitsInNoBank(t *testing.T) {
	for _, r := range []Rules{{MaxSlots: 127, MaxBankBytes: 1 << 30}, {MaxSlots: 512, MaxBankBytes: 12799, Mapped: true}, {MaxSlots: 512, MaxBankBytes: 5119}} {
		if _, err := r.Banks([]Layer{{"a", 100, 40}}, 128, 1<<30); err == nil {
			t.Errorf("%+v took it", r)
		}
	}
	if _, err := (Rules{MaxSlots: 512, MaxBankBytes: 5120}).Banks([]Layer{{"a", 100, 40}}, 128, 1<<30); err != nil {
		t.Errorf("parts that each fit a buffer gave %v", err)
	}
}

func TestSplit(t *testing.T) {
	costs := slices.Repeat([]int64{10}, 12)
	for _, c := range []struct {
		local   int64
		workers []int64
		want    []int
	}{
		{100, []int64{100, 100}, []int{4, 4}},
		{100, []int64{300, 200}, []int{6, 4}},
		{10, []int64{25, 39}, []int{2, 3}},
		{1, []int64{1000}, []int{11}},
		{100, []int64{-5, 9, 100}, []int{0, 0, 6}},
	} {
		if got := Split(costs, c.local, c.workers); !slices.Equal(got, c.want) {
			t.Errorf("%d here and %v there give %v, want %v", c.local, c.workers, got, c.want)
		}
	}
}
