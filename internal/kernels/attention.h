// What the two attention kernels share.
#pragma once

#include <float.h>

#include "dense.h"
#include "mask.h"

namespace sluice {

constexpr int max_width = 256, width_multiple = 64, max_heads = 64;

struct Attention : sluice_attention {
    int64_t all_heads() const { return kv_heads * heads; }

    template <class Reader> Attention only(int64_t kv_head) const {
        Attention one = *this;
        one.kv_heads = 1;
        one.queries = query(0, kv_head * heads);
        one.outputs = output(0, kv_head * heads);
        one.keys = key(0) + kv_head * Reader::bytes(key_width);
        one.values = value(0) + kv_head * Reader::bytes(value_width);
        one.sinks = sinks ? sinks + kv_head * heads : nullptr;
        return one;
    }

    const float *query(int64_t token, int64_t head) const {
        return (const float *)((const char *)queries + token * query_token_stride + head * query_head_stride);
    }
    float *output(int64_t token, int64_t head) const {
        return (float *)((char *)outputs + token * output_token_stride + head * output_head_stride);
    }
    const uint8_t *key(int64_t cell) const { return (const uint8_t *)keys + cell * key_stride; }
    const uint8_t *value(int64_t cell) const { return (const uint8_t *)values + cell * value_stride; }

    // A softmax starts with the sink already in it. The peak is finite, so that subtracting it from -inf is safe.
    float first_peak(int64_t head) const { return sinks ? max(sinks[head], -FLT_MAX) : -FLT_MAX; }
    float first_mass() const { return sinks ? 1 : 0; }

    // A head's rows lie between other heads' rows, a pattern that hardware prefetchers follow badly.
    template <class Reader> INLINE void prefetch_key(int64_t cell) const { prefetch(key(cell), Reader::bytes(key_width)); }
    template <class Reader> INLINE void prefetch_value(int64_t cell) const {
        prefetch(value(cell), Reader::bytes(value_width));
    }

    static INLINE void prefetch(const uint8_t *row, size_t bytes) {
        for (size_t at = 0; at < bytes; at += cache_line) __builtin_prefetch(row + at, 0, 2);
        __builtin_prefetch(row + bytes - 1, 0, 2);
    }
};

// A query that saw no cell has no mass, and gives zeros.
INLINE float inverse_mass(float mass) { return mass == 0 ? 0 : 1 / mass; }

} // namespace sluice
