package ollama

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// apiVersion is the Ollama release whose API these routes follow. Clients turn features on by it.
const apiVersion = "0.17.4"

// noExpiry is how far ahead /api/ps puts expires_at: a model stays until its memory is needed.
const noExpiry = 100 * 365 * 24 * time.Hour

// Version serves GET /api/version.
func (a API) Version(w http.ResponseWriter, _ *http.Request) error {
	return wire.Reply(w, wire.Object{"version": apiVersion, "sluice": a.Build})
}

// Tags serves GET /api/tags. It loads nothing, so only loaded models have details.
func (a API) Tags(w http.ResponseWriter, _ *http.Request) error {
	models, loaded := []wire.Object{}, a.Loaded()
	for _, listing := range a.List() {
		var info engine.Info
		if e := loaded[listing.Name]; e != nil {
			info = e.Info()
		}
		models = append(models, describe(listing, info))
	}
	return wire.Reply(w, wire.Object{"models": models})
}

// Running serves GET /api/ps.
func (a API) Running(w http.ResponseWriter, _ *http.Request) error {
	models, loaded := []wire.Object{}, a.Loaded()
	for _, name := range slices.Sorted(maps.Keys(loaded)) {
		info := loaded[name].Info()
		model := describe(a.listing(name), info)
		model["size"], model["context_length"], model["expires_at"] = info.MemoryBytes, info.Context, time.Now().Add(noExpiry).UTC()
		models = append(models, model)
	}
	return wire.Reply(w, wire.Object{"models": models})
}

// Show serves POST /api/show.
func (a API) Show(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Model string `json:"model"`
		Name  string `json:"name"`
	}
	if err := wire.Decode(r, &body); err != nil {
		return err
	}
	asked := modelName(cmp.Or(body.Model, body.Name))
	info, name, err := a.Describe(asked)
	if errors.Is(err, infer.ErrUnknownModel) {
		return a.UnknownModel(asked)
	} else if err != nil {
		return err
	}
	template := cmp.Or(a.ChatTemplate, info.ChatTemplate)
	capabilities := []string{"completion", "tools"}
	if strings.Contains(template, "think") || strings.Contains(template, "reasoning") {
		capabilities = append(capabilities, "thinking")
	}
	return wire.Reply(w, wire.Object{
		"modified_at": a.listing(name).Modified.UTC(), "template": template, "modelfile": "", "parameters": "",
		"details": details(info), "capabilities": capabilities,
		"model_info": wire.Object{
			"general.architecture":                  info.Architecture,
			"general.basename":                      info.Name,
			"general.parameter_count":               info.Parameters,
			info.Architecture + ".context_length":   info.Context,
			info.Architecture + ".embedding_length": info.Embedding,
		},
	})
}

func (a API) listing(name string) infer.Listing {
	for _, listing := range a.List() {
		if listing.Name == name {
			return listing
		}
	}
	return infer.Listing{Name: name}
}

func describe(m infer.Listing, info engine.Info) wire.Object {
	// Clients use the digest as an id. Hashing the file itself would read all of it.
	digest := sha256.Sum256(fmt.Append(nil, m.Name, m.Bytes, m.Modified.Unix()))
	return wire.Object{
		"name": m.Name, "model": m.Name, "size": m.Bytes, "modified_at": m.Modified.UTC(),
		"digest": fmt.Sprintf("%x", digest), "details": details(info),
	}
}

func details(info engine.Info) wire.Object {
	size := ""
	switch count := float64(info.Parameters); {
	case count >= 1e9:
		size = fmt.Sprintf("%.1fB", count/1e9)
	case count > 0:
		size = fmt.Sprintf("%.1fM", count/1e6)
	}
	return wire.Object{
		"format": "gguf", "parent_model": "", "family": info.Architecture, "families": strings.Fields(info.Architecture),
		"parameter_size": size, "quantization_level": info.Quantization,
	}
}
