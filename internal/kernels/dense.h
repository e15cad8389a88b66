// Dot products in floating point, for unquantized weights and for keys.
#pragma once

#include "simd.h"

namespace sluice {

// A reader gives the `lanes` values of a row that start at index i, and the size of n values.
struct ReadF32 {
    static INLINE vf read(const uint8_t *row, size_t i) { return load<vf>(row + 4 * i); }
    static constexpr size_t bytes(size_t n) { return 4 * n; }
};

struct ReadF16 {
    static INLINE vf read(const uint8_t *row, size_t i) { return load_halves(row + 2 * i); }
    static constexpr size_t bytes(size_t n) { return 2 * n; }
};

struct ReadBF16 {
    static INLINE vf read(const uint8_t *row, size_t i) { return (vf)shift_left(load_words(row + 2 * i), 16); }
    static constexpr size_t bytes(size_t n) { return 2 * n; }
};

struct ReadQ8 {
    static INLINE vf read(const uint8_t *row, size_t i) {
        const uint8_t *block = row + bytes(i);
        return to_float(load_bytes(block + 2 + i % 32)) * half_to_float(load<uint16_t>(block));
    }
    static constexpr size_t bytes(size_t n) { return n / 32 * 34; }
};

// Sets out[n] to the products of four rows with inputs[n]. k is a multiple of 32.
template <class Reader, int Inputs>
INLINE void dot_four_rows(const uint8_t *const *rows, const float *const *inputs, size_t k, vf4 *out) {
    vf sums[Inputs][4] = {};
    for (size_t block = 0; block < k / 32; block++) {
        UNROLL for (int i = 0; i < 32; i += lanes) {
            vf w[4];
            UNROLL for (int r = 0; r < 4; r++) w[r] = Reader::read(rows[r] + block * Reader::bytes(32), i);
            UNROLL for (int n = 0; n < Inputs; n++) {
                vf x = load<vf>(inputs[n] + 32 * block + i);
                settle(x);
                UNROLL for (int r = 0; r < 4; r++) sums[n][r] = fma(w[r], x, sums[n][r]);
            }
        }
    }
    UNROLL for (int n = 0; n < Inputs; n++) out[n] = sum_lanes(sums[n][0], sums[n][1], sums[n][2], sums[n][3]);
}

} // namespace sluice
