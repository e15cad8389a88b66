// Package engine runs one model: it admits requests, batches their tokens, computes, samples and emits,
// within a memory ceiling.
package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"

	"sluice/internal/llama"
	"sluice/internal/machine"
	"sluice/kvcache"
	"sluice/loader"
)

// Engine is a loaded model and the loop that serves it. Its methods are safe for concurrent use.
type Engine struct {
	plan  Plan
	info  Info
	log   *slog.Logger
	vocab *Vocab

	inbox     inbox
	stopped   chan struct{}
	closeOnce sync.Once

	// mu guards what follows. The loop holds it except while it computes or sleeps.
	mu               sync.Mutex
	tree             *kvcache.Tree
	waiting, running []*branch
	pins             map[string]*pin
	totals           Snapshot

	// Only the loop uses these. experts is nil without an expert cache, and disk without a disk tier.
	model   *llama.Model
	context *llama.Context
	state   *state
	experts *experts
	disk    *diskTier
	budget  budget
	sampler sampler
	batch   []work
	// mapped watches the files if llama.cpp computes straight from them.
	mapped *loader.Watch
}

// Info describes the loaded model.
type Info struct {
	Name, Architecture, Quantization string
	// ChatTemplate is "" if the file has none.
	ChatTemplate          string
	Context, Embedding    int
	Parameters, FileBytes int64
	// MemoryBytes is the most that the engine will use.
	MemoryBytes int64
	// Sampling is what the model's file recommends, or else temperature 1.
	Sampling Sampling
	// Device says what computes.
	Device string
	// Kernels and ExpertIO say what is in use; each is "" if it does not apply.
	Kernels, ExpertIO string
}

// Open checks and loads a model, and starts its loop.
func Open(c Config) (*Engine, error) {
	file, err := loader.Open(c.Path)
	if err != nil {
		return nil, err
	}
	if err := Supports(file.Arch); err != nil {
		return nil, fmt.Errorf("%s: %w", c.Path, err)
	}
	list, err := placements(file, c)
	for i, place := range list {
		if i > 0 && c.Log != nil {
			c.Log.Warn("using less of the GPU", "now", place.String(), "cause", err)
		}
		var e *Engine
		if e, err = openOn(file, c, place); err == nil {
			return e, nil
		}
	}
	return nil, err
}

func openOn(file *loader.Model, c Config, place placement) (*Engine, error) {
	plan, err := planOn(file, c, place)
	if err != nil {
		return nil, err
	}
	e := &Engine{plan: plan, log: plan.config.Log, stopped: make(chan struct{}), pins: map[string]*pin{}}
	e.inbox.wake = make(chan struct{}, 1)
	if err := e.load(file); err != nil {
		e.free()
		return nil, fmt.Errorf("%s: %w", c.Path, err)
	}
	if machine.OnWindowsMount(c.Path) {
		e.log.Warn("the model is on a Windows drive, which WSL reads many times slower; move it to the Linux file system", "file", c.Path)
	}
	e.describe(file)
	warmed := make(chan struct{})
	go e.run(warmed)
	<-warmed
	return e, nil
}

func (e *Engine) load(file *loader.Model) (err error) {
	c := e.plan.config
	options := e.plan.modelOptions()
	contextOptions := llama.ContextOptions{
		Cells: e.plan.cells, Batch: c.Batch, Sequences: e.plan.sequences, Threads: c.Threads, QuantizeState: c.KVType == "q8_0",
	}
	// Mesa's software device takes minutes to compile each flash attention shader.
	if d := e.plan.placement.device; d != nil {
		contextOptions.PlainAttention = strings.HasPrefix(d.Description, "llvmpipe")
	}
	if c.Plain {
		if e.mapped, err = file.Watch(); err != nil {
			return err
		}
	}
	stopPopulating := func() {}
	if !c.Plain && len(e.plan.shape.layers) > 0 {
		if e.experts, err = newExperts(file, &e.plan); err != nil {
			return err
		}
		options.ExpertTensors, contextOptions.Experts = e.plan.shape.expertTensors(), e.experts
		if !e.experts.onDevice {
			stopPopulating = e.experts.store.populateWhileLoading(e.plan.Pool)
		}
	}
	e.model, err = llama.Load(file.Paths, options)
	stopPopulating()
	if err != nil {
		return fmt.Errorf("llama.cpp cannot load it: %w; try another GGUF of this model", err)
	}
	if e.experts != nil {
		if err := e.experts.start(file, e.model, &e.plan); err != nil {
			return err
		}
	}
	if e.context, err = e.model.NewContext(contextOptions); err != nil {
		return fmt.Errorf("llama.cpp cannot run it with these settings: %w", err)
	}
	e.vocab, e.sampler.vocab = &Vocab{e.model.Vocab}, e.model.Vocab
	e.state = newState(e.context, e.plan.sequences)
	e.plan.correct(e.context)
	e.tree = kvcache.NewTree(kvcache.Config{
		Memory: e.state, Cells: e.plan.Context, Sequences: e.state.scratch, CheckpointBytes: e.plan.checkpointBudget, Evicting: e.persist,
	})
	e.disk = openDiskTier(file, &e.plan, e.experts)
	return e.fitPool(1, 1)
}

