// Package bytesize reads and writes sizes the way people type them.
package bytesize

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Binary units.
const (
	KiB = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// Memory is sold and reported in powers of two whatever the spelling, so GB means GiB here.
var units = map[string]float64{"": 1, "k": KiB, "m": MiB, "g": GiB, "t": TiB}

// Parse reads sizes such as 8GiB, 8GB, 8g, "8 GiB", 1.5G and 4096. A percentage is a share of whole;
// a whole of 0 rules percentages out.
func Parse(text string, whole int64) (int64, error) {
	s := strings.ToLower(strings.TrimSpace(text))
	digits := strings.TrimRight(s, "abcdefghijklmnopqrstuvwxyz% ")
	unit := strings.TrimSpace(s[len(digits):])
	scale, known := units[unit]
	switch {
	case unit == "%":
		scale, known = float64(whole)/100, whole > 0
	case len(unit) == 3 && strings.HasSuffix(unit, "ib"):
		scale, known = units[unit[:1]]
	case strings.HasSuffix(unit, "b"):
		scale, known = units[unit[:len(unit)-1]]
	}
	number, err := strconv.ParseFloat(digits, 64)
	if err != nil || !known || number < 0 || number*scale >= math.MaxInt64/2 || unit == "%" && number > 100 {
		examples := "8GiB, 512MiB or 1.5g"
		if whole > 0 {
			examples = "8GiB, 512MiB, 1.5g or 50%"
		}
		return 0, fmt.Errorf("%q is not a size; write it like %s", text, examples)
	}
	return int64(number * scale), nil
}

// Format writes a size with three significant digits or more, such as "1.50 GiB".
func Format(bytes int64) string {
	value, unit := float64(bytes), "B"
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if math.Abs(value) < 1024 {
			break
		}
		value, unit = value/1024, larger
	}
	switch size := math.Abs(value); {
	case unit == "B" || size >= 100:
		return fmt.Sprintf("%.0f %s", value, unit)
	case size >= 10:
		return fmt.Sprintf("%.1f %s", value, unit)
	}
	return fmt.Sprintf("%.2f %s", value, unit)
}
