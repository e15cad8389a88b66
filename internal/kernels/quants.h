// Decoders for ggml's quantized blocks. Each reads the same block of `lanes` rows, transposed so that a lane
// is a row, and hands a sink the block's groups of weights and then its factors. Scales are thus decoded for
// all the rows at once, and no sum ever crosses lanes.
#pragma once

#include "input.h"

namespace sluice {

// 4*Steps consecutive weights of each row, a byte each, that share an integer scale.
template <int Steps> struct ScaledGroup {
    static constexpr int steps = Steps;
    vi weights[Steps];
    vi scale;
};

// A whole block of 32 weights.
struct PlainGroup {
    static constexpr int steps = 8;
    vi weights[8];
};

struct ScaleFactors {
    vf scale;
};

struct MinFactors {
    vf scale, min_scale; // the second is negated
    vi mins[4];          // pairs of 16-bit numbers, one number for each 32 weights
};

INLINE vi unsigned_byte(vi v, int i) { return shift_right(v, 8 * i) & 0xff; }
INLINE vi signed_byte(vi v, int i) { return shift_left(v, 24 - 8 * i) >> 24; }

// Moves bit `from` of each byte to bit `to`, and keeps the bits in mask.
INLINE vi move_bits(vi v, int from, int to, int32_t mask) {
    return (from > to ? shift_right(v, from - to) : shift_left(v, to - from)) & mask;
}

struct SuperBlock {
    using Input = SuperInput;
    static constexpr Format format = format_super;
    static constexpr int values = 256;
    static constexpr bool scaled = true, full_range = false;
};

// Q4_K and Q5_K: two F16 factors, eight 6-bit scales and mins, Q5_K's fifth bits, and nibbles.
template <int Bits> struct MinBlock : SuperBlock {
    // 16-bit partial sums hold only 16 five-bit weights.
    static constexpr int parts = Bits == 5 && narrow_partials ? 2 : 1;
    using Group = ScaledGroup<8 / parts>;
    using Factors = MinFactors;
    static constexpr int nibbles_at = Bits == 5 ? 48 : 16, bytes = nibbles_at + 128, groups = 8 * parts;
    static constexpr bool biased = false, has_mins = true;

    template <class Sink> static INLINE void decode(const Rows &rows, size_t at, Sink &sink) {
        vi head[4], fifth[8] = {};
        columns16(rows, at, head);
        if constexpr (Bits == 5) columns32(rows, at + 16, fifth);
        const vi scale_bytes[2] = {scales(head, 0), scales(head, 1)};
        UNROLL for (int pair = 0; pair < 4; pair++) {
            vi packed[8];
            columns32(rows, at + nibbles_at + 32 * pair, packed);
            UNROLL for (int g = 2 * pair * parts; g < 2 * (pair + 1) * parts; g++) {
                const int sub = g / parts, first = g % parts * Group::steps;
                Group group;
                UNROLL for (int i = 0; i < Group::steps; i++) {
                    vi nibbles = sub % 2 ? high_nibbles(packed[first + i]) : low_nibbles(packed[first + i]);
                    group.weights[i] = nibbles | move_bits(fifth[first + i], sub, 4, 0x10101010);
                }
                group.scale = scale_operand(unsigned_byte(scale_bytes[sub / 4], sub % 4));
                sink.group(g, group);
            }
        }
        sink.finish(factors(head));
    }

    // The first or second four scales, a byte each.
    static INLINE vi scales(const vi *head, int half) {
        return half ? low_nibbles(head[3]) | move_bits(head[1], 6, 4, 0x30303030) : head[1] & 0x3f3f3f3f;
    }

    static INLINE Factors factors(const vi *head) {
        const vi mins[2] = {head[2] & 0x3f3f3f3f, high_nibbles(head[3]) | move_bits(head[2], 6, 4, 0x30303030)};
        Factors f;
        f.scale = low_halves(head[0]);
        f.min_scale = -low_halves(shift_right(head[0], 16));
        UNROLL for (int i = 0; i < 4; i++) {
            f.mins[i] = unsigned_byte(mins[i / 2], i % 2 * 2) | move_bits(mins[i / 2], i % 2 * 16 + 8, 16, 0xff0000);
        }
        return f;
    }
};

// Q6_K: nibbles, pairs of high bits, sixteen 8-bit scales and an F16 factor.
struct Q6Block : SuperBlock {
    using Group = ScaledGroup<4>;
    using Factors = ScaleFactors;
    static constexpr int bytes = 210, groups = 16;
    static constexpr bool biased = true, has_mins = false;

