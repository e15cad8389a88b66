package main

import (
	"bufio"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"sluice/internal/store/storetest"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
)

func program(env []string, args ...string) *exec.Cmd {
	self, _ := os.Executable()
	cmd := exec.Command(self, args...)
	cmd.Env = append(append(os.Environ(), asProgram+"=1"), env...)
	return cmd
}

// serve starts the program, and returns its URL and a function that stops it and returns its log.
func serve(t *testing.T, env []string, args ...string) (string, func() string) {
	t.Helper()
	server := program(env, append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	stderr, _ := server.StderrPipe()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Process.Kill() })
	var log strings.Builder
	lines := bufio.NewScanner(stderr)
	for lines.Scan() {
		log.WriteString(lines.Text() + "\n")
		if _, url, ready := strings.Cut(lines.Text(), "msg=ready url="); ready {
			return url, func() string {
				_ = server.Process.Signal(syscall.SIGTERM)
				for lines.Scan() {
					log.WriteString(lines.Text() + "\n")
				}
				if err := server.Wait(); err != nil {
					t.Errorf("the server ended with %v:\n%s", err, &log)
				}
				return log.String()
			}
		}
	}
	t.Fatalf("the server did not start:\n%s", &log)
	return "", nil
}

func TestServeKeepsPrefixesAcrossARestart(t *testing.T) {
	storetest.Isolate(t)
	model, prompt := synthtest.Path(t, synth.Qwen3MoE), strings.Repeat("a secret prompt ", 10)
	var texts []string
	for run := range 2 {
		url, stop := serve(t, []string{"SLUICE_EXPERT_SLOTS=4"}, model)
		response, err := http.Post(url+"/v1/completions", "application/json",
			strings.NewReader(`{"model": "anything", "max_tokens": 4, "temperature": 0, "prompt": "`+prompt+`"}`))
		if err != nil {
			t.Fatal(err)
		}
		var reply struct {
			Choices []struct{ Text string }
			Stats   struct {
				KV struct {
					Restored int `json:"restored_tokens"`
				}
			}
		}
		if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || response.StatusCode != http.StatusOK {
			t.Fatal(response.Status, err)
		}
		_ = response.Body.Close()
		texts = append(texts, reply.Choices[0].Text)
		if restored := reply.Stats.KV.Restored; (restored > 100) != (run == 1) {
			t.Errorf("run %d restored %d tokens", run, restored)
		}
		if log := stop(); !strings.Contains(log, "4.0 of 16 experts per layer") || !strings.Contains(log, "hit_rate=") || strings.Contains(log, "secret") {
			t.Errorf("the log should have the plan and the request, but no prompt:\n%s", log)
		}
	}
	if texts[0] != texts[1] {
		t.Errorf("the replies differ: %q", texts)
	}
}

func TestServeNamesTheSmallestCeilingThatWorks(t *testing.T) {
	storetest.Isolate(t)
	model := synthtest.Path(t, synth.Mixed)
	_, _, err := typeCommand(t, "", "serve", model, "--listen", "127.0.0.1:0", "--memory", "10MB")
	if err == nil {
		t.Fatal("it served in 10 MB")
	}
	least := regexp.MustCompile(`--memory (\d+MiB)`).FindStringSubmatch(err.Error())
	if least == nil {
		t.Fatal(err)
	}
	_, stop := serve(t, nil, model, "--memory", least[1])
	stop()
}

func TestServeExplainsBadArguments(t *testing.T) {
	storetest.Isolate(t)
	page := filepath.Join(t.TempDir(), "page.gguf")
	if err := os.WriteFile(page, []byte("<!DOCTYPE html><html></html>"), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		"--listen 0.0.0.0:0":     "--api-key",
		"--listen nonsense":      "127.0.0.1:8080",
		"--memory lots":          "8GiB",
		"--memroy 8g":            "did you mean --memory?",
		"--expert-policy fifo":   "decay, lru",
		"--expert-cache maybe":   "on, off",
		"--parallel 1000":        "from 1 to 64",
		"--device Abacus0":       "this build finds",
		"--experts-on disk":      "device, cpu",
		"--vram 1g --device cpu": "needs a GPU",
		page:                     page,
	} {
		_, _, err := typeCommand(t, "", append([]string{"serve", "--listen", "127.0.0.1:0"}, strings.Fields(args)...)...)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("serve %s gave %v; want a mention of %q", args, err, want)
		}
	}
}

func TestPlanDividesTheCeiling(t *testing.T) {
	storetest.Isolate(t)
	out, _, err := typeCommand(t, "", "plan", synthtest.Path(t, synth.Qwen3MoE), "--memory", "1g", "--json")
	var report planReport
	if err != nil || json.Unmarshal([]byte(out), &report) != nil {
		t.Fatal(err, out)
	}
	if p := report.Plan; p.Ceiling != 1<<30 || p.Slots != 16 || p.Least > p.Ceiling || len(report.Estimates) == 0 || report.Estimates[0].TPS <= 0 {
		t.Errorf("got %+v", report)
	}
}

func TestDoctorPasses(t *testing.T) {
	storetest.Isolate(t)
	out, _, err := typeCommand(t, "", "doctor")
	if err != nil || strings.Count(out, "identical") != 2 {
		t.Error(err, out)
	}
}
