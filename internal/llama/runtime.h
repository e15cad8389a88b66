// Sluice's seat in ggml's CPU back end: the operations that it computes itself, on ggml's threads.
#pragma once

#include "build.h"
#include "kernels.h"
#include "shim.h"

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace sluice {

inline int64_t ceil_div(int64_t n, int64_t d) { return (n + d - 1) / d; }
inline int64_t round_up(int64_t n, int64_t d) { return ceil_div(n, d) * d; }

// Pages are zero, and take memory only once written. map_pages returns null on failure.
void *map_pages(size_t bytes, bool huge);
void release_pages(void *data, size_t bytes);

// Scratch memory that grows while a graph is planned, and never while it runs.
class Arena {
  public:
    Arena() = default;
    Arena(const Arena &) = delete;
    ~Arena();
    void reserve(size_t bytes);
    void release() { release_pages(data, size); }
    template <typename T = char> T *as() const { return static_cast<T *>(data); }

  private:
    void *data = nullptr;
    size_t size = 0;
};

// Multiplies weights of one type and width: with Sluice's kernel if there is one, else with ggml's.
class Multiplier {
  public:
    Multiplier() = default;
    Multiplier(ggml_type type, int64_t width, bool kernels);
    bool has_kernel() const { return format != 0; }
    bool shares_input(const Multiplier &other) const;
    void prepare(const float *values, void *input) const;
    void multiply(const void *weights, int64_t first, int64_t rows, const void *const *inputs, float *const *outputs,
                  int64_t tokens, void *scratch) const;

    size_t input_bytes = 0;

  private:
    ggml_type type = GGML_TYPE_F32;
    int64_t width = 0;
    int format = 0;
};

// The most tokens in one call of a kernel; their prepared inputs then stay in a core's cache.
constexpr int64_t token_block = 256;

// What belongs to one of ggml's threads.
struct alignas(128) Worker {
    Arena scratch, local;
    // The value of the shared claim counter at which the current operation began.
    int64_t claimed = 0;
    const void *inputs[token_block];
    float *outputs[token_block];
};

// One tensor of experts. It holds no data; a tensor's extra field points here.
struct ExpertTensor {
    int layer, part;
    ggml_tensor *tensor = nullptr;
    int64_t experts = 0;
};

class Experts;
class DevicePool;

}

struct sluice_runtime {
    sluice_runtime();
    ~sluice_runtime();

    uintptr_t handle = 0;
    bool plain = false, kernels = false;
    sluice_placement placement = {};
    llama_model_tensor_buft_override overrides[3] = {};
    llama_model *model = nullptr;
    llama_context *context = nullptr;
    ggml_threadpool *threadpool = nullptr;
    std::map<std::string, sluice::ExpertTensor> expert_tensors;
    std::vector<ggml_backend_buffer *> buffers;
    int64_t cells = 0;
    struct sluice_state_size state_size = {};

    int threads = 0;
    std::unique_ptr<sluice::Worker[]> workers;
    sluice::Arena inputs, partials;
    std::unique_ptr<sluice::Experts> experts;
    // Null unless a device computes the experts.
    std::unique_ptr<sluice::DevicePool> device_pool;
    std::atomic<bool> closing{false};

    // Thread 0 alone uses these: whether reads are in flight, when it last saw to them, and whether one failed.
    bool reading = false, failed = false;
    std::chrono::steady_clock::time_point polled;
    bool poll_due();
    void keep_reading();
    // Takes in an answer from Go, and returns the count in it.
    int answer(int bits);

    // Runs task(0) to task(count - 1), each on whichever thread is free. Every thread must call it.
    template <typename Task> void share(int thread, int64_t count, Task task) {
        sluice::Worker &worker = workers[thread];
        for (int64_t i; (i = claims.fetch_add(1, std::memory_order_relaxed) - worker.claimed) < count;) {
            task(i);
            if (thread == 0) {
                keep_reading();
            }
        }
        // Each thread made one claim too many, so the counter needs no reset and no barrier for it.
        worker.claimed += count + threads;
    }
    alignas(128) std::atomic<int64_t> claims{0};
};

namespace sluice {

using Runtime = sluice_runtime;

// Marks the calling thread as working for a runtime, whose buffers and operations it then meets.
struct Entered {
    explicit Entered(Runtime *runtime);
    ~Entered();
};
Runtime *entered();

void install_buffers();
ggml_backend_buffer_type *expert_buffer_type();
void install_operations();
void register_threads(Runtime *);
void forget_threads(Runtime *);

// plan_* reserves memory, on one thread. Each returns false for an operation that it leaves to ggml.
bool plan_dense(Runtime &, const ggml_tensor *op);
bool compute_dense(Runtime &, int thread, ggml_tensor *op);
void plan_attention(Runtime &, const ggml_tensor *op);
bool compute_attention(Runtime &, int thread, ggml_tensor *op);
bool compute_ranking(const ggml_compute_params &, ggml_tensor *op);
bool compute_weighting(const ggml_compute_params &, ggml_tensor *op);

}
