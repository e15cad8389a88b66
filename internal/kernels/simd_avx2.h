// AVX2 with FMA and F16C, and AVX-VNNI where the compiler is told of it. See simd.h.
#pragma once

#include <immintrin.h>

namespace sluice {

constexpr bool unsigned_weights = true; // dot4 takes unsigned weights, so signed ones get an offset

constexpr int operand_values = 2; // dot2 does twice the work of fma, so attention packs 16-bit operands

// Register tiles.
constexpr int register_tokens = 4, panel_tokens = 5, dot_inputs = 2, query_vectors = 2, query_outputs = 4;

INLINE vf fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf max(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vi max(vi a, vi b) { return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE vi round_to_int(vf v) { return (vi)_mm256_cvtps_epi32(v); }

template <class V, class Op> INLINE auto fold_lanes(V v, Op op) {
    v = op(v, (V)_mm256_permute2f128_ps((vf)v, (vf)v, 1));
    v = op(v, (V)_mm256_permute_ps((vf)v, 0x4e));
    return +op(v, (V)_mm256_permute_ps((vf)v, 0xb1))[0];
}

template <class V> INLINE auto sum_lanes(V v) {
    return fold_lanes(v, [](V a, V b) { return a + b; });
}

template <class V> INLINE auto max_lane(V v) {
    return fold_lanes(v, [](V a, V b) { return max(a, b); });
}

INLINE vf4 sum_lanes(vf a, vf b, vf c, vf d) {
    vf ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
    vf cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
    vf all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
    return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
}

INLINE __m128i pack_words(vi v) {
    return _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
}

INLINE float square_root(float x) { return _mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(x))); }
INLINE float half_to_float(uint16_t h) { return _cvtsh_ss(h); }
INLINE vf load_halves(const void *p) { return _mm256_cvtph_ps(load<__m128i>(p)); }
INLINE vi load_words(const void *p) { return (vi)_mm256_cvtepu16_epi32(load<__m128i>(p)); }
INLINE vi load_bytes(const void *p) { return (vi)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(p))); }
INLINE void store_bytes(void *p, vi v) { store(p, _mm_cvtsi128_si64(_mm_packs_epi16(pack_words(v), pack_words(v)))); }
INLINE vf low_halves(vi v) { return _mm256_cvtph_ps(pack_words(shift_left(v, 16) >> 16)); }
INLINE vi high_nibbles(vi v) { return low_nibbles(shift_right(v, 4)); }

INLINE vi lookup(const int8_t *table, vi nibbles) {
    return (vi)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), (__m256i)nibbles);
}

INLINE uint32_t visible_bits(const uint16_t *mask) {
    const __m256i hidden = _mm256_set1_epi16((short)half_minus_infinity);
    __m256i bytes = _mm256_packs_epi16(_mm256_cmpeq_epi16(load<__m256i>(mask), hidden),
                                       _mm256_cmpeq_epi16(load<__m256i>(mask + 16), hidden));
    return ~(uint32_t)_mm256_movemask_epi8(_mm256_permute4x64_epi64(bytes, 0xd8));
}

INLINE void columns16(const Rows &r, size_t at, vi *out) {
    __m256i in[4];
    UNROLL for (int i = 0; i < 4; i++) {
        __m256i low = _mm256_castsi128_si256(load<__m128i>(r.row[i] + at));
        in[i] = _mm256_inserti128_si256(low, load<__m128i>(r.row[i + 4] + at), 1);
    }
    __m256i a = _mm256_unpacklo_epi32(in[0], in[1]), b = _mm256_unpackhi_epi32(in[0], in[1]);
    __m256i c = _mm256_unpacklo_epi32(in[2], in[3]), d = _mm256_unpackhi_epi32(in[2], in[3]);
    out[0] = (vi)_mm256_unpacklo_epi64(a, c);
    out[1] = (vi)_mm256_unpackhi_epi64(a, c);
    out[2] = (vi)_mm256_unpacklo_epi64(b, d);
    out[3] = (vi)_mm256_unpackhi_epi64(b, d);
}

INLINE void columns32(const Rows &r, size_t at, vi *out) {
    columns16(r, at, out);
    columns16(r, at + 16, out + 4);
}

// Sixteen inputs, of which dot4 uses the four at 4*i.
using Inputs16 = const int8_t *;
INLINE Inputs16 load_inputs(const int8_t *p) { return p; }

// Puts v in a register here. Left alone, GCC reloads operands for each use, and puts off sums until they spill.
template <class V> INLINE void settle(V &v) { asm volatile("" : "+x"(v)); }

// Adds to each lane the dot product of two pairs of 16-bit numbers.
INLINE vi dot2(vi total, vi a, vi b) { return total + (vi)_mm256_madd_epi16((__m256i)a, (__m256i)b); }

// The same instruction has an AVX-512 encoding, which lets machines without AVX-VNNI test this path.
#if defined(__AVXVNNI__) || (defined(__AVX512VNNI__) && defined(__AVX512VL__))

constexpr const char *isa_name = "avx2-vnni";
constexpr bool narrow_partials = false; // a partial sum is one 32-bit number

template <bool FullRange> INLINE vi dot4(vi partial, vi weights, Inputs16 x, int i) {
    return (vi)_mm256_dpbusd_epi32((__m256i)partial, (__m256i)weights, (__m256i)splat(load<int32_t>(x + 4 * i)));
}

template <bool FullRange> INLINE vi widen(vi partial) { return partial; }
INLINE vi scale_operand(vi scale) { return scale; }
INLINE vi add_scaled(vi total, vi partial, vi scale) { return total + partial * scale; }
INLINE int32_t bias_word(vi inputs, int offset) { return -offset * sum_lanes(inputs); }

#else

constexpr const char *isa_name = "avx2";

// A partial sum is two 16-bit numbers. They may wrap on the way, but each group's final sums must fit.
// Full-range weights would saturate them, so those stay signed and are summed in 32 bits.
constexpr bool narrow_partials = true;

template <bool FullRange> INLINE vi dot4(vi partial, vi weights, Inputs16 x, int i) {
    __m256i w = (__m256i)weights, inputs = (__m256i)splat(load<int32_t>(x + 4 * i));
    if constexpr (FullRange) {
        __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(inputs, w));
        partial = dot2(partial, (vi)pairs, splat(0x10001));
    } else {
        partial = (vi)_mm256_add_epi16((__m256i)partial, _mm256_maddubs_epi16(w, inputs));
    }
    settle(partial);
    return partial;
}

template <bool FullRange> INLINE vi widen(vi partial) {
    return FullRange ? partial : dot2(vi{}, partial, splat(0x10001));
}

INLINE vi scale_operand(vi scale) { return (scale & 0xffff) | shift_left(scale, 16); }
INLINE vi add_scaled(vi total, vi partial, vi scale) { return dot2(total, partial, scale); }

INLINE int32_t bias_word(vi inputs, int offset) {
    const vi first_pair = {-1, -1, 0, 0, -1, -1, 0, 0};
    uint32_t low = -offset * sum_lanes(inputs & first_pair), high = -offset * sum_lanes(inputs & ~first_pair);
    return (int32_t)((low & 0xffff) | high << 16);
}

#endif

} // namespace sluice
