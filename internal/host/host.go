// Package host keeps several models behind one server, under one memory ceiling.
package host

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"sync"

	"sluice/engine"
	"sluice/internal/store"
	"sluice/loader"
	"sluice/server"
)

// Config describes a Host.
type Config struct {
	// Engine is the settings of every model. Its Memory, which must be set, is for all of them together.
	Engine engine.Config
	Store  *store.Store
	// Default, if it has a Path, gets every name that the store does not know.
	Default store.Model
	// Opened is told of each engine as it loads.
	Opened func(name string, e *engine.Engine)
}

// Host loads models as requests name them. It implements server.Models.
type Host struct {
	config Config
	// loading holds a token while a model loads or others are unloaded for it.
	loading chan struct{}
	// closing is closed by Close.
	closing chan struct{}

	mu     sync.Mutex
	loaded []*entry // the least recently used first
	closed bool
}

type entry struct {
	model  store.Model
	engine *engine.Engine
	users  int
	// drained is set once the model is to be unloaded, and closed when it has no users.
	drained chan struct{}
}

// New makes a host with nothing loaded.
func New(c Config) *Host {
	return &Host{config: c, loading: make(chan struct{}, 1), closing: make(chan struct{})}
}

// Acquire returns the engine for a name, loading it if need be. It stays open until release is called.
func (h *Host) Acquire(ctx context.Context, name string) (e *engine.Engine, resolved string, release func(), err error) {
	used := h.use(func(m store.Model) bool { return m.Name == name })
	if used == nil {
		if used, err = h.load(ctx, name); err != nil {
			return nil, "", nil, err
		}
	}
	return used.engine, used.model.Name, sync.OnceFunc(func() { h.release(used) }), nil
}

// Describe says what a name stands for, without loading it.
func (h *Host) Describe(name string) (info engine.Info, resolved string, err error) {
	if e := h.Loaded()[name]; e != nil {
		return e.Info(), name, nil
	}
	model, err := h.find(name)
	if err != nil {
		return info, "", err
	}
	if e := h.Loaded()[model.Name]; e != nil {
		return e.Info(), model.Name, nil
	}
	c := h.config.Engine
	c.Path = model.Path
	info, err = engine.Inspect(c)
	return info, model.Name, err
}

// use takes the loaded model that matches, if there is one that is staying.
func (h *Host) use(matches func(store.Model) bool) *entry {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.loaded, func(e *entry) bool { return e.drained == nil && matches(e.model) })
	if i < 0 {
		return nil
	}
	e := h.loaded[i]
	e.users++
	h.loaded = append(slices.Delete(h.loaded, i, i+1), e)
	return e
}

func (h *Host) release(e *entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e.users--; e.users == 0 && e.drained != nil {
		close(e.drained)
	}
}

func (h *Host) find(name string) (store.Model, error) {
	fallback := h.config.Default
	if fallback.Path != "" && (name == "" || name == fallback.Name) {
		return fallback, nil
	}
	model, err := h.config.Store.Find(name)
	switch {
	case err == nil && model.Path != fallback.Path:
		return model, nil
	case fallback.Path != "":
		return fallback, nil
	}
	return store.Model{}, server.ErrUnknownModel
}

