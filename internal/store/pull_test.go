package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"sluice/internal/convert/converttest"
	"sluice/internal/hub/hubtest"
	"sluice/internal/store/storetest"
	"sluice/internal/synth"
	"sluice/loader"
)

// splitModel returns a model of two shards, as a repository would keep it in a folder.
func splitModel(t *testing.T) (repo files, size int64) {
	dir := t.TempDir()
	if _, err := synth.WriteSplit(filepath.Join(dir, "tiny-Q4_K_M.gguf"), synth.Qwen3MoE, 2); err != nil {
		t.Fatal(err)
	}
	repo = files{"README.md": nil, "tiny-Q8_0.gguf": []byte("<html>")}
	for _, name := range glob(dir, "*") {
		content, _ := os.ReadFile(filepath.Join(dir, name))
		repo["Q4_K_M/"+name], size = content, size+int64(len(content))
	}
	return repo, size
}

// interrupt cancels a pull once it has written its first bytes.
func (f *fixture) interrupt(name string) {
	f.t.Helper()
	ctx, cancel := context.WithCancel(f.t.Context())
	defer cancel()
	puller := *f.Puller
	puller.Progress = onProgress(func(stage string) {
		if stage == "" {
			cancel()
		}
	})
	if _, err := puller.Resolve(ctx, name); !errors.Is(err, context.Canceled) || len(f.Store.Unfinished()) != 1 || f.diskUse() == 0 {
		f.t.Fatalf("got %v, with %d bytes kept", err, f.diskUse())
	}
}

func TestPullSplitGGUF(t *testing.T) {
	f := setUp(t)
	repo, size := splitModel(t)
	f.server.Put("Owner/Tiny", repo)
	f.interrupt("owner/tiny")
	f.wantListed()
	model := f.mustResolve("owner/tiny")
	if opened, err := loader.Open(model.Path); err != nil || len(opened.Paths) != 2 || model.Bytes != size || f.diskUse() != size {
		t.Fatalf("got %+v in %d bytes of disk, %v", model, f.diskUse(), err)
	}
	f.wantListed("Owner/Tiny:Q4_K_M")
	asked := f.server.Requests.Load()
	if again := f.mustResolve("https://huggingface.co/owner/tiny:q4_k_m"); again != model || f.server.Requests.Load() != asked {
		t.Errorf("the second time gave %+v, or asked the hub", again)
	}
	f.wantRefusal("owner/tiny:Q8_0", "HTML")
	f.wantRefusal("owner/tiny:Q2_K", "choose from Q8_0, Q4_K_M")
}

func TestPullConvertsAndKeepsNoSources(t *testing.T) {
	f := setUp(t)
	f.server.Put("ibm-granite/granite-3.1-1b-a400m-instruct", converttest.New("granitemoe").Files(3))
	remote, err := f.Inspect(t.Context(), "granite-moe")
	if err != nil || f.diskUse() != 0 {
		t.Fatalf("inspecting: %v, with %d bytes written", err, f.diskUse())
	}
	model := f.mustResolve("granite-moe")
	local, err := f.Inspect(t.Context(), "granite-moe")
	if err != nil || fmt.Sprint(local.Tensors) != fmt.Sprint(remote.Tensors) || local.Paths[0] != model.Path {
		t.Errorf("the converted file is not what was foreseen: %v", err)
	}
	if model.Name != "granite-moe" || f.diskUse() != model.Bytes {
		t.Errorf("got %+v in %d bytes of disk", model, f.diskUse())
	}
	// What a kill between the rename and the clean-up leaves.
	storetest.WriteFiles(t, f.Store.siteOf(model.ref).dir, files{"revision/model.safetensors": []byte("left over")})
	if f.mustResolve("granite-moe"); f.diskUse() != model.Bytes {
		t.Error("sources that were left over stayed")
	}
}

func TestImportLeavesTheFolderAlone(t *testing.T) {
	f := setUp(t)
	folder := filepath.Join(f.home, "my tune")
	for _, modelType := range []string{"llama", "qwen2"} {
		storetest.WriteFiles(t, folder, converttest.New(modelType).Files(1))
		model, err := f.Import(t.Context(), folder+":f16")
		if err != nil {
			t.Fatal(err)
		}
		if opened, err := loader.Open(model.Path); err != nil || opened.Arch != modelType || !IsCheckpoint(folder) || f.diskUse() != model.Bytes {
			t.Errorf("%s: got %+v, %v", modelType, model, err)
		}
	}
	f.wantListed("local/my-tune:F16")
}

