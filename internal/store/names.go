package store

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"

	"sluice/internal/hub"
)

// Shortcut is a short name for a model on the hub.
type Shortcut struct{ Name, Repo, Quant, About string }

// Shortcuts are the short names that work without a repository.
var Shortcuts = []Shortcut{
	{"qwen3-30b-a3b", "Qwen/Qwen3-30B-A3B-GGUF", "Q4_K_M", "general chat and reasoning"},
	{"qwen3-coder-30b-a3b", "unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF", "Q4_K_M", "code and tool use"},
	{"gpt-oss-20b", "ggml-org/gpt-oss-20b-GGUF", "MXFP4", "reasoning and tool use"},
	{"qwen3.6-35b-a3b", "unsloth/Qwen3.6-35B-A3B-GGUF", "UD-Q4_K_M", "needs a newer llama.cpp than this build has"},
	{"granite-moe", "ibm-granite/granite-3.1-1b-a400m-instruct", "Q8_0", "a small MoE for a first try"},
	{"smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0", "a tiny dense model"},
}

var (
	hubPrefix  = regexp.MustCompile(`^(https://)?(hf\.co|huggingface\.co)/`)
	tagPattern = regexp.MustCompile(`^\w[\w.+-]{0,199}$`)
)

// ref names a model of a repository. An empty quant leaves the choice open.
type ref struct{ repo, quant string }

// parseRef reads shortcut[:quant] and [hf.co/]owner/repo[:quant].
func parseRef(name string) (ref, bool) {
	repo, quant, tagged := strings.Cut(hubPrefix.ReplaceAllString(name, ""), ":")
	if tagged && !tagPattern.MatchString(quant) {
		return ref{}, false
	}
	for _, short := range Shortcuts {
		if strings.EqualFold(short.Name, repo) {
			return ref{short.Repo, cmp.Or(quant, short.Quant)}, true
		}
	}
	return ref{repo, quant}, hub.ValidRepo(repo)
}

// String gives the shortest name that means exactly this model.
func (r ref) String() string {
	for _, short := range Shortcuts {
		if strings.EqualFold(short.Repo, r.repo) {
			if strings.EqualFold(short.Quant, r.quant) {
				return short.Name
			}
			return short.Name + ":" + r.quant
		}
	}
	return r.repo + ":" + r.quant
}

// looksLikePath reports whether a name that is no file was still meant as one, and so must not go to the hub.
func looksLikePath(name string) bool {
	if name == "" || hubPrefix.MatchString(name) {
		return false
	}
	if strings.ContainsAny(name[:1], "./~") {
		return true
	}
	if strings.Contains(name, ":") {
		return false
	}
	if strings.HasSuffix(strings.ToLower(name), ggufSuffix) || strings.Count(name, "/") > 1 {
		return true
	}
	first, _, nested := strings.Cut(name, "/")
	return nested && isDir(first)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// nearest returns the known name that typed most likely meant, or "".
func nearest(typed string, known []string) string {
	typed = strings.ToLower(typed)
	if len(typed) < 3 || len(typed) > 300 {
		return ""
	}
	best, bestDistance := "", 1+min(3, len(typed)/3)
	for _, name := range known {
		lower := strings.ToLower(name)
		distance := levenshtein.ComputeDistance(typed, lower)
		if strings.Contains(lower, typed) {
			distance = min(distance, 1)
		}
		if distance < bestDistance {
			best, bestDistance = name, distance
		}
	}
	return best
}

// unknownName explains that name matches none of the known names.
func unknownName(name string, known []string, otherwise string) error {
	if guess := nearest(name, known); guess != "" {
		return fmt.Errorf("%w: %q; did you mean %s?", ErrNotFound, name, guess)
	}
	return fmt.Errorf("%w: %q; %s", ErrNotFound, name, otherwise)
}
