// The vector layer that the kernels are written against. Arithmetic uses the compiler's vector types;
// each instruction set adds the few operations that those cannot express:
//
//   columns16, columns32  transpose 16 or 32 bytes of each row, so that a lane holds four bytes of one row
//   dot4                  multiplies each lane's four weights by the same four inputs, into a partial sum
//   widen, add_scaled     turn a partial sum, whose form is the instruction set's own, into 32 bits
//   bias_word             the starting partial sum that cancels an offset added to every weight
//   visible_bits          one bit for each of 32 mask entries that is not -inf
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512VNNI__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__) && \
    defined(__FMA__) && defined(__F16C__)
#define SLUICE_LANES 16
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define SLUICE_LANES 8
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
#define SLUICE_LANES 4
#endif

#ifdef SLUICE_LANES

// Arrays of vectors stay in registers only if their loops are unrolled and their functions inlined.
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define NO_UNROLL _Pragma("GCC unroll 1")

namespace sluice {

constexpr int lanes = SLUICE_LANES;
constexpr int cache_line = 64;
#ifdef __SSE4A__ // only AMD's processors have it
constexpr bool tuned_for_amd = true;
#else
constexpr bool tuned_for_amd = false;
#endif
constexpr uint16_t half_minus_infinity = 0xfc00;

// ggml's type numbers.
enum Type { F32 = 0, F16 = 1, Q4_0 = 2, Q5_0 = 6, Q8_0 = 8, Q4_K = 12, Q5_K = 13, Q6_K = 14, BF16 = 30, MXFP4 = 39 };

typedef float vf __attribute__((vector_size(4 * lanes)));
typedef int32_t vi __attribute__((vector_size(4 * lanes)));
typedef uint32_t vu __attribute__((vector_size(4 * lanes)));
typedef float vf4 __attribute__((vector_size(16)));

template <class T> INLINE T load(const void *p) {
    T v;
    memcpy(&v, p, sizeof v);
    return v;
}

template <class T> INLINE void store(void *p, T v) { memcpy(p, &v, sizeof v); }
template <class T> constexpr T min(T a, T b) { return a < b ? a : b; }
template <class T> constexpr T max(T a, T b) { return a > b ? a : b; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

INLINE vi splat(int32_t x) { return x - vi{}; }
INLINE vf splat(float x) { return x - vf{}; }
INLINE vf to_float(vi v) { return __builtin_convertvector(v, vf); }
INLINE vi shift_right(vi v, int bits) { return (vi)((vu)v >> bits); }
INLINE vi shift_left(vi v, int bits) { return (vi)((vu)v << bits); }
INLINE vi low_nibbles(vi v) { return v & 0x0f0f0f0f; }

// One weight row for each lane.
struct Rows {
    const uint8_t *row[lanes];
};

} // namespace sluice

#if SLUICE_LANES == 16
#include "simd_avx512.h"
#elif SLUICE_LANES == 8
#include "simd_avx2.h"
#else
#include "simd_neon.h"
#endif

namespace sluice {

// Calls f with an object whose ::value is n, for 1 <= n <= Max, so that n can size an array of registers.
template <int N> struct Count {
    static constexpr int value = N;
};

template <int Max, class F> INLINE void with_count(int64_t n, F f) {
    if constexpr (Max > 1) {
        if (n < Max) return with_count<Max - 1>(n, f);
    }
    f(Count<Max>{});
}

// e^x for x <= 0, to 3e-7. It is NaN for NaN, and 0 below -60, which keeps slow subnormals out of products.
INLINE vf exp_negative(vf x) {
    const vf rounder = splat(0x1.8p23f);
    vf shifted = fma(x, splat(1.44269504f), rounder);
    vf n = shifted - rounder;
    vf r = fma(n, splat(-0.693147182f), x);
    vf p = fma(splat(8.2901e-3f), r, splat(4.18978e-2f));
    p = fma(p, r, splat(0.16667636f));
    p = fma(p, r, splat(0.49999150f));
    p = fma(p, r, splat(0.99999970f));
    p = fma(p, r, splat(1.0f));
    vf power = (vf)shift_left((vi)shifted + 127, 23);
    return (vf)((vi)(p * power) & ~(x < splat(-60.0f)));
}

} // namespace sluice

#endif
