package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sluice/internal/hub/hubtest"
)

type fixture struct {
	*hubtest.Hub
	t       *testing.T
	client  *Client
	file    File
	content []byte
	dest    string
}

func newClient(t *testing.T, endpoint string) *Client {
	t.Helper()
	client, err := New(endpoint, "secret")
	if err != nil {
		t.Fatal(err)
	}
	client.RetryDelay = time.Millisecond
	return client
}

func setUp(t *testing.T, name string) *fixture {
	f := &fixture{Hub: hubtest.New(t), t: t, content: make([]byte, 1<<20), dest: filepath.Join(t.TempDir(), "file")}
	_, _ = rand.NewChaCha8([32]byte{}).Read(f.content)
	f.Put("owner/repo", map[string][]byte{name: f.content})
	f.client = newClient(t, f.URL)
	repo, err := f.client.Repo(t.Context(), "owner/repo")
	if err != nil {
		t.Fatal(err)
	}
	f.file = repo.Files[0]
	return f
}

func (f *fixture) download() error {
	return f.client.Download(f.t.Context(), f.file, f.dest, func(int64) {})
}

func (f *fixture) mustDownload() {
	f.t.Helper()
	if err := f.download(); err != nil {
		f.t.Fatal(err)
	}
	if got, _ := os.ReadFile(f.dest); !bytes.Equal(got, f.content) || exists(f.dest+PartSuffix) {
		f.t.Fatalf("got %d bytes that differ from the hub's, or the partial file is still there", len(got))
	}
}

func (f *fixture) leavePart(content []byte) {
	if err := os.WriteFile(f.dest+PartSuffix, content, 0o644); err != nil {
		f.t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// sendSome sends the first bytes of the range that was asked for, under the length of all of it.
func sendSome(w http.ResponseWriter, r *http.Request, content []byte, most int) {
	var start int
	_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &start)
	w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", start, len(content)-1, len(content)))
	w.Header().Set("Content-Length", fmt.Sprint(len(content)-start))
	w.WriteHeader(http.StatusPartialContent)
	_, _ = w.Write(content[start:min(start+most, len(content))])
	_ = http.NewResponseController(w).Flush()
}

func TestDownloadChecksBothKindsOfHash(t *testing.T) {
	for _, name := range []string{"config.json", "model.gguf", "a folder/100% #1?.gguf"} {
		f := setUp(t, name)
		f.Intercept(func(w http.ResponseWriter, r *http.Request, content []byte) {
			hubtest.Serve(w, r, append([]byte{^content[0]}, content[1:]...))
		})
		wantError(t, f.download(), "checksum")
		if exists(f.dest) || exists(f.dest+PartSuffix) {
			t.Errorf("%s: a wrong download was kept", name)
		}
		f.Intercept(nil)
		f.mustDownload()
	}
}

func TestDownloadResumes(t *testing.T) {
	for _, held := range []int{0, 1, 700_000, 1 << 20} {
		f := setUp(t, "model.gguf")
		f.leavePart(f.content[:held])
		f.mustDownload()
		f.mustDownload()
		if sent := f.Sent.Load(); sent != int64(len(f.content)-held) {
			t.Errorf("with %d bytes held, the hub sent %d", held, sent)
		}
	}
}

func TestDownloadStartsOverFromABadPart(t *testing.T) {
	for _, garbage := range []int{1000, 2 << 20} {
		f := setUp(t, "model.gguf")
		f.leavePart(make([]byte, garbage))
		f.mustDownload()
	}
}

func TestDownloadOutlastsABadConnection(t *testing.T) {
	var calls atomic.Int32
	for name, serve := range map[string]hubtest.Interceptor{
		"drops more often than maxAttempts": func(w http.ResponseWriter, r *http.Request, content []byte) {
			sendSome(w, r, content, 50_000)
		},
		"stalls": func(w http.ResponseWriter, r *http.Request, content []byte) {
			sendSome(w, r, content, 600_000)
			<-r.Context().Done()
		},
		"ignores ranges": func(w http.ResponseWriter, _ *http.Request, content []byte) { _, _ = w.Write(content) },
		"is busy at first": func(w http.ResponseWriter, r *http.Request, content []byte) {
			if calls.Add(1) < 3 {
				http.Error(w, "busy", http.StatusServiceUnavailable)
				return
			}
			hubtest.Serve(w, r, content)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, "model.gguf")
			f.client.Patience = 300 * time.Millisecond
			f.leavePart(f.content[:1000])
			f.Intercept(serve)
			f.mustDownload()
		})
	}
}

