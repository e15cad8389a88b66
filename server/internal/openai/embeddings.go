package openai

import (
	"encoding/binary"
	"math"
	"net/http"

	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// Embeddings serves POST /v1/embeddings.
func (a API) Embeddings(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		infer.EmbedRequest
		Encoding string `json:"encoding_format"`
	}
	if err := wire.Decode(r, &body); err != nil {
		return err
	}
	if body.Encoding != "" && body.Encoding != "float" && body.Encoding != "base64" {
		return wire.Invalid("encoding_format", "must be float or base64, not %q", body.Encoding)
	}
	result, err := a.Embed(r.Context(), body.EmbedRequest)
	if err != nil {
		return err
	}
	data := make([]wire.Object, len(result.Vectors))
	for i, vector := range result.Vectors {
		data[i] = wire.Object{"object": "embedding", "index": i, "embedding": vector}
		if body.Encoding == "base64" {
			data[i]["embedding"] = littleEndian(vector)
		}
	}
	return wire.Reply(w, wire.Object{
		"object": "list", "model": result.Model, "data": data, "usage": NewUsage(result.Stats), "stats": result.Stats,
	})
}

// littleEndian returns the vector's bytes, which encoding/json writes as base64.
func littleEndian(vector []float32) []byte {
	out := make([]byte, 0, 4*len(vector))
	for _, x := range vector {
		out = binary.LittleEndian.AppendUint32(out, math.Float32bits(x))
	}
	return out
}
