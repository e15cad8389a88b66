package loader

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sluice/internal/gguf"
)

// sniffLength is enough of a file's start to tell what it is.
const sniffLength = 512

const getGGUF = "get a GGUF of the model with 'sluice pull OWNER/REPO'"

func isGGUF(start []byte) bool { return bytes.HasPrefix(start, []byte(gguf.Magic)) }

// explainContent says what a file is that is not a GGUF, and what to do.
func explainContent(start []byte) string {
	has := func(prefixes ...string) bool {
		text := strings.ToLower(strings.TrimLeft(string(start), "\ufeff \t\r\n"))
		for _, prefix := range prefixes {
			if strings.HasPrefix(text, prefix) || bytes.HasPrefix(start, []byte(prefix)) {
				return true
			}
		}
		return false
	}
	switch {
	case len(start) == 0:
		return "the file is empty; download it again"
	case len(start) < len(gguf.Magic) && string(start) == gguf.Magic[:len(start)]:
		return "the file is truncated; download it again"
	case len(start) > 10 && string(start[5:10]) == "\x00\x00\x00{\"":
		return "this is a safetensors file, not a GGUF; " + getGGUF
	case has("<!doctype", "<html", "<head", "<?xml"):
		return "this is a web page (HTML), not a GGUF; download from the file's /resolve/ link, not its /blob/ page, or " + getGGUF
	case has("version https://git-lfs"):
		return "this is a Git LFS pointer, not the model itself; run 'git lfs pull' in its repository, or " + getGGUF
	case has("lmgg", "fmgg", "tjgg"):
		return "this is in the GGML format that GGUF replaced; " + getGGUF
	case has("pk\x03\x04"):
		return "this is a zip archive or a PyTorch checkpoint, not a GGUF; unpack it, or " + getGGUF
	case has("\x1f\x8b", "\x28\xb5\x2f\xfd"):
		return "this is a compressed file, not a GGUF; unpack it first"
	case has(`{"schemaversion"`):
		return "this is an Ollama manifest, not a GGUF; give the blob of its layer of type application/vnd.ollama.image.model"
	case has("{"):
		return fmt.Sprintf("this is JSON, not a GGUF (it starts %.60q); %s", start, getGGUF)
	case bytes.Count(start, []byte{0}) == len(start):
		return "the file starts with zeros, not with a GGUF header, as an unfinished download does; download it again"
	}
	return fmt.Sprintf("not a GGUF file (it starts %.24q); %s", start, getGGUF)
}

// explainSort says why a GGUF is not a model to serve, and what to do. It returns "" if it may be one.
func explainSort(meta map[string]gguf.Value) string {
	arch, _ := meta["general.architecture"].Text(0)
	sort, _ := meta["general.type"].Text(0)
	switch {
	case arch == "gptoss":
		return "this is Ollama's own layout of gpt-oss (architecture gptoss), which llama.cpp cannot load; " +
			"use gpt-oss-20b-mxfp4.gguf, from 'sluice pull ggml-org/gpt-oss-20b-GGUF' (or ggml-org/gpt-oss-120b-GGUF)"
	case arch == "clip" || sort == "mmproj":
		return "this is a vision or audio projector (mmproj); give the language model's own GGUF"
	case sort == "adapter":
		return "this is a LoRA adapter; merge it into its base model with llama-export-lora, and give the result"
	case sort == "imatrix":
		return "this is an importance matrix, an input to quantization; give the model's own GGUF"
	case arch == "t5" || arch == "t5encoder" || arch == "wavtokenizer-dec":
		return fmt.Sprintf("%s is not a decoder-only language model; choose one that is", arch)
	}
	return ""
}

// explainHeader adds the way out to an error of gguf.Read.
func explainHeader(path string, err error) error {
	switch {
	case errors.Is(err, gguf.ErrTruncated):
		return fmt.Errorf("%s: the file is truncated: %w; download it again", path, gguf.ErrTruncated)
	case errors.Is(err, gguf.ErrVersion):
		return fmt.Errorf("%s: %w; use a little-endian file of version 2 or 3", path, err)
	case errors.Is(err, gguf.ErrUnknownType):
		return fmt.Errorf("%s: %w; choose a quantization that mainline llama.cpp has, such as Q4_K_M", path, err)
	}
	return damaged(path, err)
}

func damaged(path string, cause error) error {
	return fmt.Errorf("%s: invalid GGUF: %w; download it again, or use another conversion of the model", path, cause)
}

func explainAccess(path string, err error) error {
	var failed *fs.PathError
	if errors.As(err, &failed) {
		err = failed.Err
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s: %w; check the path, or %s", path, err, getGGUF)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s: %w; make the file and its folders readable by this user", path, err)
	}
	return fmt.Errorf("%s: %w", path, err)
}

func explainFolder(path string) error {
	entries, _ := os.ReadDir(path) // only for a better hint
	hint := "give the path of a .gguf file"
	for _, entry := range entries {
		switch name := entry.Name(); {
		case filepath.Ext(name) == ".gguf" && !strings.HasPrefix(name, "mmproj"):
			return fmt.Errorf("%s: this is a directory; give a file in it, such as %s", path, filepath.Join(path, name))
		case filepath.Ext(name) == ".safetensors":
			hint = "it holds safetensors files and no GGUF; " + getGGUF
		}
	}
	return fmt.Errorf("%s: this is a directory; %s", path, hint)
}