    template <class Sink> static INLINE void decode(const Rows &rows, size_t at, Sink &sink) {
        vi scales[4], tail[4];
        columns16(rows, at + 192, scales);
        UNROLL for (int half = 0; half < 2; half++) {
            vi high[8];
            columns32(rows, at + 128 + 32 * half, high);
            UNROLL for (int side = 0; side < 2; side++) {
                vi low[8];
                columns32(rows, at + 64 * half + 32 * side, low);
                UNROLL for (int n = 0; n < 4; n++) {
                    const int quarter = side + n % 2 * 2, first = n / 2 * 4, g = 8 * half + 2 * quarter + n / 2;
                    Group group;
                    UNROLL for (int i = 0; i < 4; i++) {
                        vi nibbles = n % 2 ? high_nibbles(low[first + i]) : low_nibbles(low[first + i]);
                        group.weights[i] = nibbles | move_bits(high[first + i], 2 * quarter, 4, 0x30303030);
                    }
                    group.scale = scale_operand(signed_byte(scales[g / 4], g % 4));
                    sink.group(g, group);
                }
            }
        }
        columns16(rows, at + bytes - 16, tail);
        sink.finish({low_halves(shift_right(tail[3], 16))});
    }
};

// Blocks of 32 weights under one factor. Layout supplies the size, and unpack, which returns the factor.
template <class Layout> struct Block : Layout {
    using Input = BlockInput;
    using Group = PlainGroup;
    using Factors = ScaleFactors;
    static constexpr bool full_range = Layout::format == format_byte, biased = !full_range || byte_offset != 0;
    static constexpr bool scaled = false, has_mins = false;
    static constexpr int values = 32, groups = 1;

    template <class Sink> static INLINE void decode(const Rows &rows, size_t at, Sink &sink) {
        vi head[4];
        Group group;
        columns16(rows, at, head);
        vf scale = Layout::unpack(rows, at, head, group.weights);
        sink.group(0, group);
        sink.finish({scale});
    }
};

INLINE void unpack_nibbles(const Rows &rows, size_t at, vi *weights) {
    vi packed[4];
    columns16(rows, at, packed);
    UNROLL for (int i = 0; i < 4; i++) {
        weights[i] = low_nibbles(packed[i]);
        weights[i + 4] = high_nibbles(packed[i]);
    }
}

struct Q8Layout {
    static constexpr Format format = format_byte;
    static constexpr int bytes = 34;

    static INLINE vf unpack(const Rows &rows, size_t at, const vi *head, vi *weights) {
        columns32(rows, at + 2, weights);
        UNROLL for (int i = 0; i < 8; i++) weights[i] ^= (int32_t)(0x01010101u * byte_offset);
        return low_halves(head[0]);
    }
};

struct Q4Layout {
    static constexpr Format format = format_small;
    static constexpr int bytes = 18;

    static INLINE vf unpack(const Rows &rows, size_t at, const vi *head, vi *weights) {
        unpack_nibbles(rows, at + 2, weights);
        UNROLL for (int i = 0; i < 8; i++) weights[i] += 0x01010101 * (small_offset - 8);
        return low_halves(head[0]);
    }
};

struct Q5Layout {
    static constexpr Format format = format_small;
    static constexpr int bytes = 22;

    static INLINE vf unpack(const Rows &rows, size_t at, const vi *head, vi *weights) {
        static constexpr int32_t spread = 0x02040810; // multiplies bit i of a nibble into bit 4 of byte i
        vi fifth = shift_right(head[0], 16) | shift_left(head[1], 16);
        unpack_nibbles(rows, at + 6, weights);
        UNROLL for (int i = 0; i < 8; i++) weights[i] |= (shift_right(fifth, 4 * i) & 15) * spread & 0x10101010;
        return low_halves(head[0]);
    }
};

struct MXFP4Layout {
    static constexpr Format format = format_small;
    static constexpr int bytes = 17;

    static INLINE vf unpack(const Rows &rows, size_t at, const vi *head, vi *weights) {
        // Twice each E2M1 value, plus small_offset. The factor is halved to match.
        static constexpr int8_t table[16] = {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4};
        unpack_nibbles(rows, at + 1, weights);
        UNROLL for (int i = 0; i < 8; i++) weights[i] = lookup(table, weights[i]);
        // Exponents 0 and 1 give subnormal factors, whose bit patterns are the second operand.
        vi exponent = head[0] & 0xff;
        return (vf)max(shift_left(exponent - 1, 23), shift_left(exponent + 1, 21));
    }
};

} // namespace sluice
