package grammar

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// sample walks the grammar at random. It gives up on a walk that does not end.
func sample(m *matcher, root int, random *rand.Rand) (string, bool) {
	var text []rune
	for stacks := m.start(m.starts[root]...); len(text) < 3000; {
		s := stacks[random.IntN(len(stacks))]
		if s == 0 {
			return string(text), true
		}
		chars := m.top(s).chars
		sp := chars[random.IntN(len(chars))]
		r := sp.lo + random.Int32N(min(sp.hi-sp.lo+1, 200))
		text, stacks = append(text, r), m.accept(stacks, r)
	}
	return "", false
}

func samples(gbnf string, n int) []string {
	p, _ := parse(gbnf)
	m, random := newMatcher(p), rand.New(rand.NewPCG(1, 2))
	var texts []string
	for range n {
		if text, ok := sample(m, p.ids["root"], random); ok {
			texts = append(texts, text)
		}
	}
	return texts
}

// validator is an independent implementation of JSON Schema.
func validator(t *testing.T, schema string) func(string) error {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		t.Fatal(err)
	}
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	if err := c.AddResource("urn:schema", document); err != nil {
		t.Fatal(err)
	}
	compiled := c.MustCompile("urn:schema")
	return func(text string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}

func quoted(n int) string { return `"` + strings.Repeat("x", n) + `"` }

