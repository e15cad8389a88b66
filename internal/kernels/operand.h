// Operands of batched attention. On x86 a lane holds two 16-bit integers, which doubles the rate of products.
// A row is scaled to a length of operand_range first, so that no dot product can overflow 32 bits and each is
// exact. Elsewhere a lane holds one float.
#pragma once

#include "dense.h"

namespace sluice {

constexpr float operand_range = 32760;

// Where a lane holds one value, first and last are the same.
INLINE vi pack_operand(vf first, vf last) {
    if constexpr (operand_values == 1) return (vi)first;
    return (round_to_int(first) & 0xffff) | shift_left(round_to_int(last), 16);
}

INLINE vi add_product(vi sum, vi a, vi b) {
    if constexpr (operand_values == 1) return (vi)fma((vf)a, (vf)b, (vf)sum);
    return dot2(sum, a, b);
}

INLINE vf sum_value(vi sum) { return operand_values == 1 ? (vf)sum : to_float(sum); }

// Converts a row to floats of length operand_range, and returns the scale that restores it.
// The scale is not finite if the row is not.
template <class Reader> INLINE float normalize(const uint8_t *row, size_t width, vf *out) {
    vf squares[2] = {};
    for (size_t block = 0; block < width / 32; block++) {
        UNROLL for (int v = 0; v < 32 / lanes; v++) {
            vf x = out[block * (32 / lanes) + v] = Reader::read(row + block * Reader::bytes(32), v * lanes);
            squares[v % 2] = fma(x, x, squares[v % 2]);
        }
    }
    const float length = square_root(sum_lanes(squares[0] + squares[1]));
    const float factor = length > 1e-15f ? operand_range / length : 0;
    for (size_t v = 0; v < width / lanes; v++) out[v] *= factor;
    return length * (1 / operand_range);
}

// Calls emit(n, v, sum over i < depth of a[i][v] * b[n*OutputStride + i*DepthStride]) for a tile of n and v.
template <size_t OutputStride, size_t DepthStride, class Emit>
INLINE void multiply_operands(const vi (*a)[query_vectors], const int32_t *b, size_t depth, Emit emit) {
    vi sums[query_outputs][query_vectors];
    UNROLL for (int n = 0; n < query_outputs; n++) {
        UNROLL for (int v = 0; v < query_vectors; v++) sums[n][v] = vi{};
    }
    const auto *end = a + depth;
    do {
        UNROLL for (int n = 0; n < query_outputs; n++) {
            vi operand = splat(b[n * OutputStride]);
            UNROLL for (int v = 0; v < query_vectors; v++) sums[n][v] = add_product(sums[n][v], (*a)[v], operand);
        }
        b += DepthStride;
    } while (++a < end);
    UNROLL for (int n = 0; n < query_outputs; n++) {
        UNROLL for (int v = 0; v < query_vectors; v++) emit(n, v, sum_value(sums[n][v]));
    }
}

} // namespace sluice
