// The expert operation: gate, up, activation and down in one pass over each expert, in whatever order
// the experts become ready. A lookup's result depends only on its expert and the batch, never on that order.
#pragma once

#include "runtime.h"

namespace sluice {

class Experts {
  public:
    explicit Experts(Runtime &runtime) : runtime(runtime) {}
    void add_layer(int layer);
    bool set_lookahead(int layer, const float *router, int64_t experts, int64_t width);
    void release();
    // Runs a layer's lookahead router on the calling thread, for a device. It returns false if there is none of this width.
    bool look_ahead(int layer, const float *input, int64_t width, int64_t tokens, float *scores);

    // Both return false for a node that is not part of a pooled layer.
    bool plan(ggml_tensor *op);
    bool compute(int thread, ggml_tensor *op);

  private:
    // The nodes that are computed as one. Without a gate it is a lone product, for layers of other shapes.
    // ggml may reuse the input's memory after the opening node, so the input is taken there, and the
    // work is done at the last one, down, whose output has no memory until then.
    struct Pass {
        ggml_tensor *opening, *gate, *up, *gate_bias, *up_bias, *activation, *down;
        bool repeat;
    };

    // The next layer's router, in Q8_0.
    struct Lookahead {
        std::vector<char> weights;
        int64_t width = 0;
    };

    struct Layer {
        Pass passes[SLUICE_MAX_PARTS];
        Lookahead lookahead;
    };

    enum class Stage { guess, hidden, output };

    struct Task {
        Stage stage;
        int32_t job, first, count;
    };

    // One ready expert. Its lookups are sorted[first] to sorted[first + count - 1].
    struct alignas(64) Job {
        sluice_ready ready;
        int32_t first, count;
        std::atomic<int> hidden_left, output_left;
    };

    // A product and its prepared inputs.
    struct Product {
        Multiplier multiplier;
        Arena inputs;
        char *input(int64_t row) const { return inputs.as() + row * multiplier.input_bytes; }
    };

    bool fuse(ggml_tensor *down, Pass &pass) const;
    void reserve(const Pass &pass);
    void open(int thread, const Pass &pass);
    bool guesses_early(const Pass &pass) const;
    void route(const Pass &pass);
    void run(int thread, const Pass &pass);
    void tend(const Pass &pass);
    void fetch(const Pass &pass, bool wait);
    void publish(const Pass &pass, int count);
    void compute_guess(Worker &, const Pass &, const Task &);
    void compute_hidden(Worker &, const Pass &, const Task &);
    void compute_output(Worker &, const Pass &, const Task &);
    Multiplier multiplier_for(const ggml_tensor *product) const;
    Layer &layer_of(const Pass &pass);

    Runtime &runtime;
    std::vector<Layer> layers;
    const ggml_tensor *last_planned = nullptr;

    // The layer being computed. Thread 0 writes these while the others wait or read only what is published.
    Product gate, up, down, guess;
    Arena hidden, scores;
    int64_t used = 0, tokens = 0;
    std::vector<int32_t> ids, sorted, starts;
    std::vector<sluice_ready> arrivals;
    std::vector<Job> jobs;
    std::vector<Task> tasks;
    int needed = 0, arrived = 0, finished = 0;
    // Go wants guesses in this layer, and did in the last; and this layer's has yet to reach it.
    bool guess_wanted = false, guess_was_wanted = false, guessing = false;
    alignas(128) std::atomic<size_t> claimed{0};
    alignas(128) std::atomic<size_t> published{0};
    std::atomic<bool> sealed{false};
    std::atomic<int> guess_left{0};
};

// The expert tensor that a product reads, or null if it is any other node.
inline ExpertTensor *pooled(const ggml_tensor *op) {
    bool is = op->op == GGML_OP_MUL_MAT_ID && op->src[0]->buffer && ggml_backend_buffer_get_type(op->src[0]->buffer) == expert_buffer_type();
    return is ? static_cast<ExpertTensor *>(op->src[0]->extra) : nullptr;
}

// Tokens per task of the lookahead router.
constexpr int64_t guess_block = 64;

}