var schemas = []struct {
	schema  string
	yes, no []string
}{
	{`{}`, []string{`[1, {"a": null}, "\u00e9\ud83d\ude00", -1.5e3]`}, []string{`01`, `[1,]`, `"\ud83d"`, "[" + strings.Repeat(" ", 30) + "]"}},
	{`{"type":"object"}`, []string{`{}`, "{\n  \"a\": [\n    true\n  ]\n}"}, []string{`[]`}},
	{`{"type":"object","properties":{}}`, []string{`{}`, `{"a":1}`}, nil},
	{`{"type":"object","properties":{},"additionalProperties":false}`, []string{`{}`}, []string{`{"a":1}`}},
	{`{"properties":{"z":{"type":"null"},"a":{"type":"boolean"},"m":{"const":"\"\n"},"no":false},"required":["a"]}`,
		[]string{`{"z":null,"a":true,"m":"\"\n"}`, `{"a": false}`}, []string{`{"a":true,"z":null}`, `{}`, `{"a":true,}`}},
	{`{"required":["k"],"additionalProperties":{"type":"integer"}}`, []string{`{"k":1}`}, []string{`{"k":"1"}`}},
	{`{"additionalProperties":{"type":"integer"},"minProperties":1,"maxProperties":2}`, []string{`{"a":1,"b":2}`}, []string{`{}`}},
	{`{"$ref":"#/$defs/a~1b","$defs":{"a/b":{"properties":{"kids":{"items":{"$ref":"#/$defs/a~1b"},"maxItems":2}}}}}`,
		[]string{`{"kids":[{"kids":[{}]},{}]}`}, []string{`{"kids":[1]}`}},
	{`{"properties":{"next":{"anyOf":[{"$ref":"#"},{"type":"null"}]}},"required":["next"]}`, []string{`{"next":{"next":null}}`}, nil},
	{`{"allOf":[{"properties":{"a":{"type":"number","minimum":2}},"required":["a"]},{"properties":{"a":{"type":"integer","maximum":4},"b":{"type":"null"}}}]}`,
		[]string{`{"a":3,"b":null}`}, []string{`{"a":5}`, `{"a":2.5}`}},
	{`{"type":"string","oneOf":[{"maxLength":1},{"minLength":3},{"type":"null"}]}`, []string{`"a"`, `"abc"`}, []string{`"ab"`, `null`}},
	{`{"type":["string","integer"],"maximum":5,"enum":["a","ab","é","è","","b","c","d","e",1,9,null,1.5]}`,
		[]string{`"a"`, `"ab"`, `"è"`, `""`, `1`}, []string{`9`, `null`, `1.5`}},
	{`{"const":{"b":[1,"x"],"a":null}}`, []string{`{"b": [1, "x"], "a": null}`}, nil},
	{`{"prefixItems":[{"type":"null"},{"type":"boolean"}],"items":{"const":1},"minItems":1,"maxItems":4}`,
		[]string{`[null]`, `[null,true,1,1]`}, []string{`[]`, `[null,true,1,1,1]`}},
	{`{"prefixItems":[{"type":"null"}],"items":false}`, []string{`[]`, `[null]`}, []string{`[null,null]`}},
	{`{"items":{"const":1},"minItems":3}`, []string{`[1,1,1,1]`}, []string{`[1,1]`}},
	{`{"type":"string","minLength":300,"maxLength":5000}`, []string{quoted(300), quoted(812), quoted(5000)}, []string{quoted(299), quoted(5001)}},
	{`{"type":"string","maxLength":1000000}`, []string{quoted(3000)}, nil},
	{`{"type":"string","maxLength":9007199254740991}`, []string{quoted(3000)}, nil},
	{`{"pattern":"^[A-Z]{2}-\\d+(\"|\\\\)?$"}`, []string{`"AB-12\""`, `"AB-1\\"`}, []string{`"AB-"`, `"xAB-1"`}},
	{`{"pattern":"(?i)ab"}`, []string{`"xxABxx"`}, []string{`"a b"`}},
	{`{"pattern":"^(a*)*$|^\\p{Greek}+$","minLength":2,"maxLength":4}`, []string{`"aaaa"`, `"αβ"`}, []string{`"a"`, `"aaaaa"`}},
	{`{"format":"date"}`, []string{`"2024-02-29"`, `"2000-02-29"`}, []string{`"2023-02-29"`, `"1900-02-29"`, `"2024-04-31"`}},
	{`{"format":"date-time","pattern":"^2"}`, []string{`"2024-12-31T23:59:59.5+01:00"`}, []string{`"1999-12-31T23:59:59Z"`}},
	{`{"format":"time"}`, []string{`"08:00:00Z"`}, nil},
	{`{"format":"duration"}`, []string{`"P1DT2H"`}, []string{`"P"`}},
	{`{"format":"uuid"}`, []string{`"123e4567-e89b-12d3-a456-426614174000"`}, nil},
	{`{"format":"ipv4"}`, []string{`"192.0.2.255"`}, []string{`"256.0.0.1"`}},
	{`{"format":"ipv6"}`, []string{`"2001:db8::1"`}, nil},
	{`{"format":"hostname"}`, []string{`"www.example.com"`}, nil},
	{`{"format":"email"}`, []string{`"a.b+c@example.com"`}, []string{`"a@"`}},
	{`{"format":"uri"}`, []string{`"https://example.com/a?b=c#d"`}, []string{`"a b"`}},
	{`{"type":"number","exclusiveMinimum":0,"maximum":1.7976931348623157e308}`, []string{`0.001`, `12345`}, []string{`0`, `0.0`, `-1`}},
	{`{"type":"integer","minimum":-9007199254740991,"maximum":9007199254740991}`, []string{`-9007199254740991`}, []string{`9007199254740992`}},
	{`{"type":"number","multipleOf":0.25}`, []string{`1.5`, `-3`, `0.75`}, []string{`0.3`}},
}

func TestSchemas(t *testing.T) {
	for _, c := range schemas {
		gbnf, err := FromSchema(json.RawMessage(c.schema), true)
		if err != nil {
			t.Errorf("%s: %v", c.schema, err)
			continue
		}
		for _, text := range slices.Concat(c.yes, c.no) {
			if err := Match(gbnf, text); (err == nil) != slices.Contains(c.yes, text) {
				t.Errorf("%s on %.60s: %v", c.schema, text, err)
			}
		}
		validate, texts := validator(t, c.schema), samples(gbnf, 100)
		if len(texts) == 0 {
			t.Errorf("%s: no walk ended", c.schema)
		}
		for _, text := range texts {
			if err := validate(text); err != nil {
				t.Errorf("%s generated %q: %v", c.schema, text, err)
				break
			}
		}
	}
}

func TestNumericBoundsAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	number := func() string {
		scale := []int64{1, 10, 100}[random.IntN(3)]
		value := big.NewRat(random.Int64N(301)-150, scale)
		places, _ := value.FloatPrec()
		return value.FloatString(places)
	}
	for range 150 {
		lo, hi := number(), number()
		schema := fmt.Sprintf(`{"type":%q,%q:%s,%q:%s%s}`, []string{"number", "integer"}[random.IntN(2)],
			[]string{"minimum", "exclusiveMinimum"}[random.IntN(2)], lo, []string{"maximum", "exclusiveMaximum"}[random.IntN(2)], hi,
			[]string{"", `,"multipleOf":3`, `,"multipleOf":0.2`}[random.IntN(3)])
		gbnf, err := FromSchema(json.RawMessage(schema), true)
		validate := validator(t, schema)
		for _, text := range []string{lo, hi, "0", "1", "-1", "10", "-100", number(), number(), number(), number()} {
			if got, want := err == nil && Match(gbnf, text) == nil, validate(text) == nil; got != want {
				t.Fatalf("%s on %s: matched is %v (%v)", schema, text, got, err)
			}
		}
	}
}

func TestSchemaErrorsNameThePath(t *testing.T) {
	property := func(schema string) string { return `{"properties":{"p":` + schema + `},"required":["p"]}` }
	var unions []string
	for i := range 40 {
		unions = append(unions, fmt.Sprintf(`{"anyOf":[{"minLength":%d},{"maxLength":%d}]}`, i, 100+i))
	}
	for _, c := range []struct {
		schema, reason string
		lenient        bool // works when not strict
	}{
		{`{"type":"integer","minimum":1.2,"maximum":1.8}`, "cannot be met", false},
		{`{"minLength":3,"maxLength":2}`, "cannot be met", false},
		{`{"pattern":"^abc$","maxLength":2}`, "cannot be met", false},
		{`{"type":"string","enum":[1]}`, "cannot be met", false},
		{`{"enum":[]}`, "cannot be met", false},
		{`{"allOf":[{"type":"string"},{"type":"null"}]}`, "cannot be met", false},
		{`{"required":["q"],"additionalProperties":false}`, "cannot be met", false},
		{`{"$ref":"other.json"}`, "$ref", false},
		{`{"properties":{"q":{"$ref":"#/properties/p"}},"required":["q"]}`, "never finish", false},
		{`{"allOf":[` + strings.Join(unions, ",") + `]}`, "too large", false},
		{`{"not":{"type":"null"}}`, "not cannot be enforced", true},
		{`{"type":"array","uniqueItems":true}`, "uniqueItems", true},
		{`{"pattern":"^(?!a)"}`, "lookaround", true},
		{`{"pattern":"a.{30}$"}`, "too large", true},
		{`{"type":"dict"}`, "not a JSON Schema type", true},
	} {
		schema := json.RawMessage(property(c.schema))
		_, err := FromSchema(schema, true)
		if err == nil || !strings.Contains(err.Error(), "#/properties/p") || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%.80s: got %v, want the path and %q", c.schema, err, c.reason)
		}
		if _, err := FromSchema(schema, false); (err == nil) != c.lenient {
			t.Errorf("%.80s, not strict: %v", c.schema, err)
		}
	}
}

func TestDeepAndAmbiguousSchemasAreRefused(t *testing.T) {
	var defs []string
	for i := range 5000 {
		defs = append(defs, fmt.Sprintf(`"d%d":{"items":{"$ref":"#/$defs/d%d"}}`, i, (i+1)%5000))
	}
	node := `{"properties":{"name":{"type":"string"},"child":{"$ref":"#"},"kind":{"const":%d}},"required":["name","kind"]}`
	for schema, reason := range map[string]string{
		strings.Repeat(`{"items":`, 5000) + "{}" + strings.Repeat("}", 5000): "nested",
		`{"$ref":"#/$defs/d0","$defs":{` + strings.Join(defs, ",") + `}}`:    "nested",
		`{"anyOf":[` + fmt.Sprintf(node+","+node, 1, 2) + `]}`:               "ever more ways",
		`{"type":`: "not valid JSON",
	} {
		if _, err := FromSchema(json.RawMessage(schema), false); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%.60s: got %v, want %q", schema, err, reason)
		}
	}
}

