// Two small operations around the experts, on which ggml spends 2% of a token.
#include "runtime.h"

#include <cstring>

namespace sluice {
namespace {

constexpr int most_ranked = 512;

// Calls f with this thread's share of the rows.
template <typename F> void each_row(const ggml_compute_params &params, const ggml_tensor *op, F f) {
    const int64_t rows = op->ne[1] * op->ne[2] * op->ne[3];
    for (int64_t row = rows * params.ith / params.nth; row < rows * (params.ith + 1) / params.nth; row++) {
        f(row);
    }
}

bool plain_floats(const ggml_tensor *t) { return t->type == GGML_TYPE_F32 && ggml_is_contiguous(t); }

}

// Sorts by counting, for each value, those that come before it. That has no branches, and vectorizes.
bool compute_ranking(const ggml_compute_params &params, ggml_tensor *op) {
    const int count = op->ne[0];
    if (op->op_params[0] != GGML_SORT_ORDER_DESC || count > most_ranked || !plain_floats(op->src[0])) {
        return false;
    }
    each_row(params, op, [&](int64_t row) {
        // As integers in the same order, even NaNs have a place.
        int32_t keys[most_ranked], *order = static_cast<int32_t *>(op->data) + row * count;
        memcpy(keys, static_cast<const float *>(op->src[0]->data) + row * count, count * sizeof(float));
        for (int i = 0; i < count; i++) {
            keys[i] ^= keys[i] >> 31 & INT32_MAX;
        }
        for (int i = 0; i < count; i++) {
            int place = 0;
            for (int j = 0; j < count; j++) {
                place += (keys[j] > keys[i]) | ((keys[j] == keys[i]) & (j < i));
            }
            order[place] = i;
        }
    });
    return true;
}

// Multiplies each row by one number, which ggml does with a call for each element.
bool compute_weighting(const ggml_compute_params &params, ggml_tensor *op) {
    const ggml_tensor *x = op->src[0], *weights = op->src[1];
    if (weights->ne[0] != 1 || memcmp(weights->ne + 1, x->ne + 1, 3 * sizeof x->ne[0]) != 0 ||
        !plain_floats(x) || !plain_floats(weights) || !plain_floats(op)) {
        return false;
    }
    each_row(params, op, [&, width = op->ne[0]](int64_t row) {
        const float weight = static_cast<const float *>(weights->data)[row], *in = static_cast<const float *>(x->data) + row * width;
        float *out = static_cast<float *>(op->data) + row * width;
        for (int64_t i = 0; i < width; i++) {
            out[i] = in[i] * weight;
        }
    });
    return true;
}

}
