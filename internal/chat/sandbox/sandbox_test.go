package sandbox

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/ardanlabs/jinja"
)

// Agreement with Python is tested in the chat package, beside the real templates.

func execute(ctx context.Context, source string) (string, error) {
	t, err := Compile(source)
	if err != nil {
		return "", err
	}
	return t.Render(ctx, Input{Variables: kwargs{"s": jinja.NewString(strings.Repeat("ab\n", 1000))}})
}

// grown applies an expression of ns.x to itself a hundred times.
func grown(start, step string) string {
	return `{% set ns = namespace(x=` + start + `) %}{% for i in range(100) %}{% set ns.x = ` + step + ` %}{% endfor %}`
}

var (
	shared = grown("[1]", "[ns.x, ns.x]")
	cyclic = `{% set ns = namespace(x=[]) %}{% set _ = ns.x.append(ns) %}`
)

var runaways = []string{
	`{% for i in range(10 ** 15) %}{% endfor %}`,
	`{% for a in s %}{% for b in s %}{% for c in s %}{% endfor %}{% endfor %}{% endfor %}`,
	`{% set l = s | list %}{% for a in l %}{% for b in l if false %}{% endfor %}{% endfor %}`,
	`{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}`,
	`{% macro m(a=m()) %}{% endmacro %}{{ m() }}`,
	`{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(100) }}`,
	`{% macro m() %}{% call m() %}{% endcall %}{% endmacro %}{{ m() }}`,
	`{% for a in s %}{% for b in range(50) %}` + strings.Repeat("text ", 10_000) + `{% endfor %}{% endfor %}`,
	`{{ s * 10 ** 12 }}`, `{{ [1] * 10 ** 12 }}`, `{{ s | indent(10 ** 12) }}`, `{{ [[1]] | tojson(indent=10 ** 12) }}`,
	grown("s", "ns.x + ns.x"), grown("s", "ns.x ~ ns.x"), grown("[1]", "ns.x + ns.x"),
	grown("s", "ns.x.replace('a', ns.x)"), grown("s", "ns.x | replace('', ns.x)"),
	grown("s", "ns.x.join(ns.x)"), grown("s", "ns.x | join(ns.x)"), grown("s", "ns.x | tojson"),
	grown("s", "[ns.x, ns.x] | string"), grown("s", "'{0}{0}'.format(ns.x)"), grown("s", "'%s%s' % (ns.x, ns.x)"),
	`{% set ns = namespace(x=s) %}{% for i in s %}{% set ns.x %}{{ ns.x }}{{ ns.x }}{% endset %}{% endfor %}`,
}

// deepUses are the ways in which a template can make something look all through a value.
var deepUses = []string{"ns.x", "ns.x | tojson", "ns.x == ns.x", "ns.x in [ns.x]", "ns.x is eq ns.x", "[ns.x] | unique", "{ns.x: 1}",
	"{}[ns.x]", "'' + ns.x", "joiner(ns.x)", "raise_exception(ns.x)", "s.count(ns.x)", "[ns.x] | select('eq', ns.x)", "s | trim(ns.x)"}

func TestRunawaysAreStopped(t *testing.T) {
	sources := runaways
	for _, use := range deepUses {
		sources = append(sources, shared+"{{ "+use+" }}", cyclic+"{{ "+use+" }}")
	}
	goroutines := runtime.NumGoroutine()
	for _, source := range sources {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if _, err := execute(t.Context(), source); !errors.Is(err, ErrLimit) {
			t.Errorf("%.200s: got %v", source, err)
		}
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 8*baseBytes {
			t.Errorf("%.200s: allocated %d bytes", source, after.TotalAlloc-before.TotalAlloc)
		}
	}
	if runtime.NumGoroutine() > goroutines {
		t.Error("a goroutine was left behind")
	}
}

func TestFaultsAreErrors(t *testing.T) {
	for source, reason := range map[string]string{
		"{{ " + strings.Repeat("(", 500) + "1" + strings.Repeat(")", 500) + " }}": "nested",
		"{{ " + strings.Repeat("not ", 500) + "1 }}":                              "nested",
		"{{ 1" + strings.Repeat("+1", 50_000) + " }}":                             "tokens",
		strings.Repeat("{% if 1 %}", 10_000):                                      "nested",
		strings.Repeat("x", maxSource+1):                                          "limit",
		"a\n{% if 1 %}":                                                           "line 2",
		"{% endfor %}":                                                            "inside for",
		"{{ 'a }}":                                                                "not closed",
		"{% include 'other' %}":                                                   "not supported",
		"{{ s | nonesuch }}":                                                      "nonesuch",
		"{% set __step = 1 %}":                                                    "__step",
		"{% set f = s.replace %}{{ f('a', s) }}":                                  "must be called",
		cyclic + "{{ ns.x() }}":                                                   "does not exist",
		"{{ s | indent(-1) }}":                                                    "misused",
		"{{ raise_exception('no ' ~ 1) }}":                                        "no 1",
	} {
		if _, err := execute(t.Context(), source); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%.60s: got %v, want %q", source, err, reason)
		}
	}
}

func TestHugeSliceBoundsCostNothing(t *testing.T) {
	if got, err := execute(t.Context(), `{{ 'abc'[-(10 ** 18):10 ** 18:2] }}`); got != "ac" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestCancellationStopsARender(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := execute(ctx, runaways[1]); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func FuzzTemplate(f *testing.F) {
	f.Add(`{% for a, b in {'k': s[1:]}.items() if a %} {{- b.split('a') | map('trim') | join(',') }}{% else %}x{% endfor %}`)
	f.Add(`{% macro m(a=1) %}{% set x %}{{ a * 2 }}{% endset %}{{ x is not none }}{% endmacro %}{# c #}{% raw %}{{{% endraw %}{{ m() }}`)
	f.Add(cyclic + "{{ ns | tojson(indent=2) }}")
	f.Fuzz(func(t *testing.T, source string) {
		if text, _ := execute(t.Context(), source); len(text) > 2*baseBytes {
			t.Fatalf("wrote %d bytes", len(text))
		}
	})
}