func TestChecksComeBeforeTheDownload(t *testing.T) {
	f := setUp(t)
	repo, size := splitModel(t)
	f.server.Put("owner/tiny", repo)
	f.server.Put("owner/gpt2", converttest.New("gpt2").Files(1))
	f.server.Put("owner/empty", files{"README.md": nil})
	f.wantRefusal("owner/gpt2", `cannot convert owner/gpt2: the model type "gpt2"`)
	f.wantRefusal("owner/empty", "neither GGUF nor safetensors")
	f.wantRefusal("owner/absent", "set HF_TOKEN")

	realFreeBytes := freeBytes
	defer func() { freeBytes = realFreeBytes }()
	freeBytes = func(string) (int64, error) { return size + spareBytes - 1, nil }
	f.wantRefusal("owner/tiny", "make room")
	f.Supports = func(architecture string) error { return errors.New("no " + architecture + " here") }
	f.wantRefusal("owner/tiny", "no qwen3moe here")
	if f.diskUse() != 0 || len(f.Store.Unfinished()) != 0 || f.server.Sent.Load() >= size {
		t.Errorf("the hub sent %d of %d bytes, and %d were kept", f.server.Sent.Load(), size, f.diskUse())
	}

	f.server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ []byte) { w.WriteHeader(http.StatusUnauthorized) })
	if _, err := f.Resolve(t.Context(), "owner/tiny"); err == nil || !strings.HasSuffix(err.Error(), "private or gated") {
		t.Errorf("a gated file gave %v", err)
	}
}

func TestAWrongLastShardPublishesNothing(t *testing.T) {
	f := setUp(t)
	repo, _ := splitModel(t)
	f.server.Put("owner/tiny", repo)
	f.server.Intercept(func(w http.ResponseWriter, r *http.Request, content []byte) {
		if strings.Contains(r.URL.Path, "00002-of") {
			content = bytes.Clone(content)
			content[len(content)-1]++
		}
		hubtest.Serve(w, r, content)
	})
	f.wantRefusal("owner/tiny", "checksum")
	f.wantListed()
}

func TestAnUpdatedRepositoryStartsAfresh(t *testing.T) {
	f := setUp(t)
	f.server.Put("owner/tiny", converttest.New("llama").Files(1))
	f.interrupt("owner/tiny")
	// The same sizes, so only the hashes tell that the finished config.json is stale.
	f.server.Put("owner/tiny", converttest.New("qwen3").Files(1))
	if model, err := loader.Open(f.mustResolve("owner/tiny").Path); err != nil || model.Arch != "qwen3" {
		t.Errorf("got %v", err)
	}
}

func TestASecondPullWaitsForTheFirst(t *testing.T) {
	f := setUp(t)
	f.server.Put("owner/tiny", converttest.New("llama").Files(1))
	second, waiting, result := pullerFromEnvironment(t), make(chan string, 1000), make(chan error, 1)
	second.Progress = onProgress(func(stage string) { waiting <- stage })
	f.Progress = onProgress(func(stage string) {
		if !strings.HasPrefix(stage, "downloading") {
			return
		}
		go func() {
			_, err := second.Resolve(t.Context(), "owner/tiny")
			result <- err
		}()
		if stage := <-waiting; !strings.HasPrefix(stage, "waiting") {
			t.Errorf("the second pull began with %q", stage)
		}
		_, err := second.Store.Remove("owner/tiny")
		wantError(t, err, "another process is pulling")
	})
	f.mustResolve("owner/tiny")
	if err := <-result; err != nil || len(waiting) != 0 {
		t.Errorf("the second pull gave %v after %d more events", err, len(waiting))
	}
}

const killVariable = "STORE_TEST_KILL_AT"

func pullAndDie(t *testing.T, step int) {
	puller := pullerFromEnvironment(t)
	puller.Progress = onProgress(func(string) {
		if step--; step < 0 {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	})
	if _, err := puller.Resolve(t.Context(), "owner/tiny"); err != nil {
		t.Fatal(err)
	}
}

func TestAKillAtEveryStep(t *testing.T) {
	if step, err := strconv.Atoi(os.Getenv(killVariable)); err == nil {
		pullAndDie(t, step)
		return
	}
	split, _ := splitModel(t)
	killPulls(t, converttest.New("granitemoe").Files(2), 1)
	// Its hundreds of steps are all but alike.
	killPulls(t, split, 37)
}

func killPulls(t *testing.T, repo files, stride int) {
	f := setUp(t)
	f.server.Put("owner/tiny", repo)
	want, _ := os.ReadFile(f.mustResolve("owner/tiny").Path)
	size := f.diskUse()
	for step := 0; ; step += stride {
		if _, err := f.Store.Remove("owner/tiny"); err != nil {
			t.Fatal(err)
		}
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), fmt.Sprint(killVariable, "=", step))
		output, err := child.CombinedOutput()
		if err == nil && step > 10 {
			return
		}
		if child.ProcessState.Exited() {
			t.Fatalf("step %d: the pull was not killed: %v\n%s", step, err, output)
		}
		f.wantListed()
		if got, _ := os.ReadFile(f.mustResolve("owner/tiny").Path); !bytes.Equal(got, want) || f.diskUse() != size {
			t.Fatalf("after a kill at step %d the model differs, or takes %d bytes", step, f.diskUse())
		}
	}
}
