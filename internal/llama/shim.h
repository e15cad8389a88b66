// The calls between Go and the C++ beside it. No exception crosses them.
#pragma once

#include "abi.h"

#ifdef __cplusplus
extern "C" {
#endif

// The most tensors that one expert is spread over: gate, up and down.
#define SLUICE_MAX_PARTS 3

// A runtime is one model and its one context.
typedef struct sluice_runtime sluice_runtime;

struct sluice_ready {
    int64_t expert;
    uintptr_t parts[SLUICE_MAX_PARTS];
};

// The memory of a context's state: bytes that grow with each token, and bytes that do not.
struct sluice_state_size {
    size_t per_token, fixed;
};

// Where a model's layers go: the first ones stay on the CPU, and the devices take the rest in turn.
#define SLUICE_MAX_DEVICES 16
struct sluice_placement {
    struct ggml_backend_device *devices[SLUICE_MAX_DEVICES + 1];
    float shares[128]; // llama.cpp copies as many as it has room for
    int layers;
    // Patterns of the tensors that are not loaded, and of those that stay on the CPU. Either may be null.
    const char *pooled, *on_cpu;
};

// Slots on a device, for the experts of several layers.
struct sluice_bank {
    int id;
    int64_t slots;
    // If the device computes from the host's memory, this is it. Otherwise it is null, and the device allocates.
    void *memory;
    size_t slot_bytes;
};

// Returns false if this llama.cpp is not laid out in a way that Sluice can find its way in.
bool sluice_init(void);
bool sluice_load_module(const char *path);
// From now on, a bus error in C writes a byte to this descriptor, and its thread never goes on.
void sluice_report_bus_errors(int descriptor);
bool sluice_vectorized(void);
double sluice_exp_sum(int count, float *weights, const float *logits, float top);

// A plain runtime leaves everything to llama.cpp. Any other needs its expert tensors named before loading.
sluice_runtime *sluice_new(uintptr_t handle, bool plain, bool kernels);
void sluice_add_expert_tensor(sluice_runtime *, const char *name, int layer, int part);
struct llama_model *sluice_load(sluice_runtime *, const char **paths, size_t count, struct sluice_placement);

// Has a device compute the experts, in batches of at most this many lookups a layer. Each of their tensors must
// then be placed, at an offset within a slot of host memory, before sluice_start.
bool sluice_use_device(sluice_runtime *, struct ggml_backend_device *, int64_t lookups);
bool sluice_place(sluice_runtime *, const char *name, struct sluice_bank, size_t offset);
void sluice_upload(sluice_runtime *, int layer, int part, int64_t slot, const void *expert);
// Page-locks memory that uploads come from. With null, it only says whether the device can do that.
bool sluice_pin(sluice_runtime *, void *memory, size_t bytes);

// Both need the RPC back end. sluice_work serves until it fails.
struct ggml_backend_reg *sluice_connect(const char *endpoint);
void sluice_work(const char *endpoint, struct ggml_backend_device *, size_t threads, size_t memory);

// Gives a layer the router of the next, experts by width, to run on its own input.
bool sluice_set_lookahead(sluice_runtime *, int layer, const float *router, int64_t experts, int64_t width);
struct llama_context *sluice_start(sluice_runtime *, struct llama_context_params);
void sluice_free(sluice_runtime *);

struct sluice_state_size sluice_state_size(sluice_runtime *);
int32_t sluice_decode(sluice_runtime *, struct llama_batch, bool embeddings);
// Makes this and every later decode stop early. Any thread may call it.
void sluice_abort(sluice_runtime *);
void sluice_release_scratch(sluice_runtime *);

// Returns INT32_MIN on failure.
int32_t sluice_tokenize(const struct llama_vocab *, const char *text, int32_t length, int32_t *tokens, int32_t room, bool control);
// Returns INT32_MIN on failure.
int32_t sluice_piece(const struct llama_vocab *, int32_t token, char *text, int32_t room);
struct llama_sampler *sluice_grammar_new(const struct llama_vocab *, const char *gbnf);
// Moves the allowed tokens to the front, in order, and returns their number.
size_t sluice_grammar_filter(struct llama_sampler *, int32_t *tokens, size_t count);
bool sluice_grammar_accept(struct llama_sampler *, int32_t token);

// What Go answers a call from compute with.
enum { SLUICE_READING = 1, SLUICE_WANTS_GUESS = 2, SLUICE_FAILED = 4, SLUICE_COUNT_SHIFT = 3 };

// Implemented in Go, and called only on the thread that called sluice_decode.
void sluiceLog(int level, char *text);
int sluiceRoute(uintptr_t handle, int layer, int32_t *ids, int count, int repeat);
int sluiceGuess(uintptr_t handle, float *scores, int count);
int sluiceNext(uintptr_t handle, int finished, int wait, struct sluice_ready *ready, int room);
int sluicePoll(uintptr_t handle);
int sluiceWhole(uintptr_t handle, int layer, int lookups);
int sluiceSlots(uintptr_t handle, int32_t *ids, int count);
// Any thread may call this one, and it need not return.
void sluiceAborting(char *cause);

#ifdef __cplusplus
}
#endif
