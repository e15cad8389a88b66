// The forms that activations take. They live only in memory, and differ between instruction sets.
#pragma once

#include "simd.h"

namespace sluice {

enum Format {
    no_format,
    format_float, // the values themselves
    format_super, // SuperInput, for K-quants
    format_small, // BlockInput, for weights of up to 5 bits, raised by small_offset
    format_byte,  // BlockInput, for 8-bit weights, raised by byte_offset
};

// What the kernels add to signed weights to make them unsigned. Each input carries the bias that undoes it.
constexpr int q6_offset = 32;
constexpr int small_offset = 16;
constexpr int byte_offset = unsigned_weights && !narrow_partials ? 128 : 0;

// 256 values under one scale, as in ggml's Q8_K.
struct alignas(32) SuperInput {
    int8_t values[256];
    int32_t bias[16]; // for each 16 values
    int16_t sums[8];  // of each 32 values
    float scale;
};

// 32 values under one scale, as in ggml's Q8_0, but the scale keeps its full precision.
struct BlockInput {
    int8_t values[32];
    int32_t bias[1];
    float scale;
};

} // namespace sluice
