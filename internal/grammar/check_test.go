package grammar

import (
	"fmt"
	"strings"
	"testing"
)

// chain writes n rules, each of which refers to the next as body says.
func chain(n int, body, last string) string {
	var b strings.Builder
	b.WriteString("root ::= n0\n")
	for i := range n {
		fmt.Fprintf(&b, "n%d ::= %s\n", i, strings.ReplaceAll(body, "@", fmt.Sprint("n", i+1)))
	}
	fmt.Fprintf(&b, "n%d ::= %s\n", n, last)
	return b.String()
}

var refused = map[string]struct{ gbnf, reason string }{
	"empty":                 {"", "root"},
	"no root":               {`start ::= "a"`, "root"},
	"undefined":             {`root ::= a`, `"a" is used but not defined`},
	"root only mentioned":   {`a ::= "a" root`, "not defined"},
	"NUL":                   {"root ::= \"a\"\x00junk", "NUL"},
	"escaped NUL":           {`root ::= "\x00"`, "NUL"},
	"not UTF-8":             {"root ::= \"\xff\"", "UTF-8"},
	"open string":           {`root ::= "a`, "not closed"},
	"open group":            {`root ::= ("a"`, `")"`},
	"bad escape":            {`root ::= [\-]`, "bad escape"},
	"past Unicode":          {`root ::= "\UFFFFFFFF"`, "bad escape"},
	"empty class":           {`root ::= []`, "matches nothing"},
	"backward range":        {`root ::= [z-a]`, "backwards"},
	"underscore":            {"root ::= \"a\"\nmy_rule ::= \"b\"", "line 2"},
	"repeat of nothing":     {`root ::= ""*`, "follows nothing"},
	"backward count":        {`root ::= "a"{3,1}`, "backwards"},
	"huge count":            {`root ::= "a"{99999999999999999999}`, "up to 2000"},
	"stacked counts":        {`root ::= "ab"{2000}{2000}{2000}`, "expands"},
	"nested counts":         {`root ::= ("a"{0,1000}){0,1000}`, "alternatives"},
	"deep groups":           {"root ::= " + strings.Repeat("(", 1e5) + `"a"` + strings.Repeat(")", 1e5), "nested"},
	"too long":              {`root ::= "` + strings.Repeat("a", maxBytes) + `"`, "bytes"},
	"left recursion":        {`root ::= root "a" | "a"`, "left recursion"},
	"hidden left recursion": {"root ::= a root \"x\" | \"y\"\na ::= b\nb ::= \"b\"?", "left recursion"},
	"empty loop":            {`root ::= ("a"*)*`, "may be empty"},
	"endless":               {`root ::= "a" root`, "never finish"},
	"long descent":          {chain(50_000, "@", `"a"`), "alternatives"},
	"doubling descent":      {chain(60, "@ | @", `"a"`), "alternatives"},
	"doubling empties":      {`root ::= "x" ` + strings.Repeat(`("a"? | "b"?) `, 60), "alternatives"},
	"doubling stacks":       {`root ::= "a" root "b" | "a" root "c" | "x"`, "ever more ways"},
	"late doubling":         {"root ::= \"hello \"{200} e\ne ::= [a-m] \"(\" e \")\" | [k-z] \"(\" e \"]\" | \"x\"", "ever more ways"},
	"overlapping counts":    {`root ::= ([a-z]{1,300} " "?){1,300}`, "ever more ways"},
	"doubling on return":    {"root ::= n \"1\" root \"a\" | n root \"b\" | \"x\"\nn ::= [0-9]{1,40}", "ever more ways"},
	"growing stacks":        {`root ::= "a" root "b" | "a"*`, "ever more ways"},
}

func TestCheckRefuses(t *testing.T) {
	for name, c := range refused {
		if err := Check(c.gbnf); err == nil || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("%s: got %v, want an error with %q", name, err, c.reason)
		}
	}
}

var accepted = []struct{ gbnf, yes, no string }{
	{`root ::= "yes" | "no"`, "no", "maybe"},
	{"# sums\r\nroot ::= (\r\n  e \"=\" # inside\r\n)+\r\ne ::= t ([-+] t)*\r\nt ::= [0-9]+ | \"(\" e \")\"\r\n", "1+(2-3)=", "1+="},
	{`root ::= "ab"{2,3} [^x]{1} . "\u00e9\x41\n\""`, "ababyzéA\n\"", "abyzéA\n\""},
	{"root ::= ws? \"a\" ws?\nws ::= [ \\t]*", " a\t", "b"},
	{`root ::= [a-]{0,2000}`, "a-a", "b"},
	{"root ::= \"a\" |\n \"b\" |", "", "c"},
	{`root ::= ([a-z]+ " "?)+ "."`, "one two.", "one"},
	{`root ::= "a" (<[7]> !<think>)?`, "a", "ab"},
}

func TestCheckAccepts(t *testing.T) {
	for _, c := range accepted {
		b := NewBuilder()
		inner, err := b.Embed(c.gbnf)
		if err != nil {
			t.Fatalf("%s: %v", c.gbnf, err)
		}
		embedded, err := b.Finish(b.Through("</t>") + " " + inner)
		if err != nil {
			t.Fatalf("%s: %v", c.gbnf, err)
		}
		for prefix, gbnf := range map[string]string{"": c.gbnf, "a <</</t>": embedded} {
			if err := Match(gbnf, prefix+c.yes); err != nil {
				t.Errorf("%s: %v", gbnf, err)
			}
			if Match(gbnf, prefix+c.no) == nil {
				t.Errorf("%s matches %q", gbnf, c.no)
			}
		}
	}
}

func TestFreeUntil(t *testing.T) {
	b := NewBuilder()
	gbnf, err := b.Finish(b.FreeUntil("<<a>", `"!"`))
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"": true, "x<<a": true, "<<<a>!": true, "<<<a>": false, "<<a>x<<a>!": false} {
		if got := Match(gbnf, text) == nil; got != want {
			t.Errorf("%q: matched is %v", text, got)
		}
	}
}

func FuzzCheck(f *testing.F) {
	for _, c := range accepted {
		f.Add(c.gbnf)
	}
	f.Add(refused["doubling stacks"].gbnf)
	f.Fuzz(func(t *testing.T, gbnf string) {
		if Check(gbnf) != nil {
			return
		}
		b := NewBuilder()
		inner, _ := b.Embed(gbnf)
		if _, err := parse("root ::= " + inner + "\n" + b.text.String() + `last ::= "x"`); err != nil {
			t.Fatalf("embedding broke the grammar: %v", err)
		}
	})
}

func TestCopiesOfAGrammarAreBounded(t *testing.T) {
	large := `root ::= "` + strings.Repeat("a", 200) + `"{2000}`
	if one, many := CheckCopies(large, 1), CheckCopies(large, 128); one != nil || many == nil || !strings.Contains(many.Error(), "128 choices") {
		t.Errorf("one copy: %v; many: %v", one, many)
	}
}
