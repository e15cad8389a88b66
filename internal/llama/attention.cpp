// Attention, split between threads.
#include "runtime.h"

#include <algorithm>
#include <cstring>

namespace sluice {
namespace {

// Up to this many tokens, threads divide each token's cells rather than the tokens.
constexpr int64_t few_tokens = 8;
// Rows that are read together stay below this, so that two tiles of them fit a core's cache.
constexpr size_t row_bytes_limit = 2048;

struct Operation {
    const ggml_tensor *op, *q, *k, *v, *mask, *sinks;
    struct { float scale, alibi, softcap; } options;
    int64_t tokens, heads, kv_heads, group;

    explicit Operation(const ggml_tensor *op)
        : op(op), q(op->src[0]), k(op->src[1]), v(op->src[2]), mask(op->src[3]), sinks(op->src[4]),
          tokens(q->ne[1]), heads(q->ne[2]), kv_heads(k->ne[2]), group(heads / kv_heads) {
        memcpy(&options, op->op_params, sizeof options);
    }

    // How many query heads a call for many tokens takes.
    int64_t batch_heads() const {
        int64_t count = group;
        while (count % 2 == 0 && count > 16) {
            count /= 2;
        }
        return count;
    }

    bool has_kernel() const {
        // A later llama.cpp may add operands and options, after the five of each that are known here.
        auto set = [](auto value) { return bool(value); };
        if (std::any_of(op->src + 5, std::end(op->src), set) || std::any_of(op->op_params + 5, std::end(op->op_params), set)) {
            return false;
        }
        return options.alibi == 0 && options.softcap == 0 && mask && mask->type == GGML_TYPE_F16 && mask->ne[2] == 1 &&
               q->type == GGML_TYPE_F32 && q->ne[3] == 1 && k->type == v->type && kv_heads == v->ne[2] && v->nb[0] <= v->nb[1] &&
               sluice_attention_supported(k->type, k->ne[0], v->ne[0], batch_heads());
    }

    bool takes_together(int64_t count) const {
        const size_t key_bytes = ggml_row_size(k->type, k->ne[0]), value_bytes = ggml_row_size(v->type, v->ne[0]);
        const bool adjacent = k->nb[2] == key_bytes && v->nb[2] == value_bytes;
        return sluice_attention_supported(k->type, k->ne[0], v->ne[0], count * group) &&
               (count == 1 || (adjacent && count * key_bytes <= row_bytes_limit));
    }

    int64_t partial_floats() const { return SLUICE_PARTIAL_HEADER + v->ne[0]; }

    sluice_attention call(int64_t first_token, int64_t token_count, int64_t first_head, int64_t head_count) const {
        auto at = [](const ggml_tensor *t, int64_t i1, int64_t i2) { return static_cast<char *>(t->data) + i1 * t->nb[1] + i2 * t->nb[2]; };
        sluice_attention a = {};
        a.kv_type = k->type;
        a.key_width = k->ne[0];
        a.value_width = v->ne[0];
        a.kv_heads = ceil_div(head_count, group);
        a.heads = head_count / a.kv_heads;
        a.tokens = token_count;
        a.cells = k->ne[1];
        a.scale = options.scale;
        a.queries = reinterpret_cast<const float *>(at(q, first_token, first_head));
        a.query_token_stride = q->nb[1];
        a.query_head_stride = q->nb[2];
        a.keys = at(k, 0, first_head / group);
        a.values = at(v, 0, first_head / group);
        a.key_stride = k->nb[1];
        a.value_stride = v->nb[1];
        a.mask = reinterpret_cast<const uint16_t *>(at(mask, first_token, 0));
        a.mask_stride = mask->nb[1];
        a.sinks = sinks ? static_cast<const float *>(sinks->data) + first_head : nullptr;
        a.outputs = reinterpret_cast<float *>(at(op, first_head, first_token));
        a.output_token_stride = op->nb[2];
        a.output_head_stride = op->nb[1];
        return a;
    }
};

void attend_by_tokens(Runtime &runtime, int thread, const Operation &o) {
    // A small batch is cut finer, or a model with few KV heads would leave threads idle.
    const int64_t heads = o.batch_heads(), per_task = o.tokens <= few_tokens ? 4 : 32, blocks = ceil_div(o.tokens, per_task);
    runtime.share(thread, blocks * (o.heads / heads), [&](int64_t task) {
        // Later tokens see more, so they go first.
        const int64_t token = (blocks - 1 - task % blocks) * per_task;
        const sluice_attention a = o.call(token, std::min(per_task, o.tokens - token), task / blocks * heads, heads);
        sluice_attend(&a, runtime.workers[thread].scratch.as());
    });
}

void attend_by_cells(Runtime &runtime, int thread, const Operation &o) {
    // Token t has the parts from first_part[t] to first_part[t + 1].
    int64_t first_part[few_tokens + 1] = {};
    const sluice_attention whole = o.call(0, o.tokens, 0, o.heads);
    for (int64_t t = 0; t < o.tokens; t++) {
        first_part[t + 1] = first_part[t] + sluice_attention_parts(&whole, t);
    }
    // Whole rows stream best, so heads are kept together unless that would leave threads idle.
    int64_t together = o.kv_heads;
    while (together > 1 && (o.kv_heads % together || !o.takes_together(together) || first_part[o.tokens] * (o.kv_heads / together) < runtime.threads)) {
        together--;
    }
    const int64_t slices = o.kv_heads / together, heads = together * o.group;
    auto parts_of = [&](int64_t token) { return first_part[token + 1] - first_part[token]; };
    auto partials = [&](int64_t token, int64_t head) {
        return runtime.partials.as<float>() + (first_part[token] * o.heads + head * parts_of(token)) * o.partial_floats();
    };

    runtime.share(thread, first_part[o.tokens] * slices, [&](int64_t task) {
        const int64_t part = task / slices, head = task % slices * heads;
        const int64_t token = std::upper_bound(first_part, first_part + o.tokens, part) - first_part - 1;
        const sluice_attention a = o.call(0, o.tokens, head, heads);
        sluice_attend_part(&a, token, part - first_part[token], partials(token, head), runtime.workers[thread].scratch.as());
    });
    cpu.barrier(runtime.threadpool);
    const int64_t outputs = o.tokens * o.heads;
    for (int64_t i = outputs * thread / runtime.threads; i < outputs * (thread + 1) / runtime.threads; i++) {
        const int64_t token = i / o.heads, head = i % o.heads;
        sluice_join_parts(&whole, token, head, parts_of(token), partials(token, head));
    }
}

}

void plan_attention(Runtime &runtime, const ggml_tensor *op) {
    if (const Operation o(op); runtime.kernels && o.tokens <= few_tokens && o.has_kernel()) {
        runtime.partials.reserve(o.tokens * o.heads * SLUICE_ATTENTION_PARTS * o.partial_floats() * sizeof(float));
    }
}

bool compute_attention(Runtime &runtime, int thread, ggml_tensor *op) {
    const Operation o(op);
    if (!runtime.kernels || !o.has_kernel()) {
        return false;
    }
    const sluice_attention first_heads = o.call(0, o.tokens, 0, o.batch_heads());
    if (o.tokens <= few_tokens && o.takes_together(1) && !sluice_attention_has_runs(&first_heads)) {
        attend_by_cells(runtime, thread, o);
    } else {
        attend_by_tokens(runtime, thread, o);
    }
    return true;
}

}
