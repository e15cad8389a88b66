package bytesize

import (
	"strings"
	"testing"
)

func TestParseReadsSizesAsTyped(t *testing.T) {
	for text, want := range map[string]int64{
		"8GiB": 8 * GiB, "8GB": 8 * GiB, "8g": 8 * GiB, " 8 GiB ": 8 * GiB, "1.5G": 1536 * MiB,
		"512mb": 512 * MiB, "4096": 4096, "10 B": 10, "50%": 8 * GiB, "0": 0,
	} {
		if got, err := Parse(text, 16*GiB); err != nil || got != want {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestParseNamesWhatItRefuses(t *testing.T) {
	for _, text := range []string{"", "lots", "8 gigs", "-1g", "8ib", "150%", "1e30", "nan", "8,5g"} {
		if _, err := Parse(text, GiB); err == nil || !strings.Contains(err.Error(), "8GiB") {
			t.Errorf("Parse(%q) = %v; want an error with an example", text, err)
		}
	}
	if _, err := Parse("50%", 0); err == nil {
		t.Error("a percentage of nothing was accepted")
	}
}

func TestFormat(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0 B", 1023: "1023 B", 1536 * MiB: "1.50 GiB", 17 * GiB: "17.0 GiB", 300 * MiB: "300 MiB"} {
		if got := Format(bytes); got != want {
			t.Errorf("Format(%d) = %q; want %q", bytes, got, want)
		}
	}
}
