// NEON with the dot-product extension. See simd.h.
#pragma once

#include <arm_neon.h>

namespace sluice {

constexpr const char *isa_name = "neon-dotprod";
constexpr bool unsigned_weights = false; // dot4 takes signed weights
constexpr bool narrow_partials = false;  // a partial sum is one 32-bit number

constexpr int operand_values = 1; // dot2 is no faster than fma, so attention keeps its operands in floats

// Register tiles.
constexpr int register_tokens = 4, panel_tokens = 5, dot_inputs = 4, query_vectors = 4, query_outputs = 4;

INLINE vf fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf max(vf a, vf b) { return vmaxq_f32(a, b); }
INLINE vi max(vi a, vi b) { return vmaxq_s32(a, b); }
INLINE vi round_to_int(vf v) { return vcvtnq_s32_f32(v); }
INLINE float sum_lanes(vf v) { return vaddvq_f32(v); }
INLINE int32_t sum_lanes(vi v) { return vaddvq_s32(v); }
INLINE float max_lane(vf v) { return vmaxvq_f32(v); }
INLINE int32_t max_lane(vi v) { return vmaxvq_s32(v); }
INLINE vf4 sum_lanes(vf a, vf b, vf c, vf d) { return vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)); }

INLINE float square_root(float x) { return vget_lane_f32(vsqrt_f32(vdup_n_f32(x)), 0); }
INLINE float half_to_float(uint16_t h) { return load<__fp16>(&h); }
INLINE vf load_halves(const void *p) { return vcvt_f32_f16(vreinterpret_f16_u16(load<uint16x4_t>(p))); }
INLINE vi load_words(const void *p) { return (vi)vmovl_u16(load<uint16x4_t>(p)); }
INLINE vi load_bytes(const void *p) { return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(p))))); }
INLINE vf low_halves(vi v) { return vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32(v))); }
INLINE vi high_nibbles(vi v) { return (vi)vshrq_n_u8((uint8x16_t)v, 4); }
INLINE vi lookup(const int8_t *table, vi nibbles) { return (vi)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)nibbles); }

INLINE void store_bytes(void *p, vi v) {
    int16x4_t words = vmovn_s32(v);
    store(p, vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(words, words))), 0));
}

INLINE uint32_t visible_bits(const uint16_t *mask) {
    const uint8x16_t place = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    auto hidden = [&](int at) { return (uint8x16_t)vceqq_u16(vld1q_u16(mask + at), vdupq_n_u16(half_minus_infinity)); };
    uint8x16_t bits = vpaddq_u8(vuzp1q_u8(hidden(0), hidden(8)) & place, vuzp1q_u8(hidden(16), hidden(24)) & place);
    bits = vpaddq_u8(bits, bits);
    return ~vgetq_lane_u32((uint32x4_t)vpaddq_u8(bits, bits), 0);
}

INLINE void columns16(const Rows &r, size_t at, vi *out) {
    vi in[4];
    UNROLL for (int i = 0; i < 4; i++) in[i] = load<vi>(r.row[i] + at);
    int64x2_t a = (int64x2_t)vzip1q_s32(in[0], in[1]), b = (int64x2_t)vzip2q_s32(in[0], in[1]);
    int64x2_t c = (int64x2_t)vzip1q_s32(in[2], in[3]), d = (int64x2_t)vzip2q_s32(in[2], in[3]);
    out[0] = (vi)vzip1q_s64(a, c);
    out[1] = (vi)vzip2q_s64(a, c);
    out[2] = (vi)vzip1q_s64(b, d);
    out[3] = (vi)vzip2q_s64(b, d);
}

INLINE void columns32(const Rows &r, size_t at, vi *out) {
    columns16(r, at, out);
    columns16(r, at + 16, out + 4);
}

// Sixteen inputs, of which dot4 uses the four at 4*i.
using Inputs16 = int8x16_t;
INLINE Inputs16 load_inputs(const int8_t *p) { return vld1q_s8(p); }

template <bool FullRange> INLINE vi dot4(vi partial, vi weights, Inputs16 x, int i) {
    switch (i) {
    case 0: return vdotq_laneq_s32(partial, (int8x16_t)weights, x, 0);
    case 1: return vdotq_laneq_s32(partial, (int8x16_t)weights, x, 1);
    case 2: return vdotq_laneq_s32(partial, (int8x16_t)weights, x, 2);
    default: return vdotq_laneq_s32(partial, (int8x16_t)weights, x, 3);
    }
}

template <bool FullRange> INLINE vi widen(vi partial) { return partial; }
INLINE vi scale_operand(vi scale) { return scale; }
INLINE vi add_scaled(vi total, vi partial, vi scale) { return total + partial * scale; }
INLINE int32_t bias_word(vi inputs, int offset) { return -offset * sum_lanes(inputs); }

// Adds to each lane the dot product of two pairs of 16-bit numbers.
INLINE vi dot2(vi total, vi a, vi b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return total + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

// Puts v in a register here. Left alone, GCC reloads operands for each use, and puts off sums until they spill.
template <class V> INLINE void settle(V &v) { asm volatile("" : "+w"(v)); }

} // namespace sluice
