package bench

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestASoakFailsForEachKindOfFault(t *testing.T) {
	for want, spoil := range map[string]func(r *SoakReport){
		"":            func(*SoakReport) {},
		"HTTP 500":    func(r *SoakReport) { r.record(soakChat, false, errors.New("HTTP 500")) },
		"too few":     func(r *SoakReport) { r.Mistakes = 5 },
		"ceiling":     func(r *SoakReport) { r.Peak = 1001 },
		"second half": func(r *SoakReport) { r.Resident[8] = 940 },
	} {
		r := &SoakReport{Requests: map[string]int{soakChat: 10}, Resident: slices.Repeat([]int64{900}, soakSamples), Peak: 950, Ceiling: 1000}
		spoil(r)
		if err := r.verdict(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