func TestDownloadRefusesWrongReplies(t *testing.T) {
	for want, serve := range map[string]hubtest.Interceptor{
		"sent only 5000 of": func(w http.ResponseWriter, _ *http.Request, content []byte) { _, _ = w.Write(content[:5000]) },
		`sent "bytes 7-`: func(w http.ResponseWriter, r *http.Request, content []byte) {
			r.Header.Set("Range", "bytes=7-")
			hubtest.Serve(w, r, content)
		},
		"HF_TOKEN has access": func(w http.ResponseWriter, _ *http.Request, _ []byte) { w.WriteHeader(http.StatusForbidden) },
	} {
		f := setUp(t, "model.gguf")
		f.Intercept(serve)
		wantError(t, f.download(), want)
		if exists(f.dest) {
			t.Errorf("%s: the file was published", want)
		}
	}
}

func TestCancelKeepsThePart(t *testing.T) {
	f := setUp(t, "model.gguf")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := f.client.Download(ctx, f.file, f.dest, func(int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	if part, _ := os.ReadFile(f.dest + PartSuffix); len(part) == 0 || !bytes.HasPrefix(f.content, part) || exists(f.dest) {
		t.Errorf("the part has %d bytes", len(part))
	}
}

func TestTokenStaysWithTheHub(t *testing.T) {
	f := setUp(t, "model.gguf")
	// The same address on another port, to which net/http by itself would pass the header on.
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := r.Header.Get("Authorization"); token != "" {
			t.Errorf("the storage host got %q", token)
		}
		hubtest.Serve(w, r, f.content)
	}))
	defer storage.Close()
	f.Intercept(func(w http.ResponseWriter, r *http.Request, _ []byte) {
		if token := r.Header.Get("Authorization"); token != "Bearer secret" {
			t.Errorf("the hub got %q for %s", token, r.URL)
		}
		next := storage.URL
		if r.URL.RawQuery == "" {
			next = r.URL.Path + "?moved"
		}
		http.Redirect(w, r, next, http.StatusFound)
	})
	f.leavePart(f.content[:1000])
	f.mustDownload()
}

func TestRepoFollowsPagesAndSpelling(t *testing.T) {
	server, files := hubtest.New(t), map[string][]byte{}
	for i := range 8 {
		files[fmt.Sprint(i, ".gguf")] = nil
	}
	server.Put("Owner/Repo", files)
	repo, err := newClient(t, server.URL+"/").Repo(t.Context(), "owner/repo")
	if err != nil || repo.Name != "Owner/Repo" || len(repo.Files) != 8 {
		t.Errorf("got %+v, %v", repo, err)
	}
}

func TestUnsafeNamesAreRefused(t *testing.T) {
	server := hubtest.New(t)
	client := newClient(t, server.URL)
	for _, name := range []string{"../repo", "owner/..", "a/b/c", "owner/repo?x", "owner/.hidden", "repo", ""} {
		_, err := client.Repo(t.Context(), name)
		wantError(t, err, "not a repository name")
	}
	if server.Requests.Load() != 0 {
		t.Error("an invalid name went to the hub")
	}
	for _, path := range []string{"../m.gguf", "a/../../m.gguf", "/m.gguf", `..\m.gguf`, "m\x1b.gguf", ""} {
		server.Put("owner/repo", map[string][]byte{path: nil})
		_, err := client.Repo(t.Context(), "owner/repo")
		wantError(t, err, "unsafe name")
	}
}

func TestHiddenHashIsNoLicenceToSkipTheCheck(t *testing.T) {
	f := setUp(t, "model.gguf")
	f.file.Hash = ""
	wantError(t, f.download(), "gated")
}

func TestEndpointErrorsNameTheVariable(t *testing.T) {
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") }))
	client := newClient(t, page.URL)
	_, err := client.Repo(t.Context(), "owner/repo")
	wantError(t, err, "does not answer like a Hugging Face hub")
	page.Close()
	_, err = client.Repo(t.Context(), "owner/repo")
	wantError(t, err, "cannot reach")
	t.Setenv("HF_ENDPOINT", "no scheme")
	_, err = FromEnvironment()
	wantError(t, err, "HF_ENDPOINT")
}

func TestPeekReadsLittle(t *testing.T) {
	f := setUp(t, "model.gguf")
	reader := f.client.Peek(t.Context(), f.file)
	start, err := io.ReadAll(io.LimitReader(reader, 1000))
	if err != nil || !bytes.Equal(start, f.content[:1000]) || f.Sent.Load() != firstWindow {
		t.Fatalf("got %d bytes for %d sent, %v", len(start), f.Sent.Load(), err)
	}
	if rest, err := io.ReadAll(reader); err != nil || !bytes.Equal(rest, f.content[1000:]) {
		t.Errorf("got %d more bytes, %v", len(rest), err)
	}
}
