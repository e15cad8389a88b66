// Products with resident weights, split between threads.
#include "runtime.h"

#include <algorithm>

namespace sluice {

Multiplier::Multiplier(ggml_type type, int64_t width, bool kernels)
    : type(type), width(width), format(kernels ? sluice_input_format(type, width) : 0) {
    input_bytes = format ? sluice_input_bytes(format, width)
                         : round_up(ggml_row_size(cpu.type_traits(type)->vec_dot_type, width), 64);
}

bool Multiplier::shares_input(const Multiplier &other) const {
    return width == other.width && format == other.format &&
           (format || cpu.type_traits(type)->vec_dot_type == cpu.type_traits(other.type)->vec_dot_type);
}

void Multiplier::prepare(const float *values, void *input) const {
    if (format) {
        sluice_prepare_input(format, values, input, width);
    } else {
        cpu.type_traits(cpu.type_traits(type)->vec_dot_type)->from_float(values, input, width);
    }
}

void Multiplier::multiply(const void *weights, int64_t first, int64_t rows, const void *const *inputs, float *const *outputs,
                          int64_t tokens, void *scratch) const {
    if (format) {
        sluice_matmul(type, weights, width, first, rows, inputs, outputs, tokens, scratch);
        return;
    }
    auto dot = cpu.type_traits(type)->vec_dot;
    size_t row_bytes = ggml_row_size(type, width);
    for (int64_t tile = first; tile < first + rows; tile += 16) {
        for (int64_t t = 0; t < tokens; t++) {
            for (int64_t row = tile; row < std::min(tile + 16, first + rows); row++) {
                dot(width, outputs[t] + row, 0, static_cast<const char *>(weights) + row * row_bytes, 0, inputs[t], 0, 1);
            }
        }
    }
}

namespace {

// Up to this many tokens, each thread prepares the input for itself, which is cheaper than a barrier.
constexpr int64_t few_tokens = 4;

int64_t rows_of(const ggml_tensor *t) { return t->ne[1] * t->ne[2] * t->ne[3]; }

float *row_of(const ggml_tensor *t, int64_t row) {
    int64_t i1 = row % t->ne[1], i2 = row / t->ne[1] % t->ne[2], i3 = row / t->ne[1] / t->ne[2];
    return reinterpret_cast<float *>(static_cast<char *>(t->data) + i1 * t->nb[1] + i2 * t->nb[2] + i3 * t->nb[3]);
}

bool takes_dense(const Runtime &runtime, const ggml_tensor *op) {
    const ggml_tensor *weights = op->src[0], *x = op->src[1];
    return runtime.kernels && !op->src[2] && weights->op == GGML_OP_NONE && weights->ne[2] == 1 && weights->ne[3] == 1 &&
           ggml_is_contiguous(weights) && x->type == GGML_TYPE_F32 && x->nb[0] == sizeof(float) &&
           sluice_input_format(weights->type, weights->ne[0]) != 0;
}

// Cuts rows into one long run per thread, which streams well, and then short ones that even out the finish.
struct RowSchedule {
    int64_t rows, threads, long_run, short_run;

    RowSchedule(int64_t rows, int64_t threads, bool streaming) : rows(rows), threads(threads) {
        long_run = streaming ? (rows <= 512 * threads ? rows : rows * 7 / 8) / threads / SLUICE_ROW_TILE * SLUICE_ROW_TILE : 0;
        const int64_t rest = std::max<int64_t>(rows - long_run * threads, 1);
        short_run = std::min<int64_t>(round_up(ceil_div(rest, threads * (streaming ? 2 : 4)), SLUICE_ROW_TILE), streaming ? 2048 : 192);
    }
    int64_t first(int64_t task) const {
        int64_t longs = long_run ? std::min(task, threads) : 0;
        return std::min(rows, longs * long_run + (task - longs) * short_run);
    }
    int64_t tasks() const { return (long_run ? threads : 0) + ceil_div(rows - long_run * threads, short_run); }
};

}

bool plan_dense(Runtime &runtime, const ggml_tensor *op) {
    if (!takes_dense(runtime, op)) {
        return false;
    }
    size_t bytes = Multiplier(op->src[0]->type, op->src[0]->ne[0], true).input_bytes;
    runtime.inputs.reserve(bytes * std::max(rows_of(op->src[1]), few_tokens * runtime.threads));
    return true;
}

bool compute_dense(Runtime &runtime, int thread, ggml_tensor *op) {
    if (!takes_dense(runtime, op)) {
        return false;
    }
    const ggml_tensor *weights = op->src[0], *x = op->src[1];
    const Multiplier multiplier(weights->type, weights->ne[0], true);
    const int64_t tokens = rows_of(x);
    const bool few = tokens <= few_tokens;
    char *inputs = runtime.inputs.as() + (few ? thread * few_tokens * multiplier.input_bytes : 0);
    int64_t from = few ? 0 : tokens * thread / runtime.threads, to = few ? tokens : tokens * (thread + 1) / runtime.threads;
    for (int64_t t = from; t < to; t++) {
        multiplier.prepare(row_of(x, t), inputs + t * multiplier.input_bytes);
    }
    if (!few) {
        cpu.barrier(runtime.threadpool);
    }

    Worker &worker = runtime.workers[thread];
    const RowSchedule schedule(weights->ne[1], runtime.threads, few);
    const int64_t blocks = ceil_div(tokens, token_block), per_block = ceil_div(tokens, blocks), runs = schedule.tasks();
    int64_t listed = -1;
    runtime.share(thread, blocks * runs, [&](int64_t task) {
        int64_t block = task / runs, run = task % runs, start = block * per_block, count = std::min(per_block, tokens - start);
        if (block != listed) {
            for (int64_t t = 0; t < count; t++) {
                worker.inputs[t] = inputs + (start + t) * multiplier.input_bytes;
                worker.outputs[t] = row_of(op, start + t);
            }
            listed = block;
        }
        int64_t first = schedule.first(run);
        multiplier.multiply(weights->data, first, schedule.first(run + 1) - first, worker.inputs, worker.outputs, count, worker.scratch.as());
    });
    return true;
}

}
