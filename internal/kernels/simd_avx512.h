// AVX-512 with VNNI. See simd.h.
#pragma once

// GCC 12 warns of the deliberately undefined vectors in its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace sluice {

constexpr const char *isa_name = "avx512-vnni";
constexpr bool unsigned_weights = true; // dot4 takes unsigned weights, so signed ones get an offset
constexpr bool narrow_partials = false; // a partial sum is one 32-bit number

constexpr int operand_values = 2; // dot2 does twice the work of fma, so attention packs 16-bit operands

// Register tiles.
constexpr int register_tokens = 10, panel_tokens = 6, dot_inputs = 4, query_vectors = 2, query_outputs = 8;

INLINE vf fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf max(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vi max(vi a, vi b) { return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE vi round_to_int(vf v) { return (vi)_mm512_cvtps_epi32(v); }
INLINE float sum_lanes(vf v) { return _mm512_reduce_add_ps(v); }
INLINE int32_t sum_lanes(vi v) { return _mm512_reduce_add_epi32((__m512i)v); }
INLINE float max_lane(vf v) { return _mm512_reduce_max_ps(v); }
INLINE int32_t max_lane(vi v) { return _mm512_reduce_max_epi32((__m512i)v); }

INLINE vf4 sum_lanes(vf a, vf b, vf c, vf d) {
    vf ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    vf cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    vf all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xee);
    __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
    return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
}

INLINE float square_root(float x) { return _mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(x))); }
INLINE float half_to_float(uint16_t h) { return _cvtsh_ss(h); }
INLINE vf load_halves(const void *p) { return _mm512_cvtph_ps(load<__m256i>(p)); }
INLINE vi load_words(const void *p) { return (vi)_mm512_cvtepu16_epi32(load<__m256i>(p)); }
INLINE vi load_bytes(const void *p) { return (vi)_mm512_cvtepi8_epi32(load<__m128i>(p)); }
INLINE void store_bytes(void *p, vi v) { store(p, _mm512_cvtepi32_epi8((__m512i)v)); }
INLINE vf low_halves(vi v) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)v)); }
INLINE vi high_nibbles(vi v) { return low_nibbles(shift_right(v, 4)); }

INLINE vi lookup(const int8_t *table, vi nibbles) {
    return (vi)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), (__m512i)nibbles);
}

INLINE uint32_t visible_bits(const uint16_t *mask) {
    return _mm512_cmpneq_epi16_mask(load<__m512i>(mask), _mm512_set1_epi16((short)half_minus_infinity));
}

INLINE void transpose_quarters(const __m512i *in, vi *out) {
    __m512i a = _mm512_unpacklo_epi32(in[0], in[1]), b = _mm512_unpackhi_epi32(in[0], in[1]);
    __m512i c = _mm512_unpacklo_epi32(in[2], in[3]), d = _mm512_unpackhi_epi32(in[2], in[3]);
    out[0] = (vi)_mm512_unpacklo_epi64(a, c);
    out[1] = (vi)_mm512_unpackhi_epi64(a, c);
    out[2] = (vi)_mm512_unpacklo_epi64(b, d);
    out[3] = (vi)_mm512_unpackhi_epi64(b, d);
}

INLINE __m256i load_pair(const uint8_t *low, const uint8_t *high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(load<__m128i>(low)), load<__m128i>(high), 1);
}

INLINE __m512i join(__m256i low, __m256i high) { return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1); }

INLINE void columns16(const Rows &r, size_t at, vi *out) {
    __m512i in[4];
    UNROLL for (int i = 0; i < 4; i++) {
        in[i] = join(load_pair(r.row[i] + at, r.row[i + 4] + at), load_pair(r.row[i + 8] + at, r.row[i + 12] + at));
    }
    transpose_quarters(in, out);
}

INLINE void columns32(const Rows &r, size_t at, vi *out) {
    __m512i first[4], second[4];
    UNROLL for (int i = 0; i < 4; i++) {
        __m512i a = join(load<__m256i>(r.row[i] + at), load<__m256i>(r.row[i + 4] + at));
        __m512i b = join(load<__m256i>(r.row[i + 8] + at), load<__m256i>(r.row[i + 12] + at));
        first[i] = _mm512_shuffle_i32x4(a, b, 0x88);
        second[i] = _mm512_shuffle_i32x4(a, b, 0xdd);
    }
    transpose_quarters(first, out);
    transpose_quarters(second, out + 4);
}

// Sixteen inputs, of which dot4 uses the four at 4*i.
using Inputs16 = const int8_t *;
INLINE Inputs16 load_inputs(const int8_t *p) { return p; }

// In assembly, because GCC copies the accumulator around the intrinsic and then runs out of registers.
template <bool FullRange> INLINE vi dot4(vi partial, vi weights, Inputs16 x, int i) {
    asm("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(weights), "v"(splat(load<int32_t>(x + 4 * i))));
    return partial;
}

template <bool FullRange> INLINE vi widen(vi partial) { return partial; }
INLINE vi scale_operand(vi scale) { return scale; }
INLINE vi add_scaled(vi total, vi partial, vi scale) { return total + partial * scale; }
INLINE int32_t bias_word(vi inputs, int offset) { return -offset * sum_lanes(inputs); }

// Adds to each lane the dot product of two pairs of 16-bit numbers.
INLINE vi dot2(vi total, vi a, vi b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
    return total;
}

// Puts v in a register here. Left alone, GCC reloads operands for each use, and puts off sums until they spill.
template <class V> INLINE void settle(V &v) { asm volatile("" : "+v"(v)); }

} // namespace sluice
