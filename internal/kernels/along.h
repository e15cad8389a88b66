// One token's K-quant product with AVX-512, in address order. Here a lane is one of 16 consecutive blocks, and their
// sums are transposed rather than their weights, which takes fewer instructions than Tile. A block is still summed
// exactly, and floats are rounded in Tile's order, so the bits are the same.
#pragma once

#include "quants.h"

namespace sluice {

// Lane i of the result is the sum of the lanes of vector(i).
template <class F> INLINE vi sum_each(F vector) {
    auto pair = [&](int i) __attribute__((always_inline)) {
        const __m512i a = (__m512i)vector(i), b = (__m512i)vector(i + 1);
        return _mm512_add_epi32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    };
    auto fold = [](__m512i a, __m512i b) { return _mm512_add_epi32(_mm512_shuffle_i32x4(a, b, 0x88), _mm512_shuffle_i32x4(a, b, 0xdd)); };
    __m512i fours[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const __m512i a = pair(4 * i), b = pair(4 * i + 2);
        fours[i] = _mm512_add_epi32(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b));
    }
    return (vi)fold(fold(fours[0], fours[1]), fold(fours[2], fours[3]));
}

INLINE vi dot_bytes(vi sums, vi weights, vi inputs) { return (vi)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)inputs); }

// Each 128 bits hold a's four numbers and then b's, in 16 bits.
INLINE vi pack(vi a, vi b) { return (vi)_mm512_packs_epi32((__m512i)a, (__m512i)b); }

// Four copies of a 16-bit number.
constexpr int64_t four(int64_t word) { return word * 0x0001000100010001; }

// Prefetches block i's share of the next 16 blocks into the L1 cache, and of later ones into the L2 cache.
// In assembly, because GCC would gather all the prefetches into one burst, which halves the speed.
template <class B> INLINE void prefetch_beyond(const uint8_t *blocks, int i) {
    constexpr int near = lanes * B::bytes, far = 12288;
    const int first = ceil_div(i * B::bytes, cache_line), end = ceil_div((i + 1) * B::bytes, cache_line);
    UNROLL for (int line = first; line < end; line++) {
        if (line % 2 == 0) asm volatile("prefetcht0 %0" : : "m"(blocks[near + line * cache_line]));
        asm volatile("prefetcht1 %0" : : "m"(blocks[far + line * cache_line]));
    }
}

constexpr int64_t along_blocks = 256; // the most in a row

// The input, laid out for weights of type B. Its first blocks come again after the last, since 16 consecutive blocks
// of weights run on into the next rows.
template <class B> struct Along;

template <> struct Along<MinBlock<4>> {
    using B = MinBlock<4>;
    vi values[along_blocks + lanes][4]; // [n] has the nth 16 of each 64 values
    int32_t sums[4][along_blocks + lanes];

    INLINE void place(int64_t at, const SuperInput &input) {
        const uint8_t *x = (const uint8_t *)input.values;
        UNROLL for (int n = 0; n < 4; n++, x += 16) {
            values[at][n] = (vi)join(load_pair(x, x + 64), load_pair(x + 128, x + 192));
            sums[n][at] = load<int32_t>(input.sums + 2 * n);
        }
    }

    // Multiplies 16 blocks by the input's blocks from `at` on, leaving out the input's scales.
    INLINE vf multiply(const uint8_t *blocks, int64_t at) const {
        Rows rows;
        UNROLL for (int i = 0; i < lanes; i++) rows.row[i] = blocks + i * B::bytes;
        vi head[4];
        columns16(rows, 0, head);
        const __m512i first = (__m512i)B::scales(head, 0), second = (__m512i)B::scales(head, 1);
        alignas(cache_line) int64_t scales[2][8];
        store(scales[0], _mm512_unpacklo_epi32(first, second));
        store(scales[1], _mm512_unpackhi_epi32(first, second));
        asm("" : "+m"(scales)); // a broadcast from memory costs no arithmetic

        // Widens each scale to 16 bits, in the order that pack gives.
        const __m512i spread = _mm512_set_epi64(four(7), four(6), four(5), four(4), four(3), four(2), four(1), four(0)) |
                               _mm512_set1_epi16(-0x8000);
        const vi totals = sum_each([&](int i) __attribute__((always_inline)) {
            prefetch_beyond<B>(blocks, i);
            __m512i front = load<__m512i>(rows.row[i] + B::nibbles_at), back = load<__m512i>(rows.row[i] + B::nibbles_at + 64);
            settle(front); // or these loads, which cross cache lines, are made twice
            settle(back);
            const vi a = (vi)_mm512_shuffle_i32x4(front, back, 0x88), b = (vi)_mm512_shuffle_i32x4(front, back, 0xdd);
            const vi *x = values[at + i];
            const vi low = dot_bytes(dot_bytes(vi{}, low_nibbles(a), x[0]), low_nibbles(b), x[1]);
            const vi high = dot_bytes(dot_bytes(vi{}, a & ~0x0f0f0f0f, x[2]), b & ~0x0f0f0f0f, x[3]) >> 4;
            const __m512i scale = _mm512_shuffle_epi8(_mm512_set1_epi64(scales[i / 2 % 2][i / 4 * 2 + i % 2]), spread);
            return (vi)_mm512_madd_epi16((__m512i)pack(low, high), scale);
        });

        const MinFactors factors = B::factors(head);
        vi mins = {};
        UNROLL for (int n = 0; n < 4; n++) mins = dot2(mins, factors.mins[n], load<vi>(sums[n] + at));
        return fma(to_float(mins), factors.min_scale, to_float(totals) * factors.scale);
    }
};