func TestWideSchemas(t *testing.T) {
	var values, properties, variants []string
	for i := range 10_000 {
		values = append(values, fmt.Sprintf(`"value-%d"`, i))
	}
	for i := range 300 {
		properties = append(properties, fmt.Sprintf(`"p%d":{"type":"string","maxLength":%d}`, i, 1000+i))
		variants = append(variants, fmt.Sprintf(`{"properties":{"op":{"const":%d},"arg":{"$ref":"#"}},"required":["op"]}`, i))
	}
	for schema, text := range map[string]string{
		`{"enum":[` + strings.Join(values, ",") + `]}`:           `"value-9876"`,
		`{"properties":{` + strings.Join(properties, ",") + `}}`: `{"p7":"","p299":"x"}`,
		`{"anyOf":[` + strings.Join(variants, ",") + `]}`:        `{"op":7,"arg":{"op":299}}`,
	} {
		gbnf, err := FromSchema(json.RawMessage(schema), true)
		if err == nil {
			err = Match(gbnf, text)
		}
		if err != nil {
			t.Errorf("%.40s: %v", schema, err)
		}
	}
}

func TestArgumentSyntaxes(t *testing.T) {
	schema := json.RawMessage(`{"properties":{"z":{"type":"string"},"a":{"items":{"enum":["x"]}},"n":{"type":"integer"}},"required":["z"]}`)
	for syntax, text := range map[Syntax]string{
		JSON:  `{"z": "a<\"b", "a": ["x"], "n": 1}`,
		Gemma: `{a:[<|"|>x<|"|>],n:1,z:<|"|>a<"b<|"|>}`,
		XML:   "<parameter=z>\na<\"b\n</parameter>\n<parameter=a>\n[\"x\"]\n</parameter>\n<parameter=n>\n1\n</parameter>\n",
	} {
		b := NewBuilder()
		root, err := b.Arguments(schema, true, syntax)
		if err != nil {
			t.Fatal(err)
		}
		gbnf, err := b.Finish(root)
		if err != nil {
			t.Fatal(err)
		}
		if err := Match(gbnf, text); err != nil {
			t.Errorf("%s: %v", text, err)
		}
		if Match(gbnf, strings.Replace(text, "1", "x", 1)) == nil {
			t.Errorf("%s: an integer may be x", text)
		}
	}
}

func TestRawStringsCanHoldMarkup(t *testing.T) {
	b := NewBuilder()
	root, _ := b.Arguments(json.RawMessage(`{"properties":{"page":{"type":"string","minLength":1,"maxLength":9000}}}`), false, XML)
	gbnf, err := b.Finish(root)
	if err == nil {
		err = Match(gbnf, "<parameter=page>\n<p>Hi</p>\n</parameter>\n")
	}
	if err != nil {
		t.Error(err)
	}
}

func TestParameterTypes(t *testing.T) {
	got := ParameterTypes(json.RawMessage(`{"$defs":{"s":{"type":"string"}},"properties":{"a":{"$ref":"#/$defs/s"},
		"b":{"anyOf":[{"type":"integer"},{"type":"null"}]},"c":{"enum":["1","2"]},"d":{"description":"any"}}}`))
	if want := "map[a:[string] b:[integer null] c:[string]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func FuzzFromSchema(f *testing.F) {
	for _, c := range schemas {
		if !strings.Contains(c.schema, "000") {
			f.Add(c.schema, true)
		}
	}
	f.Fuzz(func(t *testing.T, schema string, strict bool) {
		ParameterTypes(json.RawMessage(schema))
		gbnf, err := FromSchema(json.RawMessage(schema), strict)
		if err != nil {
			if strings.Contains(err.Error(), "of the grammar:") && !strings.Contains(err.Error(), "expands") {
				t.Fatalf("wrote a malformed grammar: %v", err)
			}
			return
		}
		for _, text := range samples(gbnf, 3) {
			if !json.Valid([]byte(text)) {
				t.Fatalf("generated %q", text)
			}
		}
	})
}
