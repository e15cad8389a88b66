//go:build !libllama

package llama

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// The test prints every size, offset, constant and signature in abi.h, once from it and once from upstream.
func TestDeclarationsMatchUpstream(t *testing.T) {
	header, err := os.ReadFile("abi.h")
	if err != nil {
		t.Fatal(err)
	}
	root, ggml := upstream(t)

	body := describe(string(header))
	ours := run(t, `#include "abi.h"`, body, "-I.")
	theirs := run(t, "#include \"llama.h\"\n#include \"traits.h\"\n#include \"vec.h\"", body, "-I"+filepath.Join(root, "llama/llama.cpp/include"),
		"-I"+ggml+"/include", "-I"+ggml+"/src", "-I"+ggml+"/src/ggml-cpu")
	if len(ours) < 150 || len(ours) != len(theirs) {
		t.Fatalf("compared %d facts with %d", len(ours), len(theirs))
	}
	for i := range ours {
		if ours[i] != theirs[i] {
			t.Errorf("abi.h has %s; upstream has %s", ours[i], theirs[i])
		}
	}
}

func TestABuildForAMXLacksNoSymbol(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("AMX is part of x86-64")
	}
	_, ggml := upstream(t)
	cpu := ggml + "/src/ggml-cpu"
	symbols := func(source, which string, flags ...string) []string {
		object := filepath.Join(t.TempDir(), "object.o")
		flags = append(flags, "-std=c++17", "-w", "-I"+ggml+"/include", "-I"+ggml+"/src", "-I"+cpu, "-c", source, "-o", object)
		if output, err := exec.Command("c++", flags...).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		output, err := exec.Command("nm", which, object).Output()
		if err != nil {
			t.Fatal(err)
		}
		return regexp.MustCompile(`\w*ggml_backend_amx\w*`).FindAllString(string(output), -1)
	}
	wanted := symbols(cpu+"/ggml-cpu.cpp", "--undefined-only", "-D__AMX_INT8__", "-mavx512vnni")
	if given := symbols("build.cpp", "--defined-only"); len(wanted) == 0 || !slices.Equal(wanted, given) {
		t.Errorf("ggml wants %q, and build.cpp gives %q", wanted, given)
	}
}

func upstream(t *testing.T) (root, ggml string) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/ollama/ollama").Output()
	if err != nil {
		t.Fatal(err)
	}
	root = strings.TrimSpace(string(module))
	return root, filepath.Join(root, "ml/backend/ggml/ggml")
}

func describe(header string) string {
	var body strings.Builder
	number := func(expression string) {
		fmt.Fprintf(&body, "printf(\"%%s = %%ld\\n\", %q, long(%s));\n", expression, expression)
	}
	for _, constant := range regexp.MustCompile(`([A-Z][A-Z0-9_]+) = `).FindAllStringSubmatch(header, -1) {
		number(constant[1])
	}
	field := regexp.MustCompile(`\(\*(\w+)\)|(\w+)(?:\[\d+\])?;`)
	for _, record := range regexp.MustCompile(`(?s)\nstruct (\w+) \{\n(.*?)\n\};`).FindAllStringSubmatch(header, -1) {
		number("sizeof(" + record[1] + ")")
		for line := range strings.SplitSeq(record[2], "\n") {
			name := field.FindStringSubmatch(line)
			number("offsetof(" + record[1] + ", " + name[1] + name[2] + ")")
			number("sizeof(" + record[1] + "::" + name[1] + name[2] + ")")
		}
	}
	for _, function := range regexp.MustCompile(`(?m)^\w.*?[ *&]((?:ggml|llama)_\w+)\(`).FindAllStringSubmatch(header, -1) {
		fmt.Fprintf(&body, "printf(\"%s %%s\\n\", typeid(decltype(%[1]s)).name());\n", function[1])
	}
	// A pointer to a virtual method holds its place in the table.
	for _, method := range []string{"tensor_traits::work_size", "tensor_traits::compute_forward", "extra_buffer_type::supports_op", "extra_buffer_type::get_tensor_traits"} {
		fmt.Fprintf(&body, "{ auto m = &ggml::cpu::%s; long at; memcpy(&at, &m, sizeof at); printf(\"%[1]s %%ld %%s\\n\", at, typeid(m).name()); }\n", method)
	}
	return body.String()
}

func run(t *testing.T, includes, body string, flags ...string) []string {
	program := filepath.Join(t.TempDir(), "describe")
	compile := exec.Command("c++", append(flags, "-std=c++17", "-O1", "-w", "-x", "c++", "-o", program, "-")...)
	compile.Stdin = strings.NewReader(includes + "\n#include <cstdio>\n#include <cstring>\n#include <typeinfo>\n" +
		"ggml::cpu::tensor_traits::~tensor_traits() {}\nggml::cpu::extra_buffer_type::~extra_buffer_type() {}\nint main() {\n" + body + "}\n")
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	output, err := exec.Command(program).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(string(output), "\n")
}