func (h *Host) load(ctx context.Context, name string) (*entry, error) {
	model, err := h.find(name)
	if err != nil {
		return nil, err
	}
	same := func(m store.Model) bool { return m.Path == model.Path }
	if e := h.use(same); e != nil {
		return e, nil
	}
	select {
	case h.loading <- struct{}{}:
		defer func() { <-h.loading }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if e := h.use(same); e != nil {
		return e, nil
	}
	c := h.config.Engine
	c.Path = model.Path
	if model.Path != h.config.Default.Path {
		c.RecordRouting = ""
	}
	if err := h.makeRoom(ctx, c); err != nil {
		return nil, err
	}
	opened, err := engine.Open(c)
	if err != nil {
		return nil, err
	}
	debug.FreeOSMemory() // parsing the header left garbage
	if h.config.Opened != nil {
		h.config.Opened(model.Name, opened)
	}
	e := &entry{model: model, engine: opened, users: 1}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.loaded = append(h.loaded, e)
	return e, nil
}

// makeRoom unloads models until this one can have all the memory that it would have alone. So small
// models share the ceiling, and one that streams its experts has it to itself.
func (h *Host) makeRoom(ctx context.Context, c engine.Config) error {
	h.mu.Lock()
	closed, alone := h.closed, len(h.loaded) == 0
	h.mu.Unlock()
	if closed {
		return engine.ErrClosed
	} else if alone {
		return nil
	}
	// Nothing is unloaded for a model that cannot run.
	file, err := loader.Open(c.Path)
	if err != nil {
		return err
	}
	if err := engine.Supports(file.Arch); err != nil {
		return fmt.Errorf("%s: %w", c.Path, err)
	}
	plan, err := engine.NewPlan(file, c)
	if err != nil {
		return err
	}
	for victim := h.victim(c.Memory - min(plan.Most, c.Memory)); victim != nil; victim = h.victim(c.Memory - min(plan.Most, c.Memory)) {
		if err := h.unload(ctx, victim); err != nil {
			return err
		}
	}
	return nil
}

// victim picks a model to unload if those loaded take more than room: the least recently used, an idle one first.
func (h *Host) victim(room int64) *entry {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.loaded {
		room -= e.engine.Info().MemoryBytes
	}
	if room >= 0 {
		return nil
	}
	return h.loaded[max(0, slices.IndexFunc(h.loaded, func(e *entry) bool { return e.users == 0 }))]
}

// unload lets a model's requests finish, and closes it, which saves its prefixes.
func (h *Host) unload(ctx context.Context, e *entry) error {
	h.mu.Lock()
	drained := make(chan struct{})
	if e.drained = drained; e.users == 0 {
		close(drained)
	}
	h.mu.Unlock()
	select {
	case <-drained:
	case <-h.closing:
		return engine.ErrClosed
	case <-ctx.Done():
		h.mu.Lock()
		defer h.mu.Unlock()
		e.drained = nil
		return ctx.Err()
	}
	_ = e.engine.Close()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.loaded = slices.DeleteFunc(h.loaded, func(other *entry) bool { return other == e })
	return nil
}

// List returns every model that can be served, the default first.
func (h *Host) List() []server.Model {
	models, _ := h.config.Store.List() // an unreadable folder offers none
	if fallback := h.config.Default; fallback.Path != "" {
		if info, err := os.Stat(fallback.Path); err == nil && fallback.Bytes == 0 {
			fallback.Bytes, fallback.Modified = info.Size(), info.ModTime()
		}
		models = slices.DeleteFunc(models, func(m store.Model) bool { return m.Name == fallback.Name || m.Path == fallback.Path })
		models = slices.Insert(models, 0, fallback)
	}
	list := make([]server.Model, len(models))
	for i, m := range models {
		list[i] = server.Model{Name: m.Name, Bytes: m.Bytes, Modified: m.Modified}
	}
	return list
}

// Loaded returns the open engines by name.
func (h *Host) Loaded() map[string]*engine.Engine {
	h.mu.Lock()
	defer h.mu.Unlock()
	engines := map[string]*engine.Engine{}
	for _, e := range h.loaded {
		engines[e.model.Name] = e.engine
	}
	return engines
}

// Close closes every model, whether it is in use or not.
func (h *Host) Close() {
	h.mu.Lock()
	if !h.closed {
		h.closed = true
		close(h.closing)
	}
	h.mu.Unlock()
	h.loading <- struct{}{}
	defer func() { <-h.loading }()
	h.mu.Lock()
	loaded := h.loaded
	h.loaded = nil
	h.mu.Unlock()
	for _, e := range loaded {
		_ = e.engine.Close()
	}
}