// Inspect describes a model as Open would, from its header alone and as if for the CPU.
func Inspect(c Config) (Info, error) {
	file, err := loader.Open(c.Path)
	if err != nil {
		return Info{}, err
	}
	plan, err := planOn(file, c, placement{})
	if _, small := errors.AsType[*CeilingError](err); err != nil && !small {
		return Info{}, err
	}
	return plan.describe(file), nil
}

func (p *Plan) describe(file *loader.Model) Info {
	name, _ := file.Text("general.name")
	template, _ := file.Text("tokenizer.chat_template")
	return Info{
		Name: cmp.Or(name, filepath.Base(p.config.Path)), Architecture: file.Arch, Quantization: file.Quantization(), ChatTemplate: template,
		Context: p.Context, Embedding: p.shape.width, Parameters: p.shape.parameters, FileBytes: p.shape.fileBytes,
		MemoryBytes: min(p.Ceiling, p.Most), Sampling: recommendedSampling(file), Device: p.placement.String(),
	}
}

func (e *Engine) describe(file *loader.Model) {
	c := e.plan.config
	e.info = e.plan.describe(file)
	e.info.Embedding = e.context.Width
	if c.ownKernels() {
		e.info.Kernels = llama.Kernels()
	}
	if e.experts != nil {
		e.info.ExpertIO = e.experts.store.reader.Mode
	}
	e.totals.KVCapacity = e.plan.Context
	e.publish()
}

func recommendedSampling(file *loader.Model) Sampling {
	s := Sampling{Temperature: 1}
	for key, field := range map[string]*float32{"temp": &s.Temperature, "top_p": &s.TopP, "min_p": &s.MinP} {
		if value, ok := file.Float("general.sampling." + key); ok && value >= 0 && value <= 1 {
			*field = float32(value)
		}
	}
	if k, ok := file.Uint("general.sampling.top_k"); ok && k < 1<<20 {
		s.TopK = int(k)
	}
	return s
}

// Close fails what is still running with ErrClosed, persists what is cached, and frees the model.
func (e *Engine) Close() error {
	e.closeOnce.Do(func() {
		e.inbox.close()
		e.context.Abort()
		<-e.stopped
		e.free()
	})
	return nil
}

func (e *Engine) free() {
	if e.disk != nil {
		e.disk.close()
	}
	if e.model != nil {
		e.model.Close()
	}
	if e.experts != nil {
		e.experts.close()
	}
	if e.mapped != nil {
		e.mapped.Close()
	}
}

// Info describes the model.
func (e *Engine) Info() Info { return e.info }

// Plan is how the memory ceiling divides.
func (e *Engine) Plan() Plan { return e.plan }

// Vocab returns the model's tokenizer.
func (e *Engine) Vocab() *Vocab { return e.vocab }

// Supports returns an error if this build cannot run an architecture.
func Supports(architecture string) error {
	if llama.Supports(architecture) {
		return nil
	}
	fix := "install a newer one"
	if llama.Bundled {
		fix = "install a current llama.cpp and build Sluice against it with 'make libllama'"
	}
	return fmt.Errorf("this build's llama.cpp (%s) cannot generate text with the architecture %q; %s, or choose a model such as Qwen3-30B-A3B",
		llama.Build(), architecture, fix)
}
