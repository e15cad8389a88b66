# Without these flags cgo compiles llama.cpp with no vector instructions, ten times slower.
ifeq ($(shell uname -m),x86_64)
NATIVE := -march=native
PORTABLE := -march=x86-64-v3
else
NATIVE := -mcpu=native
PORTABLE := -march=armv8.2-a+dotprod+fp16
endif
CPU ?= $(NATIVE)
export CGO_ENABLED := 1
# -w: ggml's warnings are nothing a user can act on.
export CGO_CFLAGS = -O3 $(CPU) -w
export CGO_CXXFLAGS = -O3 $(CPU) -w

PREFIX ?= /usr/local
MODEL ?= granite-moe
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
BUILD = go build -tags "$(TAGS)" -ldflags "-X main.version=$(VERSION) $(LINK)"
DIST = sluice-$(VERSION)-$(shell go env GOOS)-$(shell go env GOARCH)
REPORT ?= report
OLLAMA = $(shell go mod download github.com/ollama/ollama && go list -m -f '{{.Dir}}' github.com/ollama/ollama)
CUDA_ARCH ?= native
MMQ = ml/backend/ggml/ggml/src/ggml-cuda/mmq.cuh
ifeq ($(TAGS),libllama)
export CGO_LDFLAGS = -Wl,-rpath,$(shell pkg-config --variable=libdir llama)
# llama.h changes often. Its size makes Go compile afresh, and lets the binary notice an upgrade under it.
HEADER := $(shell pkg-config --variable=includedir llama)/llama.h
export CGO_CPPFLAGS = -DSLUICE_HEADER_BYTES=$(strip $(shell wc -c < $(HEADER)))
LINK = -X sluice/internal/llama.header=$(HEADER)
endif

.PHONY: build libllama cuda run test race lint install uninstall dist report clean

build: ## bin/sluice, for this CPU; the first build compiles llama.cpp, which takes a few minutes
	$(BUILD) -o bin/sluice ./cmd/sluice

libllama: ## bin/sluice on an installed llama.cpp; give other targets TAGS=libllama
	@pkg-config --exists llama || { echo "pkg-config finds no llama.pc; install llama.cpp, and set PKG_CONFIG_PATH to its lib/pkgconfig"; exit 1; }
	$(MAKE) build TAGS=libllama

# ggml cuts the sums of a batched product wherever a GPU's cores divide the work, so an expert's last bits
# would depend on its slot. This copy cuts experts' products only between sums.
.cache/cuda/source: go.mod
	rm -rf $@ $@.new && mkdir -p $@.new/ml/backend/ggml
	cp -R --no-preserve=mode "$(OLLAMA)/CMakeLists.txt" $@.new/
	cp -R --no-preserve=mode "$(OLLAMA)/ml/backend/ggml/ggml" $@.new/ml/backend/ggml/
	sed -i 's/) % blocks_per_iter;/) % (ids_dst ? blocks_per_ne00 : blocks_per_iter);/' $@.new/$(MMQ)
	test $$(grep -c 'ids_dst ? blocks_per_ne00' $@.new/$(MMQ)) = 5
	mv $@.new $@

cuda: build .cache/cuda/source ## adds the CUDA back end beside bin/sluice; needs nvcc and CMake, and takes many minutes
	@command -v nvcc >/dev/null || { echo "nvcc is not on PATH; install the CUDA toolkit"; exit 1; }
	cmake -S .cache/cuda/source -B .cache/cuda/build -DCMAKE_CUDA_ARCHITECTURES=$(CUDA_ARCH) -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON
	cmake --build .cache/cuda/build --target ggml-cuda --parallel $(shell getconf _NPROCESSORS_ONLN)
	cp -P .cache/cuda/build/lib/ollama/libggml-cuda.so .cache/cuda/build/lib/ollama/libggml-base.so* bin/

run: build ## serve MODEL, with FLAGS
	bin/sluice serve $(MODEL) $(FLAGS)

test: ## needs no network but Go modules
	go test -tags "$(TAGS)" $(or $(TESTS),./...)

race:
	go test -tags "$(TAGS)" -race -short ./engine ./moe ./kvcache ./server/... ./internal/host ./internal/dashboard

lint:
	go vet -tags "$(TAGS)" $(or $(LINTED),./...)
	golangci-lint run --build-tags "$(TAGS)" $(LINTED)

install: build
	install -d $(DESTDIR)$(PREFIX)/bin
	install -m 755 bin/sluice $(DESTDIR)$(PREFIX)/bin/sluice
	$(if $(wildcard bin/libggml-cuda.so),install -d $(DESTDIR)$(PREFIX)/lib/sluice && cp -P bin/libggml-* $(DESTDIR)$(PREFIX)/lib/sluice/)

uninstall:
	rm -f $(DESTDIR)$(PREFIX)/bin/sluice $(DESTDIR)$(PREFIX)/lib/sluice/libggml-*

dist: CPU = $(PORTABLE)
dist: ## an archive for other machines of this system and architecture
	rm -rf dist/$(DIST)
	$(BUILD) -o dist/$(DIST)/sluice ./cmd/sluice
	cp -R LICENSE README.md docs services dist/$(DIST)/
	cp "$(OLLAMA)/llama/llama.cpp/LICENSE" dist/$(DIST)/LICENSE.llama.cpp
	tar -C dist -czf dist/$(DIST).tar.gz $(DIST)

report: build ## one page of figures for MODEL on this machine; PEERS="--target NAME=URL ..." adds other servers
	mkdir -p $(REPORT)
	bin/sluice doctor $(MODEL) > $(REPORT)/doctor.txt
	bin/sluice bench experts $(MODEL) --ram $(or $(RAM),25%$(comma)50%$(comma)all) $(BENCH) --out $(REPORT)/experts.json
	bin/sluice bench prefix $(MODEL) $(BENCH) --out $(REPORT)/prefix.json
	$(if $(PEERS),bin/sluice bench serve --start "Sluice=bin/sluice serve $(MODEL) --cache-dir off --listen 127.0.0.1:{port}" $(PEERS) $(BENCH) --out $(REPORT)/serve.json)
	bin/sluice bench report $(REPORT)/doctor.txt $(REPORT)/experts.json $(REPORT)/prefix.json $(if $(PEERS),$(REPORT)/serve.json) --out $(REPORT)/report.html

comma := ,

clean:
	rm -rf bin dist
