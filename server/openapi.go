package server

import (
	_ "embed"
	"net/http"
	"sync"

	"gopkg.in/yaml.v3"

	"sluice/server/internal/wire"
)

//go:embed openapi.yaml
var openAPISource []byte

// openAPI is the document, which is written as YAML and served as JSON.
var openAPI = sync.OnceValues(func() (wire.Raw, error) {
	var document wire.Object
	if err := yaml.Unmarshal(openAPISource, &document); err != nil {
		return nil, err
	}
	return wire.Marshal(document)
})

func serveOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	document, err := openAPI()
	if err != nil {
		return err
	}
	return wire.Reply(w, document)
}