template <> struct Along<Q6Block> {
    using B = Q6Block;
    vi values[along_blocks + lanes][4], biases[along_blocks + lanes][4];

    INLINE void place(int64_t at, const SuperInput &input) {
        UNROLL for (int n = 0; n < 4; n++) {
            values[at][n] = load<vi>(input.values + 64 * n);
            biases[at][n] = -dot_bytes(vi{}, splat(0x01010101 * q6_offset), values[at][n]);
        }
    }

    INLINE vf multiply(const uint8_t *blocks, int64_t at) const {
        uint16_t factors[lanes];
        UNROLL for (int i = 0; i < lanes; i++) factors[i] = load<uint16_t>(blocks + i * B::bytes + 208);
        asm("" : "+m"(factors)); // cheaper than inserting each into a vector

        const __m512i spread = _mm512_set_epi64(four(7), four(3), four(6), four(2), four(5), four(1), four(4), four(0));
        const vi second_side = (vi)_mm512_maskz_set1_epi32(0xff00, 2);
        auto weights = [](vi nibbles, vi high) {
            constexpr int select = 0xe4; // the first operand's bits where the third has ones, else the second's
            return (vi)_mm512_ternarylogic_epi32((__m512i)nibbles, (__m512i)high, _mm512_set1_epi8(0x0f), select) & 0x3f3f3f3f;
        };
        const vi totals = sum_each([&](int i) __attribute__((always_inline)) {
            prefetch_beyond<B>(blocks, i);
            const uint8_t *block = blocks + i * B::bytes;
            const __m512i scales = _mm512_castsi256_si512(_mm256_cvtepi8_epi16(load<__m128i>(block + 192)));
            vi total = {};
            UNROLL for (int half = 0; half < 2; half++) {
                const vi *x = values[at + i] + 2 * half, *bias = biases[at + i] + 2 * half;
                vi nibbles = load<vi>(block + 64 * half);
                settle(nibbles);
                const vi bits = (vi)_mm512_broadcast_i64x4(load<__m256i>(block + 128 + 32 * half));
                const vi low = dot_bytes(bias[0], weights(nibbles, (vi)((vu)bits << (vu)(4 - second_side))), x[0]);
                const vi high = dot_bytes(bias[1], weights(shift_right(nibbles, 4), bits >> second_side), x[1]);
                total = dot2(total, pack(low, high), (vi)_mm512_permutexvar_epi16(spread + four(8 * half), scales));
            }
            return total;
        });
        return to_float(totals) * load_halves(factors);
    }
};

// Multiplies whole groups of 16 rows, each of `blocks` blocks.
template <class B> struct RowsAlong {
    Along<B> input;
    alignas(cache_line) float products[lanes * along_blocks];

    __attribute__((noinline)) void run(const uint8_t *weights, int64_t blocks, int64_t groups, const SuperInput *x, float *outputs) {
        for (int64_t at = 0, b = 0; at < blocks + lanes - 1; at++, b = b + 1 == blocks ? 0 : b + 1) input.place(at, x[b]);
        const int64_t advance = lanes % blocks;
        for (; groups > 0; groups--, outputs += lanes) {
            for (int64_t n = 0, at = 0; n < blocks; n++, weights += lanes * B::bytes) {
                store(products + n * lanes, input.multiply(weights, at));
                at += at + advance < blocks ? advance : advance - blocks;
            }
            for (int r = 0; r < lanes; r += 4) {
                float sums[4] = {};
                for (int64_t b = 0; b < blocks; b++) {
                    UNROLL for (int i = 0; i < 4; i++) sums[i] = __builtin_fmaf(products[(r + i) * blocks + b], x[b].scale, sums[i]);
                }
                memcpy(outputs + r, sums, sizeof sums);
            }
        }
    }
};

template <class B> constexpr bool goes_along = false;
template <> constexpr bool goes_along<MinBlock<4>> = true;
template <> constexpr bool goes_along<Q6Block> = true;

} // namespace sluice
