// Package infer is what lies under every dialect: one request type in, one event stream out.
package infer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"sluice/engine"
	"sluice/internal/chat"
	"sluice/server/internal/wire"
)

// compiledTemplates is how many models' chat templates are kept ready.
const compiledTemplates = 16

// ErrUnknownModel is what Config.Acquire reports for a name that it does not know.
var ErrUnknownModel = errors.New("unknown model")

// Listing is a model that can be served.
type Listing struct {
	Name     string
	Bytes    int64
	Modified time.Time
}

// Config connects a Service to the models.
type Config struct {
	Acquire  func(ctx context.Context, name string) (e *engine.Engine, resolved string, release func(), err error)
	Describe func(name string) (info engine.Info, resolved string, err error)
	List     func() []Listing
	Loaded   func() map[string]*engine.Engine
	// ChatTemplate and ToolFormat override the model's own.
	ChatTemplate, ToolFormat string
	// KeepAlive is how often a silent stream gets a KeepAlive event.
	KeepAlive time.Duration
}

// Service runs requests on models. It is safe for concurrent use.
type Service struct {
	Config
	templates *lru.Cache[templateKey, *chat.Template]
}

// templateKey identifies a model without holding on to its engine, which may be unloaded.
type templateKey struct {
	name, source string
	fileBytes    int64
}

// New returns a Service, or what is wrong with the overrides.
func New(c Config) (*Service, error) {
	if c.ChatTemplate != "" || c.ToolFormat != "" {
		if _, err := chat.New(chat.Options{Source: c.ChatTemplate, Format: c.ToolFormat}); err != nil {
			return nil, err
		}
	}
	templates, err := lru.New[templateKey, *chat.Template](compiledTemplates)
	return &Service{Config: c, templates: templates}, err
}

// Model is a loaded model, held for one request until Release.
type Model struct {
	*engine.Engine
	Name    string
	Release func()

	service *Service
}

// Model finds a model by the name that a client gave, and loads it if need be.
func (s *Service) Model(ctx context.Context, name string) (*Model, error) {
	e, resolved, release, err := s.Acquire(ctx, name)
	if errors.Is(err, ErrUnknownModel) {
		return nil, s.UnknownModel(name)
	} else if err != nil {
		return nil, err
	}
	CallOf(ctx).Model = resolved
	return &Model{Engine: e, Name: resolved, Release: release, service: s}, nil
}

// UnknownModel is a 404 that lists the models there are.
func (s *Service) UnknownModel(name string) error {
	var names []string
	for _, listing := range s.List() {
		names = append(names, listing.Name)
	}
	known := "the known models are " + strings.Join(names, ", ")
	if len(names) == 0 {
		known = "there are none yet, so get one with `sluice pull`"
	}
	err := wire.Errorf(http.StatusNotFound, "model_not_found", "there is no model %.200q; %s", name, known)
	err.Param = "model"
	return err
}

// TemplateSource is the Jinja source in use, or "" for the built-in default.
func (m *Model) TemplateSource() string {
	if m.service.ChatTemplate != "" {
		return m.service.ChatTemplate
	}
	return m.Info().ChatTemplate
}

func (m *Model) template() (*chat.Template, error) {
	key := templateKey{m.Name, m.TemplateSource(), m.Info().FileBytes}
	if t, ok := m.service.templates.Get(key); ok {
		return t, nil
	}
	vocab := m.Vocab()
	bos, _ := vocab.BOS()
	t, err := chat.New(chat.Options{
		Source: key.source, Format: m.service.ToolFormat,
		BOS: vocab.Piece(bos), EOS: vocab.Piece(vocab.EOS()), Controls: vocab.Controls(),
	})
	if err != nil {
		return nil, fmt.Errorf("the chat template of %s cannot be used: %w", m.Name, err)
	}
	m.service.templates.Add(key, t)
	return t, nil
}
