package store

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sluice/internal/hub"
)

const ggufSuffix = ".gguf"

var (
	shardPattern = regexp.MustCompile(`^(.*)-(\d{5})-of-(\d{5})$`)
	quantPattern = regexp.MustCompile(`^.*(?:^|[-._/])((?:I|T)?Q\d(?:_[A-Z0-9]{1,3})*|MXFP4(?:_MOE)?|BF16|FP16|FP32|F16|F32)(?:$|[-./])`)
	// Vision projectors, importance matrices and draft heads are GGUF files too, but no chat models.
	companionPattern = regexp.MustCompile(`(?i)mmproj|^imatrix|imatrix\.gguf$|^(mtp|eagle3)-`)
)

// preferredQuants is the order of choice when none is asked for: four bits, then upwards, then downwards.
var preferredQuants = []string{
	"Q4_K_M", "MXFP4", "MXFP4_MOE", "Q4_K_XL", "Q4_K_L", "Q4_K", "Q4_K_S", "IQ4_NL", "IQ4_XS", "Q4_0", "Q4_1",
	"Q5_K_M", "Q5_K_XL", "Q5_K_S", "Q5_0", "Q6_K", "Q8_0", "Q3_K_XL", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K",
	"F16", "FP16", "BF16", "F32",
}

// variant is one quantization of a repository: a GGUF file, or its shards in order.
type variant struct {
	quant  string // unique within the repository
	stem   string // the path without shard numbers and extension
	shards int
	files  []hub.File
}

func totalSize(files []hub.File) (total int64) {
	for _, file := range files {
		total += file.Size
	}
	return total
}

// checkWhole names the first shard that is missing.
func (v variant) checkWhole() error {
	for i := 0; i < v.shards; i++ {
		want := fmt.Sprintf("%s-%05d-of-%05d%s", v.stem, i+1, v.shards, ggufSuffix)
		if i >= len(v.files) || v.files[i].Path != want {
			return fmt.Errorf("the shard %s is missing", want)
		}
	}
	return nil
}

// variantsOf groups the files of a repository. Where two models share a quantization, the larger
// gets its name, and the other goes by its file name.
func variantsOf(files []hub.File) []variant {
	variants := groupShards(files)
	slices.SortStableFunc(variants, func(a, b variant) int { return cmp.Compare(totalSize(b.files), totalSize(a.files)) })
	taken := map[string]bool{}
	var named []variant
	for _, v := range variants {
		for _, label := range []string{quantOf(v.stem), path.Base(v.stem)} {
			if tagPattern.MatchString(label) && !taken[strings.ToUpper(label)] {
				v.quant, taken[strings.ToUpper(label)] = label, true
				named = append(named, v)
				break
			}
		}
	}
	slices.Reverse(named)
	return named
}

func groupShards(files []hub.File) []variant {
	var variants []variant
	for _, file := range slices.SortedFunc(slices.Values(files), func(a, b hub.File) int { return cmp.Compare(a.Path, b.Path) }) {
		stem, isGGUF := strings.CutSuffix(file.Path, ggufSuffix)
		if !isGGUF || companionPattern.MatchString(path.Base(file.Path)) {
			continue
		}
		shards := 0
		if match := shardPattern.FindStringSubmatch(stem); match != nil {
			stem = match[1]
			shards, _ = strconv.Atoi(match[3])
		}
		at := slices.IndexFunc(variants, func(v variant) bool { return v.stem == stem && v.shards == shards })
		if at < 0 {
			at, variants = len(variants), append(variants, variant{stem: stem, shards: shards})
		}
		variants[at].files = append(variants[at].files, file)
	}
	return variants
}

// quantOf returns the last quantization named in a path, or "". Unsloth's UD- prefix is part of the name.
func quantOf(stem string) string {
	upper := strings.ToUpper(stem)
	match := quantPattern.FindStringSubmatch(upper)
	if match == nil {
		return ""
	}
	if strings.Contains(upper, "UD-"+match[1]) {
		return "UD-" + match[1]
	}
	return match[1]
}

// choose returns the index of the wanted quantization, or of the preferred one if want is empty, or -1.
func choose(quants []string, want string) int {
	wanted := []string{want}
	if want == "" {
		wanted = preferredQuants
	}
	for _, quant := range wanted {
		for _, spelling := range []string{quant, "UD-" + quant} {
			if at := slices.IndexFunc(quants, func(q string) bool { return strings.EqualFold(q, spelling) }); at >= 0 {
				return at
			}
		}
	}
	if want == "" && len(quants) > 0 {
		return 0
	}
	return -1
}

// chooseVariant picks by quantization or by file name.
func chooseVariant(variants []variant, want string) (variant, error) {
	var quants []string
	for _, v := range variants {
		if want != "" && v.hasFileName(want) {
			return v, v.checkWhole()
		}
		quants = append(quants, v.quant)
	}
	at := choose(quants, want)
	if at < 0 {
		return variant{}, fmt.Errorf("there is no %s; choose from %s", want, strings.Join(quants, ", "))
	}
	return variants[at], variants[at].checkWhole()
}

func (v variant) hasFileName(name string) bool {
	return strings.EqualFold(name, path.Base(v.files[0].Path))
}
